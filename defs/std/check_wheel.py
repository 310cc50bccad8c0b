"""Makes a venv with a wheel installed, and links to the packages of a toolchain. It runs on Python 3.6.

All lie in one site-packages, so a run path such as $ORIGIN/../nvidia resolves as it does after pip.
"""

import configparser
import csv
import os
import re
import shutil
import sys
import sysconfig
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
    others = "".join(f"import site; site.addsitedir({str(folder)!r})\n" for folder in OTHER_SITES)
    (SITE / "zz-tools.pth").write_text(others)


def link_packages(own: str) -> None:
    """A dependency may have brought another version of the project itself, which is left out."""
    for entry in THEIR_SITE.iterdir():
        if entry.name not in ("_engine_sites.py", "zz-engine.pth"):
            (SITE / entry.name).symlink_to(entry)
    for record in sorted(THEIR_SITE.glob("*.dist-info/RECORD")):
        with record.open(encoding="utf-8", newline="") as file:
            names = [row[0] for row in csv.reader(file) if row]
        if project_of(record.parent.name) == own:
            (SITE / record.parent.name).unlink()
            for name in names:
                if not name.startswith(("../", record.parent.name)):
                    make_room(SITE / name)
            continue
        for name in (name for name in names if name.startswith("../")):
            theirs, ours = (Path(os.path.normpath(site / name)) for site in (THEIR_SITE, SITE))
            if VENV not in ours.parents or not theirs.is_file():
                continue
            start = b"#!" + os.fsencode(PACKAGES / "bin/python3")
            with theirs.open("rb") as program:
                if program.read(len(start)) == start:
                    write_program(ours, SHEBANG + program.read())
                else:
                    make_room(ours).symlink_to(theirs)


def project_of(name: str) -> str:
    return re.sub(r"[_.]+", "_", name.split("-")[0]).lower()


def check_tag(wheel: Path) -> None:
    pythons, abis = wheel.name.split("-")[-3:-1]
    abi = (sysconfig.get_config_var("SOABI") or "").replace("cpython-", "cp").split("-")[0]
    oldest = re.fullmatch(r"cp3(\d+)", pythons)
    is_too_old = abis == "abi3" and oldest is not None and sys.version_info[1] < int(oldest.group(1))
    if is_too_old or (abis.startswith("cp") and abi not in abis.split(".")):
        sys.exit(f"{wheel.name} cannot be installed on {abi}; give check_wheel another `python`")
    needed = [int(minor) for minor in re.findall(r"manylinux_2_(\d+)", wheel.name.split("-")[-1])]
    glibc = (os.confstr("CS_GNU_LIBC_VERSION") or "glibc 2.999").split()[1]
    # A pinned Python brings a glibc of its own, which is no user's.
    is_pinned = os.path.realpath(sys.executable).startswith("/engine/")
    if needed and not is_pinned and min(needed) > int(glibc.split(".")[1]):
        sys.exit(
            f"pip would refuse {wheel.name} on this machine, whose glibc is {glibc}.\n"
            "The log of the wheel's stage names the file that set its tag. Build with an older compiler or "
            "sysroot, or link with -static-libstdc++."
        )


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
    wheels = list(WHEELS.glob("*.whl"))
    if len(wheels) != 1:
        sys.exit(f"check_wheel takes a stage with one wheel, and this one has {len(wheels)}")
    check_tag(wheels[0])
    make_venv()
    link_packages(project_of(wheels[0].name))
    install(wheels[0])


main()
