"""Makes a venv with a wheel installed, and links to the packages of a toolchain. It runs on Python 3.6.

All lie in one site-packages, so a run path such as $ORIGIN/../nvidia resolves as it does after pip.
"""

import configparser
import csv
import os
import re
import shutil
import site
import sys
import zipfile
from pathlib import Path

WHEELS, VENV, PACKAGES = map(Path, sys.argv[1:])
PYTHON = VENV / "bin/python3"
SHEBANG = b"#!" + os.fsencode(PYTHON)
THEIR_SITE, *OTHER_SITES = map(Path, os.environ["ENGINE_PYTHON_SITES"].split(":"))
SITE = VENV / THEIR_SITE.relative_to(PACKAGES)


def make_room(path: Path) -> Path:
    """Turns each linked folder on the way into a folder of links, since packages may share one."""
    for folder in reversed(list(path.parents)):
        if folder.is_symlink() and SITE in folder.parents:
            target = folder.resolve()
            folder.unlink()
            folder.mkdir()
            for entry in target.iterdir():
                (folder / entry.name).symlink_to(entry)
    path.parent.mkdir(parents=True, exist_ok=True)
    if os.path.lexists(path):
        path.unlink()
    return path


def write_program(path: Path, text: bytes) -> None:
    make_room(path).write_bytes(text)
    path.chmod(0o755)


def make_venv() -> None:
    real = Path(sys.executable).resolve()
    for name in ("python", "python3", SITE.parent.name):
        make_room(VENV / "bin" / name).symlink_to(real)
    (VENV / "pyvenv.cfg").write_text(f"home = {real.parent}\ninclude-system-site-packages = false\n")
    (VENV / "lib64").symlink_to("lib")
    SITE.mkdir(parents=True)


def sites() -> "list[Path]":
    """Those of the toolchains for this Python, and conda's or the image's own, in the order of importing."""
    inner = THEIR_SITE.relative_to(PACKAGES)
    conda = [Path(sys.base_prefix) / inner] if sys.base_prefix.startswith("/engine/") else []
    found = [it for it in dict.fromkeys([THEIR_SITE, *OTHER_SITES, *conda]) if it.is_dir()]
    is_of_image = not conda and os.path.exists("/.engine-image")
    own = map(Path, site.getsitepackages([sys.base_prefix]) if is_of_image else [])
    return [it for it in found if it.parts[-len(inner.parts) :] == inner.parts] + list(
        filter(Path.is_dir, own)
    )


def link(theirs: Path, ours: Path) -> None:
    """Several packages may share a folder that has no `__init__.py`, as NVIDIA's do."""
    if not os.path.lexists(ours):
        make_room(ours).symlink_to(theirs)
    elif (
        theirs.is_dir() and ours.is_dir() and not any((it / "__init__.py").exists() for it in (theirs, ours))
    ):
        for entry in theirs.iterdir():
            link(entry, ours / entry.name)


def link_packages(their_site: Path, own: str) -> None:
    """A dependency may have brought another version of the project itself, which is left out."""
    earlier = {project_of(it.name) for it in SITE.glob("*-info")}
    for entry in their_site.iterdir():
        is_shadowed = entry.name.endswith("-info") and project_of(entry.name) in earlier
        if entry.name not in ("_engine_sites.py", "zz-engine.pth", "__pycache__") and not is_shadowed:
            link(entry, SITE / entry.name)
    for record in sorted(their_site.glob("*.dist-info/RECORD")):
        if project_of(record.parent.name) in earlier:
            continue
        with record.open(encoding="utf-8", newline="") as file:
            names = [row[0] for row in csv.reader(file) if row]
        if project_of(record.parent.name) == own:
            (SITE / record.parent.name).unlink()
            for name in names:
                if not name.startswith(("../", record.parent.name)):
                    make_room(SITE / name)
            continue
        for name in (name for name in names if name.startswith("../")):
            theirs, ours = (Path(os.path.normpath(it / name)) for it in (their_site, SITE))
            if VENV not in ours.parents or not theirs.is_file() or os.path.lexists(ours):
                continue
            with theirs.open("rb") as program:
                if re.fullmatch(rb"#!/engine/[^/]+/bin/python[0-9.t]*\n", program.readline(200)):
                    write_program(ours, SHEBANG + b"\n" + program.read())
                else:
                    make_room(ours).symlink_to(theirs)


def project_of(name: str) -> str:
    return re.sub(r"[_.]+", "_", name.split("-")[0]).lower()


def install(wheel: Path) -> None:
    schemes = {"purelib": SITE, "platlib": SITE, "scripts": VENV / "bin", "data": VENV}
    schemes["headers"] = VENV / "include/site" / SITE.parent.name / wheel.name.split("-")[0]
    with zipfile.ZipFile(wheel) as archive:
        for entry in (entry for entry in archive.infolist() if not entry.filename.endswith("/")):
            parts = entry.filename.split("/")
            scheme, parts = (parts[1], parts[2:]) if parts[0].endswith(".data") else ("purelib", parts)
            path = schemes[scheme].joinpath(*parts)
            if scheme == "scripts":
                write_program(path, re.sub(rb"\A#!python.*", SHEBANG, archive.read(entry)))
                continue
            with archive.open(entry) as packed, make_room(path).open("wb") as file:
                shutil.copyfileobj(packed, file)
            path.chmod(0o755 if entry.external_attr >> 16 & 0o111 else 0o644)
            if re.fullmatch(r"[^/]*\.dist-info/entry_points\.txt", entry.filename):
                write_commands(path)


class EntryPoints(configparser.ConfigParser):
    def optionxform(self, optionstr: str) -> str:
        return optionstr


def write_commands(path: Path) -> None:
    groups = EntryPoints(delimiters="=", interpolation=None)
    groups.read(path, encoding="utf-8")
    for group in filter(groups.has_section, ("console_scripts", "gui_scripts")):
        for name, target in groups.items(group):
            module, _, function = (part.strip() for part in target.split("[")[0].partition(":"))
            code = f"\nimport sys\nfrom {module} import {function.split('.')[0]}\n"
            code += f"if __name__ == '__main__':\n    sys.exit({function}())\n"
            write_program(VENV / "bin" / name, SHEBANG + code.encode())


def main() -> None:
    (wheel,) = WHEELS.glob("*.whl")
    make_venv()
    for their_site in sites():
        link_packages(their_site, project_of(wheel.name))
    install(wheel)


main()
