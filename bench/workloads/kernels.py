"""A library of CUDA kernels: from nothing, after an edit, and for one more architecture."""

import secrets

from ..peers.base import Peer
from ..peers.cuda import CudaPeer, EngineOnCuda, NinjaOnCuda, Sccache, installed
from . import kernel_library
from .base import Scenario, Workload, WrongResult

ARCHITECTURES = [75, 80, 90]
ADDED = 86


class Kernels(Workload[CudaPeer]):
    name = "kernels"
    peers = (EngineOnCuda, NinjaOnCuda, Sccache)
    is_interleaved = True

    def __init__(self) -> None:
        self.variants: dict[str, int] = {}
        self.architectures: dict[str, list[int]] = {}
        label = f"{kernel_library.FILES} CUDA files"
        self.scenarios = [
            Scenario(
                f"{label}, first build", 1, self.start_over, at_most_times={"ninja": 1.05}, warms_up=False
            ),
            Scenario(f"{label}, one edit", 3, self.edit, faster_than={"ninja": 1}, warms_up=False),
            Scenario(
                f"{label}, a fourth architecture",
                1,
                lambda peer: self.aim(peer, sorted([*ARCHITECTURES, ADDED])),
                faster_than={"ninja": 2.5, "sccache": 1},
                warms_up=False,
            ),
        ]

    def prepare(self, peer: CudaPeer) -> None:
        kernel_library.write(peer.project / "src")
        self.aim(peer, ARCHITECTURES)

    def aim(self, peer: Peer, architectures: list[int]) -> None:
        assert isinstance(peer, CudaPeer)
        self.architectures[peer.name] = architectures
        peer.aim(architectures)

    def start_over(self, peer: Peer) -> None:
        peer.forget()
        self.edit(peer)

    def edit(self, peer: Peer) -> None:
        self.variants[peer.name] = 1000 + secrets.randbelow(10**6)
        peer.write("src/kernel_0.cu", kernel_library.source(0, self.variants[peer.name]))
        peer.note_edit()

    def check(self, peer: CudaPeer, printed: str) -> None:
        library = peer.prefix(printed) / "lib/libkernels.so"
        listing = peer.run(str(installed("toolkit") / "bin/cuobjdump"), "-symbols", str(library))
        for architecture in self.architectures[peer.name]:
            codes = [it for it in listing.split("arch = sm_") if it.startswith(str(architecture))]
            if len(codes) < kernel_library.FILES or f"Li{self.variants[peer.name]}E" not in "".join(codes):
                raise WrongResult(f"{library} lacks a file or the last edit for sm_{architecture}")
