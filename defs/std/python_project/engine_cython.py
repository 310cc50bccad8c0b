"""Moves each translation that `cythonize` or Cython's `build_ext` does into a process of its own, which
is a step. It runs on Python 3.6 and later.

Where that process might not do the same, or fails, Cython runs in the build's own process as usual.
"""

import os
import sys
import types
from typing import Any

# Set while a project is only asked for its requirements.
is_skipped = False

PLAIN = (bool, int, float, str, bytes, list, tuple, set, dict, type(None))


def is_patched() -> bool:
    """Whether code from outside Cython has been put into its compiler."""
    home = os.path.dirname(sys.modules["Cython"].__file__ or "")
    modules = [it for name, it in list(sys.modules.items()) if name.startswith("Cython.Compiler.") and it]
    values = [value for module in modules for value in vars(module).values()]
    classes = [value for value in values if isinstance(value, type)]
    values += [value for it in classes if it.__module__.startswith("Cython.") for value in vars(it).values()]
    files = {value.__code__.co_filename for value in values if isinstance(value, types.FunctionType)}
    files |= {getattr(sys.modules.get(it.__module__), "__file__", None) or "" for it in classes}
    standard = os.path.dirname(os.__file__)

    def is_foreign(file: str) -> bool:
        is_standard = file.startswith(standard) and "site-packages" not in file
        return not (is_standard or file.startswith((home, "<")) or file in ("", __file__))

    return any(map(is_foreign, files))


def global_settings() -> "list[tuple[str, str, object]]":
    """Those that a `setup.py` may have changed, each with its module and name."""
    settings = [("Errors", "LEVEL", sys.modules["Cython.Compiler.Errors"].LEVEL)]
    for module in ("Options", "DebugFlags"):
        for name, value in getattr(sys.modules.get("Cython.Compiler." + module), "__dict__", {}).items():
            # That one is a table of functions.
            if isinstance(value, PLAIN) and not name.startswith("__") and name != "directive_types":
                settings.append((module, name, value))
    return settings


def as_step(arguments: Any, named: Any) -> Any:
    """The result's fields, or `None`."""
    import hashlib
    import pickle
    import subprocess

    head = (sys.modules["Cython"].__file__, sys.path, sys.getrecursionlimit())
    try:
        job = pickle.dumps(head) + pickle.dumps((arguments, named, global_settings()))
    except (pickle.PicklingError, TypeError, AttributeError):
        return None
    path = "/tmp/engine.cython-" + hashlib.sha256(job).hexdigest()[:16]
    with open(path, "wb") as file:
        file.write(job)
    sys.stdout.flush()
    variables = {name: value for name, value in os.environ.items() if name != "out"}
    command = [sys.executable, __file__, path]
    streams: Any = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(command, env=variables, **streams)
    os.remove(path)
    if done.returncode:
        return None
    sys.stderr.write(done.stdout.decode("ascii", "replace"))
    with open(path + ".result", "rb") as result:
        fields = pickle.load(result)
    os.remove(path + ".result")
    return fields


def take_over(main: Any) -> None:
    """`main` is `Cython.Compiler.Main`."""
    original = main.compile_single

    def compile_single(source: str, options: Any, *arguments: Any, **named: Any) -> Any:
        result = main.CompilationResult()
        if is_skipped:
            result.num_errors = 0
            return result
        # A cache or a context is state that another process would not share.
        is_plain = all(isinstance(it, PLAIN) for it in (*arguments, *named.values())) and not is_patched()
        fields = as_step((source, options, *arguments), named) if is_plain else None
        if fields is None:
            return original(source, options, *arguments, **named)
        vars(result).update(fields)
        return result

    if os.path.basename(sys.argv[0]) != os.path.basename(__file__):
        main.compile_single = compile_single


def translate(path: str) -> None:
    import importlib
    import pickle

    # Before the project's folders are on the path: an import lists each, and they change with every build.
    main = importlib.import_module("Cython.Compiler.Main")
    with open(path, "rb") as file:
        cython, sys.path[:], depth = pickle.load(file)
        arguments, named, settings = pickle.load(file)
    if cython != sys.modules["Cython"].__file__:
        sys.exit(1)
    sys.setrecursionlimit(depth)
    for module, name, value in settings:
        options = vars(importlib.import_module("Cython.Compiler." + module))
        # Other modules may hold the same dict.
        if isinstance(options.get(name), dict) and isinstance(value, dict):
            options[name].clear()
            options[name].update(value)
        else:
            options[name] = value
    result = main.compile_single(*arguments, **named)
    if result.num_errors:
        sys.exit(1)
    with open(path + ".result", "wb") as written:
        pickle.dump({name: it for name, it in vars(result).items() if isinstance(it, PLAIN)}, written)


if __name__ == "__main__":
    translate(sys.argv[1])
