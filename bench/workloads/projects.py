"""A real Python project, unmodified, to its wheel: from nothing, and after one edit."""

import shutil
import zipfile

from ..peers.base import Peer, WheelPeer
from ..peers.engine import EngineOnProject
from ..peers.pip import Pip, PipAndAuditwheel
from .base import Scenario, Workload, WrongResult
from .marker import marked
from .sdist import Sdist

SDIST = Sdist(
    "cmarkgfm-2025.10.22.tar.gz", "5bec61007b65b919488442c838c58a6c8bf4741f5103c593b2ef180d39818eda"
)
EDITED = "third_party/cmark/src/html.c"


class Cmarkgfm(Workload[WheelPeer]):
    name = "cmarkgfm"
    peers = (EngineOnProject, Pip, PipAndAuditwheel)
    is_interleaved = True

    def __init__(self) -> None:
        self.markers: dict[str, bytes] = {}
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
                faster_than={"pip": 4},
                warms_up=False,
                once_for=("auditwheel",),
            ),
        ]

    def prepare(self, peer: WheelPeer) -> None:
        shutil.copytree(SDIST.download(), peer.project, symlinks=True, dirs_exist_ok=True)
        peer.define()

    def start_over(self, peer: Peer) -> None:
        peer.forget()
        self.edit(peer)

    def edit(self, peer: Peer) -> None:
        text, self.markers[peer.name] = marked((SDIST.download() / EDITED).read_text())
        peer.write(EDITED, text)
        peer.note_edit()

    def check(self, peer: WheelPeer, printed: str) -> None:
        (file,) = peer.wheels(printed).glob("*.whl")
        with zipfile.ZipFile(file) as wheel:
            modules = [wheel.read(name) for name in wheel.namelist() if name.endswith(".so")]
        if not any(self.markers[peer.name] in module for module in modules):
            raise WrongResult(f"{file} lacks the last edit to {EDITED}")
