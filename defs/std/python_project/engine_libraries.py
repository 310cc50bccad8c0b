"""Keeps the shared libraries that a build made for its wheel but did not put in it, so that they can be
bundled. It runs on Python 3.6 and later.
"""

import filecmp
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


def choose(paths: "list[str]", needer: bytes) -> "str | None":
    """The one in a folder that the needing file names, else the one just built, else the only one."""
    named = [
        it for it in paths if re.search(re.escape(os.fsencode(os.path.dirname(it))) + b"/?[:\0]", needer)
    ]
    built = [it for it in paths if os.stat(it).st_mtime > os.stat(os.__file__).st_mtime]
    first, *others = named or built or paths
    return first if all(filecmp.cmp(first, other, shallow=False) for other in others) else None


def keep(wheel: str, folder: str) -> None:
    """It may keep too many, as a name anywhere in a file counts. Repair takes those that are needed."""
    found = candidates()

    def follow(needer: bytes) -> None:
        for name in [name for name in found if b"\0" + os.fsencode(name) + b"\0" in needer]:
            path = choose(found.pop(name), needer) if name in found else None
            if path:
                os.makedirs(folder, exist_ok=True)
                shutil.copy(path, os.path.join(folder, name))
                with open(path, "rb") as library:
                    follow(library.read())

    with zipfile.ZipFile(wheel) as archive:
        for member in archive.namelist():
            found.pop(os.path.basename(member), None)
        for member in archive.namelist() if found else []:
            with archive.open(member) as file:
                if file.read(4) == b"\x7fELF":
                    # The linker puts these names first, and a file may be larger than memory.
                    follow(file.read(256 << 20))
