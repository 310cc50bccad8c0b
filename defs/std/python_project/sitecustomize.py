"""Makes each Python of a project's build repeatable. It runs on Python 3.6 and later.

A random name or the order of a folder's entries would reach the compiler's command, which could then
not be replayed, and the wheel.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# In a release every Python has the same flags, and none of them leads to the libraries that Python came with.
RELEASE_FLAGS = {
    "CC": "gcc -pthread",
    "CXX": "g++ -pthread",
    "CFLAGS": "-fno-strict-overflow -Wsign-compare -DNDEBUG -O3 -Wall",
    "CPPFLAGS": "",
    "LDFLAGS": "",
    "LDSHARED": "gcc -pthread -shared",
    "LDCXXSHARED": "g++ -pthread -shared",
}


class Entries:
    """What `os.scandir` gives, by name."""

    def __init__(self, entries: "Any") -> None:
        self.rest = iter(sorted(entries, key=lambda entry: entry.name))

    def __iter__(self) -> "Entries":
        return self

    def __next__(self) -> "Any":
        return next(self.rest)

    def __enter__(self) -> "Entries":
        return self

    def __exit__(self, *error: object) -> None:
        pass

    def close(self) -> None:
        pass


class InOrder:
    """Stands for a function of `os`. Unlike a Python function, it is no method when a class holds it."""

    def __init__(self, name: str, order: "Callable[[Any], Any]") -> None:
        self.__name__, self.original, self.order = name, getattr(os, name), order
        if self.original in os.supports_fd:
            os.supports_fd.add(self)
        setattr(os, name, self)

    def __call__(self, *arguments: object, **named: object) -> "Any":
        return self.order(self.original(*arguments, **named))


def count_temporary_names(tempfile: "Any") -> None:
    """Names follow from the command, so programs that run side by side do not race for one."""
    import itertools
    import zlib

    start = zlib.crc32(os.fsencode("\0".join(getattr(sys, "argv", []))))
    # `tempfile` passes over a name that is taken.
    names = map("{:08x}".format, itertools.count(start))
    tempfile._get_candidate_names = lambda: names


def run_cython_as_steps(main: "Any") -> None:
    sys.modules["engine_cython"] = module = sys.modules.get("engine_cython") or beside("engine_cython")
    module.take_over(main)


def mend_flags(settings: "Any") -> None:
    """conda's older Pythons tell the linker to look in `/`, where a pinned compiler has no libraries."""
    for name, value in getattr(settings, "build_time_vars", {}).items():
        if isinstance(value, str) and "compiler_compat" in value:
            settings.build_time_vars[name] = (value + " ").replace(" -Wl,--sysroot=/ ", " ")[:-1]
    if "ENGINE_LAUNCHER" in os.environ:
        getattr(settings, "build_time_vars", {}).update(RELEASE_FLAGS)


def note_failed_modules(module: "Any") -> None:
    """Many a setup.py passes over a module that fails, as setuptools does with an optional one."""
    build = module.build_ext.build_extension

    def build_extension(self: object, extension: "Any") -> object:
        try:
            return build(self, extension)
        except Exception:
            with open(os.path.join(os.path.dirname(__file__), "failed"), "a", encoding="utf-8") as notes:
                print(extension.name, file=notes)
            raise

    module.build_ext.build_extension = build_extension


def beside(name: str) -> "Any":
    """Imports a module of this folder, whatever the build has done to `sys.path`."""
    sys.path.insert(0, os.path.dirname(__file__))
    try:
        return __import__(name)
    finally:
        del sys.path[0]


class AfterImport:
    """A finder that changes modules once they are loaded, so that other programs pay nothing."""

    changes = {
        "tempfile": count_temporary_names,
        "Cython.Compiler.Main": run_cython_as_steps,
        "distutils.command.build_ext": note_failed_modules,
        "setuptools._distutils.command.build_ext": note_failed_modules,
    }

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        change = mend_flags if name.startswith("_sysconfigdata") else self.changes.get(name)
        if change is None:
            return None
        others: Any = [it for it in sys.meta_path if it is not self and hasattr(it, "find_spec")]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and hasattr(spec.loader, "exec_module") and not isinstance(spec.loader, type):
            load = spec.loader.exec_module

            def load_and_change(module: "Any") -> None:
                load(module)
                if module.__name__ == name:
                    change(module)

            spec.loader.exec_module = load_and_change
        return spec


InOrder("listdir", sorted)
InOrder("scandir", Entries)
sys.meta_path.insert(0, AfterImport())
if "tempfile" in sys.modules:
    count_temporary_names(sys.modules["tempfile"])
for loaded in [name for name in sys.modules if name.startswith("_sysconfigdata")]:
    mend_flags(sys.modules[loaded])
