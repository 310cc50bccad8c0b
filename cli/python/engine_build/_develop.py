"""What `engine develop` does in the user's Python. `ask` describes it, and `install` installs a wheel."""

from __future__ import annotations

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from . import _abi, _base_python, _editable


def installer() -> list[str]:
    """An environment that uv has made has no pip."""
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip", "--disable-pip-version-check", "install"]
    if shutil.which("uv"):
        return ["uv", "pip", "install", "--python", sys.executable]
    return [_base_python(), "-m", "pip", "--disable-pip-version-check", "--python", sys.executable, "install"]


def install(wheel: Path, link: Path, is_offline: bool) -> int:
    with tempfile.TemporaryDirectory() as folder:
        editable = Path(folder, wheel.name)
        _editable.write(wheel, link, editable)
        # The first replaces the same version, and the second adds what the package depends on.
        for flags in (["--force-reinstall", "--no-deps", "--no-index"], ["--no-index"] if is_offline else []):
            command = [*installer(), "--quiet", *flags, str(editable)]
            status = subprocess.call(command, stdout=sys.stderr)
            if status != 0:
                return status
    return 0


def main() -> int:
    if sys.argv[1] == "ask":
        os.write(1, os.fsencode(f"\0{_abi()}\0{_base_python()}"))
        return 0
    return install(Path(sys.argv[2]), Path(sys.argv[3]), "--offline" in sys.argv[4:])
