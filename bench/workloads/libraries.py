"""Real C libraries, built by their own CMake files: from nothing, and after one edit."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from ..peers.base import CMakePeer, Peer
from ..peers.engine import EngineOnCMake
from ..peers.ninja import Ccache, InPlace
from .base import Scenario, Workload, WrongResult
from .marker import marked
from .sdist import Sdist


@dataclass(frozen=True)
class Library:
    name: str
    sdist: Sdist
    folder: str
    """Where the library lies in the sdist."""
    defines: dict[str, str]
    edited: str
    """A source file of middling size."""
    installed: str
    edit_target: float
    """How many times as long as in-place ninja an edit may take."""

    def download(self) -> Path:
        return self.sdist.download() / self.folder


C_ARES = Library(
    name="c-ares",
    sdist=Sdist("pycares-5.2.1.tar.gz", "3e89edc56a3745046676207958bf3dbf2971c5df0d64de9f7a893eba8bf255b4"),
    folder="deps/c-ares",
    defines={"CARES_SHARED": "ON"}
    | {f"CARES_{it}": "OFF" for it in ("STATIC", "BUILD_TOOLS", "BUILD_TESTS")},
    edited="src/lib/ares_send.c",
    installed="lib/libcares.so",
    edit_target=1.2,
)
C_BLOSC = Library(
    name="c-blosc",
    sdist=Sdist("blosc-1.11.4.tar.gz", "e0b312d9554d3aea93c75af4ad70dfa8b815ef4fe2b658c313b2f27ed0f41d37"),
    folder="blosc/c-blosc",
    defines={f"BUILD_{it}": "OFF" for it in ("STATIC", "TESTS", "FUZZERS", "BENCHMARKS")},
    edited="blosc/blosclz.c",
    installed="lib/libblosc.so",
    edit_target=1.1,
)


class LibraryWorkload(Workload[CMakePeer]):
    peers = (EngineOnCMake, InPlace, Ccache)
    is_interleaved = True

    def __init__(self, library: Library) -> None:
        self.name, self.library = library.name, library
        self.markers: dict[str, bytes] = {}
        self.scenarios = [
            # No target rests on ccache's first build, which is there to fill the cache.
            Scenario(
                f"{self.name}, first build",
                3,
                self.start_over,
                at_most_times={"ninja": 1.05},
                warms_up=False,
                once_for=("ccache",),
            ),
            Scenario(
                f"{self.name}, one edit",
                5,
                self.edit,
                at_most_times={"ninja": library.edit_target},
                faster_than={"ccache": 5},
                warms_up=False,
            ),
        ]

    def prepare(self, peer: CMakePeer) -> None:
        shutil.copytree(self.library.download(), peer.project / "src", symlinks=True)
        peer.define(self.library.defines)

    def start_over(self, peer: Peer) -> None:
        peer.forget()
        self.edit(peer)

    def edit(self, peer: Peer) -> None:
        text, self.markers[peer.name] = marked((self.library.download() / self.library.edited).read_text())
        peer.write(f"src/{self.library.edited}", text)
        peer.note_edit()

    def check(self, peer: CMakePeer, printed: str) -> None:
        file = peer.prefix(printed) / self.library.installed
        if self.markers[peer.name] not in file.read_bytes():
            raise WrongResult(f"{file} lacks the last edit to {self.library.edited}")


class SmallFiles(Workload[CMakePeer]):
    """One library of many tiny files, so that all the time of an edit is the tool's own and the linker's."""

    name = "small-files"
    peers = (EngineOnCMake, InPlace)
    is_interleaved = True
    count = 2000

    def __init__(self) -> None:
        self.markers: dict[str, bytes] = {}
        label = f"{self.count:,} small files, one edit"
        self.scenarios = [Scenario(label, 3, self.edit, at_most_times={"ninja": 1.5})]

    def prepare(self, peer: CMakePeer) -> None:
        for number in range(self.count):
            peer.write(f"src/f{number}.c", f"int f{number}(void) {{ return {number}; }}\n")
        lines = ["cmake_minimum_required(VERSION 3.18)", "project(small C)", "file(GLOB all *.c)"]
        lines += ["add_library(small SHARED ${all})", "install(TARGETS small DESTINATION lib)"]
        peer.write("src/CMakeLists.txt", "\n".join(lines))
        peer.define({})
        self.edit(peer)

    def edit(self, peer: Peer) -> None:
        text, self.markers[peer.name] = marked("")
        peer.write("src/f7.c", text)
        peer.note_edit()

    def check(self, peer: CMakePeer, printed: str) -> None:
        if self.markers[peer.name] not in (peer.prefix(printed) / "lib/libsmall.so").read_bytes():
            raise WrongResult("the library lacks the last edit")
