"""Compiles a part of the standard library (first argument) into a folder (second).

Further arguments name the modules. Without any, it takes the commonly used ones.

The files are unchecked hash-based ones (PEP 552), so they hold no time. Little is imported here:
marshal's output depends on which strings the process has interned.
"""

import _imp
import marshal
import os
import sys

COMMON = """
    __future__ _collections_abc _compat_pickle _compression _sitebuiltins _weakrefset argparse ast base64
    bisect bz2 collections contextlib copy copyreg dataclasses datetime dis encodings/__init__
    encodings/aliases encodings/utf_8 enum fnmatch functools gettext glob hashlib heapq importlib/__init__
    importlib/machinery importlib/util inspect json keyword linecache locale logging/__init__ lzma opcode
    operator pathlib platform random re reprlib selectors shlex shutil signal sre_compile sre_constants
    sre_parse string struct subprocess sysconfig tempfile textwrap threading token tokenize traceback types
    typing urllib/__init__ urllib/parse ipaddress warnings weakref
"""


def main() -> None:
    standard, out = sys.argv[1:3]
    if sys.version_info < (3, 8) or sys.implementation.name != "cpython":  # noqa: UP036
        return
    magic = sys.modules["_frozen_importlib_external"].MAGIC_NUMBER
    for name in sys.argv[3:] or COMMON.split():
        sources = [name + ".py"]
        if os.path.isdir(os.path.join(standard, name)):
            sources = [f"{name}/{file}" for file in sorted(os.listdir(os.path.join(standard, name)))]
        for source in sources:
            path = os.path.join(standard, source)
            if not source.endswith(".py") or not os.path.isfile(path):
                continue
            with open(path, "rb") as file:
                text = file.read()
            header = magic + b"\1\0\0\0" + _imp.source_hash(int.from_bytes(magic, "little"), text)
            folder = os.path.join(out, os.path.dirname(source), "__pycache__")
            os.makedirs(folder, exist_ok=True)
            compiled = f"{os.path.basename(source)[:-3]}.{sys.implementation.cache_tag}.pyc"
            with open(os.path.join(folder, compiled), "wb") as written:
                written.write(header + marshal.dumps(compile(text, path, "exec", dont_inherit=True)))


main()
