"""Prints where this interpreter's files are, as JSON. It runs on Python 3.6 and later."""

import json
import os
import site
import sys
import sysconfig


def setting(name: str) -> str:
    return str(sysconfig.get_config_var(name) or "")


def main() -> None:
    base = {"base": sys.base_prefix, "platbase": sys.base_exec_prefix}
    paths = sysconfig.get_paths(vars=base)
    include = paths["include"]
    # Debian keeps pyconfig.h in a folder for each processor.
    per_processor = os.path.join(os.path.dirname(include), setting("MULTIARCH"), os.path.basename(include))
    files = [include, paths["platinclude"], setting("INCLUDEPY"), per_processor, setting("WHEEL_PKG_DIR")]
    version = sysconfig.get_python_version()
    if setting("Py_ENABLE_SHARED") == "1" or setting("LDLIBRARY").endswith(".so"):
        libraries = [setting("LDLIBRARY"), setting("INSTSONAME"), setting("PY3LIBRARY")]
    else:
        libraries = [setting("LIBRARY")]
    libraries += [
        f"pkgconfig/python{name}{use}.pc" for name in ("3", f"-{version}") for use in ("", "-embed")
    ]
    for folder in (setting("LIBDIR"), os.path.join(sys.base_prefix, "lib")):
        for inner in ("", setting("MULTIARCH")):
            files += [os.path.join(folder, inner, name) for name in libraries if name]
    layout = {
        "version": version,
        "base_executable": getattr(sys, "_base_executable", sys.executable),
        "standard": [paths["stdlib"], paths["platstdlib"]],
        "config": os.path.dirname(sysconfig.get_makefile_filename()),
        "is_shared": setting("LDLIBRARY").endswith(".so"),
        "files": [path for path in files if os.path.isabs(path)],
        "is_venv": sys.prefix != sys.base_prefix,
        "sites": site.getsitepackages(),
    }
    print("\n" + json.dumps(layout))


main()
