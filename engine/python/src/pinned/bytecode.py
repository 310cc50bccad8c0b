"""Compiles the modules of one folder (first argument) into another (second).

The files are unchecked hash-based ones (PEP 552), so they hold no time. The paths in them are
relative, and Python corrects them on import. Little is imported here, and the order is fixed:
marshal's output depends on which strings the process has interned.
"""

import _imp
import marshal
import os
import sys


def main() -> None:
    site, out = sys.argv[1:]
    if sys.version_info < (3, 8) or sys.implementation.name != "cpython":  # noqa: UP036
        return
    magic = sys.modules["_frozen_importlib_external"].MAGIC_NUMBER
    os.chdir(site)
    for folder, inner, names in os.walk("."):
        inner[:] = sorted(name for name in inner if name not in ("test", "tests"))
        for name in sorted(name for name in names if name.endswith(".py")):
            path = os.path.join(folder, name)
            if os.path.islink(path):
                continue
            with open(path, "rb") as file:
                text = file.read()
            try:
                code = compile(text, path, "exec", dont_inherit=True)
            except (SyntaxError, ValueError, RecursionError):
                continue  # Wheels hold templates, and code for other versions.
            header = magic + b"\1\0\0\0" + _imp.source_hash(int.from_bytes(magic, "little"), text)
            cache = os.path.join(out, folder, "__pycache__")
            os.makedirs(cache, exist_ok=True)
            compiled = f"{name[:-3]}.{sys.implementation.cache_tag}.pyc"
            with open(os.path.join(cache, compiled), "wb") as written:
                written.write(header + marshal.dumps(code))


main()
