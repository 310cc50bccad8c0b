"""Keeps the shared libraries that a build made for its wheel but did not put in it, so that they can be
bundled. It runs on Python 3.6 and later.
"""

import os
import re
import shutil
import zipfile


def candidates() -> "dict[str, list[str]]":
    """The paths of the libraries in the stage's own folders, by name."""
    found = {}  # type: dict[str, list[str]]
    for top in ("/build", os.environ.get("TMPDIR", "/tmp")):
        for folder, _, names in os.walk(top):
            for name in filter(re.compile(r".+\.so(\.[0-9]+)*$").match, names):
                if os.path.isfile(os.path.join(folder, name)):
                    found.setdefault(name, []).append(os.path.join(folder, name))
    return found


def choose(paths: "list[str]", needer: bytes, is_packed: bool) -> "list[str]":
    """Those in a folder that the needing file names, and those just built, or else all."""
    named = [
        it for it in paths if re.search(re.escape(os.fsencode(os.path.dirname(it))) + b"/?[:\0]", needer)
    ]
    built = [it for it in paths if os.stat(it).st_mtime > os.stat(os.__file__).st_mtime]
    return named if is_packed else named + (built or paths)


def keep(wheel: str, folder: str) -> None:
    """It may keep too many, as a name anywhere in a file counts. Repair takes those that are needed.

    Each keeps its path from /build, or from /tmp under `.tmp`, so that run paths still lead to it.
    """
    found = candidates()
    kept = set()  # type: set[str]

    def follow(needer: bytes, packed: "set[str]") -> None:
        for name in [name for name in found if b"\0" + os.fsencode(name) + b"\0" in needer]:
            for path in choose(found[name], needer, name in packed):
                if path not in kept:
                    kept.add(path)
                    copy = os.path.join(
                        folder, re.sub("^/build/", "", re.sub("^/tmp/", ".tmp/", path)).lstrip("/")
                    )
                    os.makedirs(os.path.dirname(copy), exist_ok=True)
                    shutil.copy(path, copy)
                    with open(path, "rb") as library:
                        follow(library.read(), packed)

    with zipfile.ZipFile(wheel) as archive:
        packed = {os.path.basename(member) for member in archive.namelist()}
        for member in archive.namelist() if found else []:
            with archive.open(member) as file:
                if file.read(4) == b"\x7fELF":
                    # The linker puts these names first, and a file may be larger than memory.
                    follow(file.read(256 << 20), packed)
