"""The build back end of engine-build itself: it compiles engine with cargo, and packs it with engine_build.

`-C binary=PATH` takes a program that is built already.
"""

from __future__ import annotations

import io
import json
import os
import platform
import re
import shutil
import subprocess
import tarfile
from collections.abc import Mapping
from pathlib import Path

from engine_build import _archive

ROOT = Path(__file__).resolve().parents[2]

# What every manylinux system has, of the libraries that Rust links to.
SYSTEM = r"lib(c|m|dl|rt|util|pthread)\.so\.\d+|libgcc_s\.so\.1|ld-linux.*|ld64\.so\.\d+"


def _setting(file: str, name: str) -> str:
    """Python has no TOML parser before 3.11, and these two files are ours."""
    found = re.search(rf'^{name} = "(.*)"', (ROOT / file).read_text("utf-8"), re.MULTILINE)
    assert found, f"{file} has no {name}"
    return found.group(1)


def _stem() -> str:
    return "engine_build-" + _setting("Cargo.toml", "version")


def _metadata() -> bytes:
    return (
        f"Metadata-Version: 2.2\nName: engine-build\nVersion: {_setting('Cargo.toml', 'version')}\n"
        f"Summary: {_setting('pyproject.toml', 'description')}\n"
        f"Requires-Python: {_setting('pyproject.toml', 'requires-python')}\n"
        f"Description-Content-Type: text/markdown\n\n{(ROOT / 'README.md').read_text('utf-8')}"
    ).encode()


def _compile() -> Path:
    home = os.environ.get("CARGO_HOME", os.path.expanduser("~/.cargo"))
    cargo = shutil.which("cargo") or shutil.which("cargo", path=os.path.join(home, "bin"))
    if cargo is None:
        remedy = f"install Rust {_setting('Cargo.toml', 'rust-version')} or later"
        raise SystemExit(f"error: engine is compiled by `cargo`, which is not on PATH\nhint: {remedy}")
    command = [
        cargo,
        "build",
        "--release",
        "--locked",
        "-p",
        "engine",
        "--message-format=json-render-diagnostics",
    ]
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=False)
    if done.returncode != 0:
        raise SystemExit(done.returncode)
    programs = (json.loads(line).get("executable") for line in done.stdout.splitlines())
    return Path(next(filter(None, programs)))


def _platform(binary: Path) -> str:
    """The oldest manylinux that has the program's libraries and symbols. A linker comes with `readelf`."""
    command = ["readelf", "--wide", "--dynamic", "--version-info", str(binary)]
    try:
        said = subprocess.check_output(command, env={**os.environ, "LC_ALL": "C"}, text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise SystemExit(f"error: cannot read {binary} with `readelf`, from binutils: {error}") from None
    minors = [int(minor) for minor in re.findall(r"Name: GLIBC_2\.(\d+)", said)]
    if "GLIBC_ABI_DT_RELR" in said:
        minors.append(36)
    libraries = re.findall(r"\(NEEDED\).*\[(.*)\]", said)
    if not minors or not all(re.fullmatch(SYSTEM, library) for library in libraries):
        return f"linux_{platform.machine()}"
    return f"manylinux_2_{max(17, *minors)}_{platform.machine()}"


def build_wheel(
    wheel_directory: str,
    config_settings: Mapping[str, str] | None = None,
    metadata_directory: str | None = None,
) -> str:
    given = (config_settings or {}).get("binary")
    binary = Path(given) if given else _compile()
    stem, tag = _stem(), f"py3-none-{_platform(binary)}"
    about = f"Wheel-Version: 1.0\nGenerator: engine\nRoot-Is-Purelib: false\nTag: {tag}\n"
    modules = sorted(Path(__file__).with_name("engine_build").glob("*.py"))
    files = [(f"engine_build/{module.name}", module.read_bytes(), False) for module in modules]
    files.append((f"{stem}.data/scripts/engine", binary.read_bytes(), True))
    files.append((f"{stem}.dist-info/METADATA", _metadata(), False))
    files.append((f"{stem}.dist-info/WHEEL", about.encode(), False))
    name = f"{stem}-{tag}.whl"
    _archive.write(Path(wheel_directory, name), files)
    return name


def build_sdist(sdist_directory: str, config_settings: Mapping[str, str] | None = None) -> str:
    """Holds the workspace's crates, which is all that `build_wheel` reads."""
    name = f"{_stem()}.tar.gz"
    tops = ["Cargo.lock", "Cargo.toml", "README.md", "pyproject.toml"]
    manifests = [*ROOT.glob("*/Cargo.toml"), *ROOT.glob("engine/*/Cargo.toml")]
    tops += sorted(str(manifest.parent.relative_to(ROOT)) for manifest in manifests)

    def tidy(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
        entry.uid = entry.gid = 0
        entry.uname = entry.gname = ""
        return None if entry.name.endswith("__pycache__") else entry

    with tarfile.open(Path(sdist_directory, name), "w:gz", format=tarfile.PAX_FORMAT) as archive:
        for top in tops:
            archive.add(ROOT / top, f"{_stem()}/{top}", filter=tidy)
        entry = tarfile.TarInfo(f"{_stem()}/PKG-INFO")
        entry.size = len(_metadata())
        archive.addfile(entry, io.BytesIO(_metadata()))
    return name
