"""What another processor and an image cost. The peers are engine itself, without them."""

import os
import secrets
import subprocess
import sys
from pathlib import Path

from ..peers.base import DOWNLOADS, Peer
from ..peers.engine import Engine, EngineOnProject
from .base import Scenario, Workload, WrongResult
from .projects import Cmarkgfm, Project
from .toolchains import reused_outputs

PACK = Path(__file__).resolve().parents[2] / "scripts/images/pack.py"


class ForArm(EngineOnProject):
    arch, compiler = "aarch64", "gcc=15.2"

    def define(self) -> None:
        """Gets the tools, by a first build with no optimisation."""
        conda = [self.compiler, "python=3.12", f"sysroot_linux-{self.arch.removeprefix('x86_')}=2.28"]
        tools = f'pinned_tools("tools", conda = {conda}, arch = "{self.arch}")'
        flags = '{"CFLAGS": option("flags", "-O0", env = "FLAGS")}'
        self.write(
            "engine.star", f'default = python_project("it", source("."), tools = [{tools}], env = {flags})\n'
        )
        # It outlives the run, so that the packages are fetched once.
        self.variables["ENGINE_STORE"] = str(DOWNLOADS / "arm-store")
        self.run(*self.command())


class ForX86(ForArm):
    name, arch = "x86-64", "x86_64"


class Emulated(ForArm):
    name, compiler = "emulated", "gcc_impl_linux-aarch64=15.2[subdir=linux-aarch64]"


class Arm(Project):
    name = "aarch64"
    peers = (ForArm, ForX86, Emulated)
    sdist, edited = Cmarkgfm.sdist, Cmarkgfm.edited

    def __init__(self) -> None:
        super().__init__()
        self.scenarios = [
            Scenario(
                "cmarkgfm for aarch64, first build",
                3,
                self.start_over,
                faster_than={"emulated": 5},
                at_most_times={"x86-64": 2},
                warms_up=False,
                once_for=("emulated",),
            )
        ]

    def start_over(self, peer: Peer) -> None:
        """With a new flag, nothing can be replayed."""
        peer.variables["FLAGS"] = f"-DNDEBUG -g -O3 -DROUND_{secrets.token_hex(4)}"
        self.edit(peer)


class WithNoImage(Engine):
    name = "no-image"


class Image(Workload[Engine]):
    """The image has this machine's bash, 2,000 files of a megabyte, and 20,000 small ones."""

    name = "image"
    peers = (Engine, WithNoImage)
    is_interleaved = True

    def __init__(self) -> None:
        self.scenarios = [Scenario("an image of 2 GB, no-op", 30, at_most_times={"no-image": 2})]

    def prepare(self, peer: Engine) -> None:
        tools = "[]"
        if not isinstance(peer, WithNoImage):
            root, tools = peer.project.parent / "root", 'image("vendor", "oci:../image:1")'
            for number in range(22_000):
                path = root / f"opt/{number // 100}/{number}"
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(os.urandom(10**6 if number < 2000 else 1000))
            shell = 'cp -L --parents /bin/bash $(ldd /bin/bash | grep -o "/[^ ]*") root'
            script = f'{shell}; "$0" "$1" image amd64 root; rm -r root'
            subprocess.run(["sh", "-ec", script, sys.executable, PACK], cwd=root.parent, check=True)
        peer.write("engine.star", f'default = derivation("say", "echo said > $out/file", tools = {tools})\n')
        peer.run(*peer.command())

    def check(self, peer: Engine, printed: str) -> None:
        if (reused_outputs(printed)[0] / "file").read_text() != "said\n":
            raise WrongResult("the output is wrong")
