"""A build back end (PEP 517 and PEP 660) that realises the wheel of a project's engine.star.

It has no hook for metadata alone. A front end then takes the metadata from the wheel, and keeps that wheel.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path

from . import _editable

__all__ = ["build_editable", "build_sdist", "build_wheel"]


def build_wheel(
    wheel_directory: str,
    config_settings: Mapping[str, object] | None = None,
    metadata_directory: str | None = None,
) -> str:
    (wheel,) = _run("wheel", wheel_directory, config_settings)
    shutil.copyfile(wheel, Path(wheel_directory, wheel.name))
    return wheel.name


def build_editable(
    wheel_directory: str,
    config_settings: Mapping[str, object] | None = None,
    metadata_directory: str | None = None,
) -> str:
    wheel, link = _run("editable", wheel_directory, config_settings)
    _editable.write(wheel, link, Path(wheel_directory, wheel.name))
    return wheel.name


def build_sdist(sdist_directory: str, config_settings: Mapping[str, object] | None = None) -> str:
    (sdist,) = _run("sdist", sdist_directory, config_settings)
    return sdist.name


def _run(hook: str, out: str, settings: Mapping[str, object] | None) -> list[Path]:
    """Gives the paths that engine prints. If it fails, it has said why, so no traceback follows."""
    os.makedirs(out, exist_ok=True)
    command = [_binary(), "backend", hook, f"--out={out}", f"--abi={_abi()}"]
    command += [f"--python={sys.executable}", f"--base-python={_base_python()}"]
    for name, values in (settings or {}).items():
        command += [f"--set={name}={value}" for value in (values if isinstance(values, list) else [values])]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, check=False)
    if done.returncode != 0:
        raise SystemExit(
            done.returncode if done.returncode > 0 else f"error: engine got signal {-done.returncode}"
        )
    return [Path(os.fsdecode(path)) for path in done.stdout.split(b"\0")]


def _binary() -> str:
    """The one that was installed with this package, wherever the installer keeps scripts."""
    site = Path(__file__).parent.parent
    records = (record.read_text("utf-8") for record in site.glob("engine_build-*.dist-info/RECORD"))
    listed = [line.split(",")[0] for record in records for line in record.splitlines()]
    # After `pip install --target`, the record is wrong.
    for path in [site / name for name in listed if name.endswith("/engine")] + [site / "bin/engine"]:
        if path.is_file():
            return str(path)
    found = shutil.which("engine")
    if found is None:
        raise SystemExit("error: the program `engine` is missing\nhint: install engine-build again")
    return found


def _abi() -> str:
    """As in a wheel's tag: cp311, cp313t or pypy310_pp73."""
    name, *rest = str(sysconfig.get_config_var("SOABI")).split("-")
    return "cp" + rest[0] if name == "cpython" else "_".join([name, *rest[: 2 if "graal" in name else 1]])


def _base_python() -> str:
    """The interpreter outside any venv, even one that was made with copies."""
    real = Path(sys.executable).resolve()
    if sys.prefix == sys.base_prefix or Path(sys.prefix).resolve() not in real.parents:
        return str(real)
    name = "python{}.{}{}".format(*sys.version_info[:2], sys.abiflags)
    return str(Path(sys.base_prefix, "bin", name).resolve())
