"""Runs this interpreter's pip, or else the one that it bundles. It runs on Python 3.6 and later.

The first argument is the minor version of the glibc that stages run on, which need not be the host's.
"""

import glob
import importlib.util
import json
import os
import re
import runpy
import shutil
import sys
import sysconfig
import types


def keep_to(homes: "dict[str, list[str] | None]") -> None:
    """pip has no setting that ties a project to an index. It would take the highest version of any."""
    scope = importlib.import_module("pip._internal.models.search_scope").SearchScope
    everywhere = scope.get_index_urls_locations

    def pages(self: object, project: str) -> object:
        home = homes.get(re.sub(r"[-_.]+", "-", project).lower())
        return everywhere(self, project) if home is None else home

    scope.get_index_urls_locations = pages


def main() -> None:
    glibc = sys.argv.pop(1)
    if glibc:
        # PEP 600 has installers ask this module.
        policy = sys.modules["_manylinux"] = types.ModuleType("_manylinux")
        vars(policy)["manylinux_compatible"] = lambda major, minor, machine: minor <= int(glibc)
    if not importlib.util.find_spec("pip"):
        bundled = os.path.join(os.path.dirname(os.__file__), "ensurepip", "_bundled")
        folders = [sysconfig.get_config_var("WHEEL_PKG_DIR") or bundled, bundled]
        wheels = [it for folder in folders for it in glob.glob(glob.escape(folder) + "/pip-*.whl")]
        if not wheels:
            sys.exit("engine: no pip")
        sys.path.insert(0, wheels[0])
    homes = json.loads(os.environ.get("ENGINE_HOMES", "{}"))
    if any(home is not None for home in homes.values()):
        keep_to(homes)
    # The wheels that pip has to read then stay in its temporary folder, and are not downloaded again.
    vars(shutil)["rmtree"] = lambda *arguments, **named: None
    runpy.run_module("pip", run_name="__main__", alter_sys=True)


main()
