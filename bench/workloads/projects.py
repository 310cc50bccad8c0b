"""Real Python projects, unmodified, to their wheels: from nothing, and after one edit."""

import secrets
import shutil
import zipfile

from ..peers.base import Peer, WheelPeer, remove
from ..peers.cibuildwheel import MINORS, Cibuildwheel
from ..peers.engine import EngineOnProject, EngineOnRelease
from ..peers.pip import Maturin, Pip, PipAndAuditwheel
from .base import Scenario, Workload, WrongResult
from .marker import marked
from .sdist import Sdist


class Project(Workload[WheelPeer]):
    sdist: Sdist
    edited: str
    wheels = 1
    is_built_first = False
    """Whether the first round is an edit already."""
    is_interleaved = True

    def __init__(self) -> None:
        self.markers: dict[str, bytes] = {}

    def prepare(self, peer: WheelPeer) -> None:
        shutil.copytree(self.sdist.download(), peer.project, symlinks=True, dirs_exist_ok=True)
        peer.define()
        if self.is_built_first and peer.name != "pip":
            peer.run(*peer.command())

    def mark(self, text: str) -> tuple[str, bytes]:
        return marked(text)

    def edit(self, peer: Peer) -> None:
        text, self.markers[peer.name] = self.mark((self.sdist.download() / self.edited).read_text())
        peer.write(self.edited, text)
        peer.note_edit()

    def check(self, peer: WheelPeer, printed: str) -> None:
        files = list(peer.wheels(printed).glob("*.whl"))
        if len(files) != self.wheels:
            raise WrongResult(f"there are {len(files)} wheels, and not {self.wheels}")
        for file in files:
            with zipfile.ZipFile(file) as wheel:
                modules = [wheel.read(name) for name in wheel.namelist() if name.endswith(".so")]
            if not any(self.markers[peer.name] in module for module in modules):
                raise WrongResult(f"{file} lacks the last edit to {self.edited}")


class Cmarkgfm(Project):
    name = "cmarkgfm"
    peers = (EngineOnProject, Pip, PipAndAuditwheel)
    sdist = Sdist(
        "cmarkgfm-2025.10.22.tar.gz", "5bec61007b65b919488442c838c58a6c8bf4741f5103c593b2ef180d39818eda"
    )
    edited = "third_party/cmark/src/html.c"

    def __init__(self) -> None:
        super().__init__()
        self.scenarios = [
            Scenario(
                "cmarkgfm, first build",
                3,
                self.start_over,
                at_most_times={"auditwheel": 1.2},
                warms_up=False,
                once_for=("pip",),
            ),
            Scenario(
                "cmarkgfm, one edit",
                3,
                self.edit,
                faster_than={"pip": 20},
                warms_up=False,
                once_for=("auditwheel",),
            ),
        ]

    def start_over(self, peer: Peer) -> None:
        peer.forget()
        self.edit(peer)


class Jq(Project):
    name = "jq"
    peers = (EngineOnProject, Pip)
    sdist = Sdist("jq-1.13.0.tar.gz", "e62bdddeab3b8a0a404581a7bb6f1e8c4cc6082280870031f746074f4cac52c0")
    edited = "jq.pyx"
    is_built_first = True

    def __init__(self) -> None:
        super().__init__()
        self.scenarios = [
            Scenario("jq, one edit", 3, self.edit, faster_than={"pip": 10}, warms_up=False, once_for=("pip",))
        ]

    def mark(self, text: str) -> tuple[str, bytes]:
        marker = secrets.token_hex(16)
        # Cython would compress a Python string, and a public function's header would hide `jq.h`.
        code = f'const char *marker(void) {{ return "{marker}"; }}'
        return f"{text}\ncdef extern from *:\n    '''{code}'''\n", marker.encode()


class Release(Project):
    name = "release"
    peers = (EngineOnRelease, Cibuildwheel)
    sdist, edited, wheels = Cmarkgfm.sdist, Cmarkgfm.edited, len(MINORS)

    def __init__(self) -> None:
        super().__init__()
        rows = [("first build", self.start_over, 3), ("one edit", self.edit, 12), ("no-op", self.rest, 100)]
        self.scenarios = [
            Scenario(
                f"cmarkgfm for six Pythons, {label}",
                3,
                before,
                faster_than={"cibuildwheel": times},
                warms_up=False,
                once_for=("cibuildwheel",),
            )
            for label, before, times in rows
        ]

    def prepare(self, peer: WheelPeer) -> None:
        peer.variables["CIBW_BUILD"] = " ".join(f"cp3{minor}-manylinux_x86_64" for minor in MINORS)
        peer.variables["CIBW_TEST_COMMAND"] = "python -c \"import cmarkgfm; cmarkgfm.markdown_to_html('a')\""
        # It would install a library that the wheel does not use.
        peer.variables["CIBW_BEFORE_ALL"], peer.variables["CIBW_ARCHS"] = "", "x86_64"
        super().prepare(peer)

    def start_over(self, peer: Peer) -> None:
        """With a new flag, engine has the tools and can replay nothing. Both peers get the same flags."""
        flags = f"-fno-strict-overflow -DNDEBUG -O3 -DROUND_{secrets.token_hex(4)}"
        peer.variables["CIBW_ENVIRONMENT"] = f"CFLAGS='{flags}'"
        self.edit(peer)

    def rest(self, peer: Peer) -> None:
        return


RPDS = Sdist("rpds_py-2026.9.1.tar.gz", "4793ef7f78268b124b73fa933440f01d258bbae01de9fa53e9080c9ab0425a12")
NH3 = Sdist("nh3-0.3.8.tar.gz", "5c5a315abc2e9d5d78ce1ba6b592a1ef8cbc7e535dfb1e641966768e87870fe3")


class Rust(Project):
    peers = (EngineOnProject, Pip, Maturin)
    edited = "src/lib.rs"
    is_built_first = True

    def __init__(self, name: str, sdist: Sdist) -> None:
        super().__init__()
        self.name, self.sdist = name, sdist
        self.scenarios = [
            Scenario(
                f"{name}, one edit",
                3,
                self.edit,
                faster_than={"pip": 5},
                at_most_times={"maturin": 1.5},
                warms_up=False,
                once_for=("pip",),
            )
        ]

    def mark(self, text: str) -> tuple[str, bytes]:
        marker = secrets.token_hex(16)
        line = f'#[unsafe(no_mangle)] pub extern "C" fn marker() -> *const u8 {{ "{marker}".as_ptr() }}'
        return f"{text}{line}\n", marker.encode()

    def edit(self, peer: Peer) -> None:
        # pip's time is that in a fresh copy.
        if peer.name == "pip":
            remove(peer.project / "target")
        super().edit(peer)
