"""Ends with a message if pip would not install the wheel in a folder for this Python. It runs on Python 3.6.

A stage has no pip to ask, so a test compares these rules with pip's.
"""

import configparser
import email
import operator
import os
import re
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

# The names that manylinux tags had before PEP 600, by glibc's minor version.
OLD_TAGS = {"manylinux1": 5, "manylinux2010": 12, "manylinux2014": 17}


def pythons_and_abis() -> "set[tuple[str, str]]":
    minor, soabi = sys.version_info[1], (sysconfig.get_config_var("SOABI") or "").split("-")
    is_cpython = sys.implementation.name == "cpython"
    own = {"cpython": "cp", "pypy": "pp"}.get(sys.implementation.name, sys.implementation.name) + f"3{minor}"
    abi = "cp" + soabi[1] if is_cpython else "_".join(soabi[: 3 if own.startswith("graalpy") else 2])
    pairs = {(own, abi), (own, abi.rstrip("d")), (own, "none"), ("py3", "none")}
    stable = "abi3t" if "t" in sys.abiflags else "abi3"
    pairs |= {(f"cp3{it}", stable) for it in range(2, minor + 1) if is_cpython}
    return pairs | {(f"py3{it}", "none") for it in range(minor + 1)}


def musl_fault(platform: str, machine: str) -> "str | None":
    """PEP 656: musl's loader prints its version."""
    said = subprocess.run([f"/lib/ld-musl-{machine}.so.1"], stderr=subprocess.PIPE, check=False).stderr
    major, minor = re.findall(r"Version (\d+)\.(\d+)", said.decode())[0]
    if platform in [f"musllinux_{major}_{it}_{machine}" for it in range(int(minor) + 1)]:
        return None
    return f"it is for {platform}, and this is Linux on {machine} with musl {major}.{minor}"


def platform_fault(platform: str) -> "str | None":
    machine = os.uname().machine
    if platform in ("any", "linux_" + machine):
        return None
    if "musl" in (sysconfig.get_config_var("HOST_GNU_TYPE") or ""):
        return musl_fault(platform, machine)
    found = re.fullmatch(r"(manylinux_2_(\d+)|manylinux1|manylinux2010|manylinux2014)_" + machine, platform)
    if not found:
        return f"it is for {platform}, and this is Linux on {machine}"
    glibc = int((os.confstr("CS_GNU_LIBC_VERSION") or "2.0").split(".")[1])
    needed = int(found.group(2) or OLD_TAGS[found.group(1)])
    if needed <= glibc:
        return None
    return (
        f"it needs glibc 2.{needed}, and the check runs on 2.{glibc}.\n"
        'Give the wheel `manylinux = "2_28"`, and the error names the symbols that raise its tag.\n'
        "Pinned tools keep C++ below that, as -static-libstdc++ does.\n"
        "A pinned Python runs on glibc 2.28, unless its toolchain names a later sysroot"
    )


def allows(specifier: str) -> bool:
    """PEP 440, for this Python's version. As pip does, it takes a range that it cannot read for none."""
    found = re.fullmatch(
        r"\s*(===|==|!=|~=|<=|>=|<|>)\s*v?(\d+(?:\.\d+)*)(\.\*|[-._]?[a-z].*?)?\s*", specifier
    )
    if not found:
        raise ValueError(specifier)
    sign, rest = found.group(1), found.group(3) or ""
    own, other = list(sys.version_info[:3]), [int(part) for part in found.group(2).split(".")]
    if rest == ".*":
        if sign not in ("==", "!="):
            raise ValueError(specifier)
        return (own[: len(other)] == other) == (sign == "==")
    if sign == "~=" and own[: len(other) - 1] != other[:-1]:
        return False
    # A pre-release comes just before its version, and a post-release just after.
    nudge = 0 if not rest else 1 if "post" in rest else -1
    compare = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "~=": operator.ge}
    return bool(
        compare.get(sign, operator.ne if sign == "!=" else operator.eq)(
            (own + [0] * 9)[:9] + [0], (other + [0] * 9)[:9] + [nudge]
        )
    )


def normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def name_fault(name: str) -> "str | None":
    parts = name[:-4].split("-")
    if len(parts) not in (5, 6) or not parts[1].lstrip("v")[:1].isdigit():
        return "its name is not NAME-VERSION-PYTHON-ABI-PLATFORM.whl"
    if len(parts) == 6 and not parts[2][:1].isdigit():
        return "its build number does not start with a digit"
    pythons, abis, platforms = (part.lower().split(".") for part in parts[-3:])
    fitting = {(python, abi) for python in pythons for abi in abis} & pythons_and_abis()
    if not fitting or (platforms == ["any"] and all(abi != "none" for _, abi in fitting)):
        version = f"{sys.version_info[0]}.{sys.version_info[1]}{sys.abiflags}"
        return f"it cannot be installed on Python {version}; give check_wheel another `python`"
    faults = [platform_fault(platform) for platform in platforms]
    return faults[0] if all(faults) else None


def content_fault(archive: zipfile.ZipFile, project: str) -> "str | None":
    names = archive.namelist()
    folders = {name.split("/")[0] for name in names if name.split("/")[0].endswith(".dist-info")}
    if len(folders) != 1 or not normal(min(folders)).startswith(normal(project)):
        return f"it must have one .dist-info folder, named for {project}"
    about = min(folders) + "/"
    for name in ("WHEEL", "METADATA", "RECORD"):
        if about + name not in names:
            return f"it has no {about}{name}"
    wheel, metadata = (email.message_from_bytes(archive.read(about + it)) for it in ("WHEEL", "METADATA"))
    if not wheel.get("Wheel-Version", "").strip().startswith(("0.", "1.")):
        return "its Wheel-Version is not 1.x"
    try:
        if not all([allows(it) for it in metadata.get("Requires-Python", "").split(",") if it.strip()]):
            return f"it requires Python {metadata['Requires-Python']}; give check_wheel another `python`"
    except ValueError:
        pass
    for parts in (name.split("/") for name in names if not name.endswith("/")):
        schemes = ("purelib", "platlib", "scripts", "headers", "data")
        is_misplaced = parts[0].endswith(".data") and (len(parts) < 3 or parts[1] not in schemes)
        if is_misplaced or not parts[0] or os.path.normpath("/".join(parts)).startswith("../"):
            return f"there is no place to install {'/'.join(parts)}"
    groups = configparser.ConfigParser(delimiters="=", interpolation=None, strict=False)
    groups.read_string(
        archive.read(about + "entry_points.txt").decode() if about + "entry_points.txt" in names else ""
    )
    for group in filter(groups.has_section, ("console_scripts", "gui_scripts")):
        for name, target in groups.items(group):
            if ":" not in target:
                return f"its script `{name}` names no function"
    return None


def main() -> None:
    wheels = list(Path(sys.argv[1]).glob("*.whl"))
    if len(wheels) != 1:
        sys.exit(f"check_wheel takes a stage with one wheel, and this one has {len(wheels)}")
    fault = name_fault(wheels[0].name)
    if not fault:
        with zipfile.ZipFile(wheels[0]) as archive:
            fault = content_fault(archive, wheels[0].name.split("-")[0])
    if fault:
        sys.exit(f"pip would refuse {wheels[0].name}: {fault}.")


main()
