"""A large output that travels through a cache on a distant server."""

import hashlib
import random
import subprocess
import tempfile
from functools import cached_property
from pathlib import Path

from ..peers.base import CachePeer, Peer, program
from ..peers.engine import EngineOnCache
from ..peers.nix import NixOnCache
from ..server import Server
from .base import Scenario, Workload, WrongResult

MEAN_SIZE = 40_000


def digests(folder: Path) -> dict[Path, bytes]:
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder): hashlib.sha256(path.read_bytes()).digest() for path in files}


class Cache(Workload[CachePeer]):
    """One stage makes its output from a short plan, so that a hit has no large source to hash."""

    name = "cache"
    peers = (EngineOnCache, NixOnCache)
    is_interleaved = True

    def __init__(self, count: int) -> None:
        numbers = random.Random(0)
        weights = [numbers.lognormvariate(0, 2) for _ in range(count)]
        scale = count * MEAN_SIZE / sum(weights)
        self.sizes = [max(1, round(weight * scale)) for weight in weights]
        self.edited = min(range(count), key=lambda n: abs(self.sizes[n] - MEAN_SIZE))
        # Each of these is by the peer's name.
        self.edits: dict[str, int] = {}
        self.answers: dict[str, dict[Path, bytes]] = {}
        self.first_push: dict[str, int] = {}
        self.largest_push: dict[str, int] = {}
        self.received_before = 0
        label = f"{count * MEAN_SIZE / 1e6:g} MB in {count:,} files"
        self.scenarios = [
            Scenario(
                f"{label}, cache hit",
                5,
                lambda peer: peer.forget(),
                faster_than={"nix": 2},
                within_megabytes=150,
            ),
            Scenario(f"{label}, push after one edit", 3, self.edit, sends_under=0.02, warms_up=False),
        ]

    @cached_property
    def server(self) -> Server:
        return Server()

    def prepare(self, peer: CachePeer) -> None:
        (peer.project / "src").mkdir()
        # Static, so that neither sandbox needs a toolchain.
        source = Path(__file__).with_name("generate.c")
        peer.run(program("cc"), "-O2", "-static", "-s", "-o", "src/generate", str(source))
        peer.define("cd $out; $IN/generate < $IN/plan", f"{self.server.url}/{peer.name}")
        self.build(peer, edits=0)
        peer.run(*peer.push())
        self.first_push[peer.name] = self.server.received - self.received_before
        peer.forget()

    def edit(self, peer: Peer) -> None:
        assert isinstance(peer, CachePeer)
        peer.is_pushing = True
        self.build(peer, self.edits[peer.name] + 1)

    def build(self, peer: CachePeer, edits: int) -> None:
        """In an empty store, as a CI job would: what was pushed before is known only to the server."""
        self.edits[peer.name] = edits
        seeds = list(range(len(self.sizes)))
        seeds[self.edited] += edits * len(seeds)
        plan = "".join(f"{n // 50:03} {n % 50:02} {size} {seeds[n]}\n" for n, size in enumerate(self.sizes))
        peer.write("src/plan", plan)
        with tempfile.TemporaryDirectory(dir=peer.project.parent) as folder:
            subprocess.run([peer.project / "src/generate"], input=plan, text=True, cwd=folder, check=True)
            self.answers[peer.name] = digests(Path(folder))
        peer.forget()
        peer.build()
        self.received_before = self.server.received

    def check(self, peer: CachePeer, printed: str) -> None:
        if peer.is_pushing:
            sent = self.server.received - self.received_before
            self.largest_push[peer.name] = max(sent, self.largest_push.get(peer.name, 0))
            peer.forget()
            printed = peer.run(*peer.fetch())
        output = peer.fetched(printed)
        if output is None:
            raise WrongResult("the stage was not taken from the cache")
        if digests(output) != self.answers[peer.name]:
            raise WrongResult(f"{output} does not hold the files of the plan")

    def sent(self, peer: CachePeer) -> tuple[int, int] | None:
        return (self.largest_push[peer.name], self.first_push[peer.name]) if peer.is_pushing else None
