"""Graphs of tiny stages, which show what a tool itself costs."""

import hashlib
import random
from abc import abstractmethod

from ..graph import Graph, Stage
from ..peers.base import GraphPeer, Peer
from ..peers.bazel import Bazel
from ..peers.engine import EngineOnGraph
from ..peers.ninja import Ninja
from ..peers.nix import Nix, NixFlake
from ..peers.plain import Script
from .base import Scenario, Workload, WrongResult


class GraphWorkload(Workload[GraphPeer]):
    peers: tuple[type[GraphPeer], ...] = (EngineOnGraph, Ninja, Nix, NixFlake, Bazel)
    graph: Graph

    @abstractmethod
    def answers(self) -> list[str]:
        """The text of each goal."""

    def prepare(self, peer: GraphPeer) -> None:
        for path, text in self.graph.files.items():
            peer.write(path, text)
        peer.define(self.graph)

    def check(self, peer: GraphPeer, printed: str) -> None:
        goals = self.graph.goals
        for goal, file, answer in zip(goals, peer.outputs(goals, printed), self.answers(), strict=True):
            found = file.read_text().strip()
            if found != answer:
                raise WrongResult(f"{goal} holds {found!r} and not {answer!r}")


class Chain(GraphWorkload):
    """Five stages in a row, each of which adds to what the last wrote."""

    name = "chain"
    label = "five stages, no-op"

    def __init__(self) -> None:
        extend = "read text < {input}; echo $text.%d > {output}"
        stages = [Stage("s0", extend % 0, source="seed.txt")]
        stages += [Stage(f"s{n}", extend % n, after=f"s{n - 1}") for n in range(1, 5)]
        self.graph = Graph(stages, ["s4"], {"seed.txt": "seed\n"})
        self.scenarios = [Scenario(self.label, 30, faster_than={"nix": 5})]

    def answers(self) -> list[str]:
        return ["seed.0.1.2.3.4"]


class Many(GraphWorkload):
    """Independent stages that do next to nothing, so the cost of a stage is all that counts."""

    name = "many"

    def __init__(self, count: int) -> None:
        stages = [Stage(f"s{n}", f"echo {n} > {{output}}") for n in range(count)]
        self.graph = Graph(stages, [stage.name for stage in stages])
        self.scenarios = [
            Scenario(
                f"{count} tiny stages, first build", 3, lambda peer: peer.forget(), faster_than={"nix": 7}
            ),
            Scenario(f"{count} tiny stages, no-op", 15, faster_than={"nix": 3}),
        ]

    def answers(self) -> list[str]:
        return [str(n) for n in range(len(self.graph.goals))]


class Tree(GraphWorkload):
    """One stage that hashes a large source: files of 1 KiB, 100 to a folder."""

    name = "tree"
    peers = (*GraphWorkload.peers, Script)

    def __init__(self, count: int) -> None:
        self.random = random.Random(0)
        files = {f"src/{n // 100:05}/{n % 100:02}.c": self.text() for n in range(count)}
        command = "(cd {input} && find -L . -type f | LC_ALL=C sort | xargs cat) | md5sum > {output}"
        self.graph = Graph([Stage("sum", command, source="src")], ["sum"], files)
        self.scenarios = [
            Scenario(f"{count:,} files, first build", 3, lambda peer: peer.forget(), faster_than={"nix": 1}),
            Scenario(f"{count:,} files, no-op", 5, at_most_times={"ninja": 1.5}, within_megabytes=60),
            Scenario(f"{count:,} files, one edit", 5, self.edit, beyond_script=3),
        ]

    def text(self) -> str:
        return self.random.randbytes(512).hex()

    def edit(self, peer: Peer) -> None:
        path = self.random.choice(list(self.graph.files))
        self.graph.files[path] = self.text()
        peer.write(path, self.graph.files[path])
        peer.note_edit()

    def answers(self) -> list[str]:
        return [hashlib.md5("".join(self.graph.files.values()).encode()).hexdigest() + "  -"]
