"""Plain commands that do the least that some work can cost."""

import subprocess
from pathlib import Path

from ..graph import Graph
from .base import GraphPeer, Peer, program, version


class Find(Peer):
    """Asks `stat` of each file, as noticing a change must."""

    name = "find"

    @classmethod
    def install(cls) -> str:
        return f"find {subprocess.check_output([program('find'), '--version'], text=True).split()[3]}"

    def command(self) -> list[str]:
        return [program("find"), self.variables["SDK"], "-printf", "%s"]


class Script(GraphPeer):
    """The command of a graph's one stage, with no tool around it."""

    name = "script"

    @classmethod
    def install(cls) -> str:
        return subprocess.check_output(["bash", "-c", "echo bash ${BASH_VERSION%%(*}"], text=True).strip()

    def define(self, graph: Graph) -> None:
        (stage,) = graph.stages
        self.script = stage.command.format(input=stage.source, output=self.state / "file")

    def command(self) -> list[str]:
        return ["bash", "-c", self.script]

    def outputs(self, goals: list[str], printed: str) -> list[Path]:
        return [self.state / "file"]


class HashAndCopy(Peer):
    name = "b3sum+cp"

    @classmethod
    def install(cls) -> str:
        return f"b3sum {version(program('b3sum'))}"

    def command(self) -> list[str]:
        return ["sh", "-c", f'{program("b3sum")} "$FILE" && cp "$FILE" ../state/copy']
