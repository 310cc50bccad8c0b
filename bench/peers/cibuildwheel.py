"""cibuildwheel in Docker, on an image that is made here of the same compiler and Pythons as engine's."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from .base import DOWNLOADS, Unavailable, WheelPeer, program, remove

TOOLS = DOWNLOADS / "cibuildwheel/bin"
WHEELS = DOWNLOADS / "cibuildwheel/wheels"
IMAGE = "engine-bench-manylinux:1"
MINORS = range(9, 15)

ROOT = """
more = ["pip", "python-build", "virtualenv"]
pythons = [pinned_tools("cp3%d" % it, conda = ["python=3.%d" % it] + more) for it in {minors}]
default = derivation("root", steps = False, tools = pythons + [
    pinned_tools("tools", conda = ["gxx=14", "sysroot_linux-64=2.28"]),
    pinned_tools("repair", conda = ["auditwheel", "patchelf"]),
], script = \"""
    mkdir -p opt/python tmp
    for python in /engine/cp3*; do ln -s $python opt/python/${{python##*/}}-${{python##*/}}; done
    cd /
    tar -cf $out/root.tar --mode=u+w bin etc lib lib64 usr engine/{{cp3*,tools,repair}} -C /build opt tmp
\""")
"""
VARIABLES = {
    "PATH": "/engine/tools/bin:/usr/bin:/engine/repair/bin",
    "AUDITWHEEL_PLAT": "manylinux_2_28_x86_64",
    "PIP_NO_INDEX": "1",
    "PIP_FIND_LINKS": f"/host{WHEELS}",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
}


def make_image() -> None:
    folder = Path(tempfile.mkdtemp(prefix="engine-image-"))
    try:
        (folder / "engine.star").write_text(ROOT.format(minors=list(MINORS)))
        store = {**os.environ, "ENGINE_STORE": str(folder / "store")}
        subprocess.run(
            [os.environ["ENGINE"], "realize"], cwd=folder, env=store, check=True, stdout=sys.stderr
        )
        changes = [f"--change=ENV {name}={text}" for name, text in VARIABLES.items()]
        subprocess.run(
            ["docker", "import", *changes, folder / "result/root.tar", IMAGE], check=True, stdout=sys.stderr
        )
    finally:
        remove(folder)


class Cibuildwheel(WheelPeer):
    name = "cibuildwheel"

    @classmethod
    def install(cls) -> str:
        if subprocess.run([program("docker"), "info"], capture_output=True, check=False).returncode:
            raise Unavailable("Docker does not answer")
        if not WHEELS.exists():
            subprocess.run([sys.executable, "-m", "venv", "--clear", TOOLS.parent], check=True)
            subprocess.run([TOOLS / "pip", "install", "-q", "cibuildwheel"], check=True)
            for minor in MINORS:
                wanted = [f"--python-version=3.{minor}", "--only-binary=:all:", "cffi", "setuptools", "wheel"]
                subprocess.run([TOOLS / "pip", "download", "-q", f"--dest={WHEELS}", *wanted], check=True)
        if subprocess.run(["docker", "inspect", IMAGE], capture_output=True, check=False).returncode:
            make_image()
        said = subprocess.check_output([TOOLS / "pip", "show", "cibuildwheel"], text=True)
        return f"cibuildwheel {said.split('Version: ')[1].split()[0]}"

    def define(self) -> None:
        self.variables["CIBW_MANYLINUX_X86_64_IMAGE"] = IMAGE
        self.variables["CIBW_DEPENDENCY_VERSIONS"] = "latest"
        self.variables["CIBW_CONTAINER_ENGINE"] = "docker; create_args: --network=none"

    def command(self) -> list[str]:
        return [str(TOOLS / "cibuildwheel"), f"--output-dir={self.state}"]

    def wheels(self, printed: str) -> Path:
        return self.state
