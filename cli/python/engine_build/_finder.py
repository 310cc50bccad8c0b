"""Imports an editable install: the user's modules from their folders, and all else from the latest wheel.

A copy of this file is installed, with a call of `install` at its end. It is run at each start of Python.
"""

from __future__ import annotations

import json
import os
import sys
from importlib.machinery import EXTENSION_SUFFIXES, ExtensionFileLoader, ModuleSpec, SourceFileLoader
from types import CodeType


class Loader(SourceFileLoader):
    """Runs the code in `source` as if it lay at `path`.

    It keeps no bytecode: that would hide an edit within the same second, and change the user's sources.
    """

    def __init__(self, name: str, path: str, source: str) -> None:
        super().__init__(name, path)
        self.source = source

    def get_data(self, path: str) -> bytes:
        return super().get_data(self.source if path == self.path else path)

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.get_data(self.source), self.source, "exec", dont_inherit=True)


class Finder:
    def __init__(self, link: str, names: list[str]) -> None:
        self.link = link
        try:
            with open(os.path.join(link, ".engine-editable.json"), "rb") as file:
                manifest = json.load(file)
        except (OSError, ValueError):
            manifest = {}
        self.manifest = manifest if manifest.get("version") == 1 else {}
        self.names = set(self.manifest.get("names", names))

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name.partition(".")[0] not in self.names:
            return None
        if not self.manifest:
            remedy = "install the project again, with `pip install -e`"
            raise ImportError(f"the editable install of {name} cannot read {self.link}; {remedy}", name=name)
        stem = name.replace(".", "/")
        files = [start + end for start in (stem + "/__init__", stem) for end in (*EXTENSION_SUFFIXES, ".py")]
        modules = self.manifest["modules"]
        for file in files:
            source = modules.get(file, os.path.join(self.link, file))
            if os.path.isfile(source):
                return self.spec(name, file, source)
        for file in (stem + "/__init__.py", stem + ".py"):
            for source in filter(os.path.isfile, self.in_sources(file)):
                return self.spec(name, file, source)
        if any(file in modules for file in files):
            # Its source is gone, and the next finder might take the wheel's copy.
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return None

    def in_sources(self, path: str) -> list[str]:
        """Where a path in the wheel could lie among the user's files."""
        found = []
        for folder, source in self.manifest["folders"]:
            if not folder or (path + "/").startswith(folder + "/"):
                found.append(os.path.normpath(os.path.join(source, path[len(folder) :].lstrip("/"))))
        return found

    def spec(self, name: str, file: str, source: str) -> ModuleSpec:
        unpacked = os.path.join(self.link, file)
        is_package = os.path.basename(file).startswith("__init__.")
        if file.endswith(".py"):
            # Code finds libraries and generated files through `__file__`, and those lie only in the wheel.
            is_mixed = name.partition(".")[0] in self.manifest["with_built_files"]
            with open(source, "rb") as code:
                looks_around = is_mixed and (is_package or b"__file__" in code.read())
            origin = unpacked if looks_around and os.path.isdir(os.path.dirname(unpacked)) else source
            spec = ModuleSpec(name, Loader(name, origin, source), origin=origin)
        else:
            spec = ModuleSpec(name, ExtensionFileLoader(name, source), origin=source)
        spec.has_location = True
        if is_package:
            folders = [os.path.dirname(unpacked), *self.in_sources(os.path.dirname(file))]
            spec.submodule_search_locations = list(filter(os.path.isdir, dict.fromkeys(folders)))
        return spec


def install(link: str, names: list[str]) -> None:
    finder = Finder(link, names)
    # After the built-in modules, but before a folder of the same name in the current one.
    places = (at for at, it in enumerate(sys.meta_path) if getattr(it, "__name__", "") == "PathFinder")
    sys.meta_path.insert(next(places, len(sys.meta_path)), finder)
    # For namespace packages, which others may share, and for new modules at the top.
    sys.path += [folder for folder in [link, *finder.manifest.get("roots", [])] if folder not in sys.path]
