"""`pip wheel` in the project's folder, alone and followed by `auditwheel repair`, and maturin by itself."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

from .base import DOWNLOADS, Unavailable, WheelPeer, remove, version

TOOLS = DOWNLOADS / "wheel-tools/bin"


class Pip(WheelPeer):
    name = "pip"

    @classmethod
    def install(cls) -> str:
        if not (TOOLS / "maturin").exists():
            subprocess.run([sys.executable, "-m", "venv", "--clear", TOOLS.parent], check=True)
            if subprocess.call([TOOLS / "pip", "install", "-qU", "pip", "auditwheel", "patchelf", "maturin"]):
                raise Unavailable("pip cannot install auditwheel and maturin")
        return f"pip {subprocess.check_output([TOOLS / 'pip', '--version'], text=True).split()[1]}"

    def define(self) -> None:
        """Fills pip's cache of downloads."""
        self.variables["PATH"] = f"{TOOLS}{os.pathsep}{self.variables['PATH']}"
        self.run("pip", "install", "--dry-run", "--no-deps", ".")

    def command(self) -> list[str]:
        return [str(TOOLS / "pip"), "wheel", "--no-deps", f"--wheel-dir={self.state}", "."]

    def forget(self) -> None:
        super().forget()
        remove(self.project / "build")

    def wheels(self, printed: str) -> Path:
        return self.state


class PipAndAuditwheel(Pip):
    name = "auditwheel"

    @classmethod
    def install(cls) -> str:
        super().install()
        said = subprocess.check_output([TOOLS / "auditwheel", "--version"], text=True)
        return f"auditwheel {said.split()[1]}"

    def command(self) -> list[str]:
        state = shlex.quote(str(self.state))
        repair = f"auditwheel repair --wheel-dir={state}/repaired {state}/*.whl"
        return ["sh", "-c", f"{shlex.join(super().command())} && {repair}"]

    def wheels(self, printed: str) -> Path:
        return self.state / "repaired"


class Maturin(Pip):
    """It keeps its `target` folder."""

    name = "maturin"

    @classmethod
    def install(cls) -> str:
        super().install()
        return f"maturin {version(TOOLS / 'maturin')}"

    def command(self) -> list[str]:
        return [str(TOOLS / "maturin"), "build", "--release", f"--out={self.state}"]
