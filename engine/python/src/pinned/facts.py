"""Prints what decides which wheels this interpreter takes, as JSON. It runs on Python 3.6 and later."""

import json
import os
import site
import sys


def main() -> None:
    try:
        glibc = (os.confstr("CS_GNU_LIBC_VERSION") or "").split(".")[1]
    except (IndexError, OSError, ValueError):
        glibc = ""
    stem = "pypy" if sys.implementation.name == "pypy" else "python"
    threading = "t" if "t" in sys.abiflags else ""
    executable = getattr(sys, "_base_executable", sys.executable)
    if sys.prefix != sys.base_prefix or os.path.islink(executable):
        executable = os.path.realpath(executable)
    facts = {
        "name": f"{stem}{sys.version_info[0]}.{sys.version_info[1]}{threading}",
        "version": sys.version_info[:3],
        "executable": os.fsencode(executable).decode(errors="replace"),
        "glibc": int(glibc) if glibc.isdigit() else None,
        "sites": [os.fsencode(it).decode(errors="replace") for it in site.getsitepackages()],
    }
    print("\n" + json.dumps(facts))


main()
