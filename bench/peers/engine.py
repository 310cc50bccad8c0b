"""engine, on a graph and on a CMake project."""

import json
import os
from pathlib import Path

from ..graph import Graph
from .base import JOBS, CMakePeer, GraphPeer, Peer, program, version


class Engine(Peer):
    name = "engine"

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.variables["ENGINE_STORE"] = str(self.state)

    @classmethod
    def install(cls) -> str:
        return f"engine {version(program(os.environ['ENGINE']))}"

    def command(self) -> list[str]:
        return [os.environ["ENGINE"], "realize", "--json", "--no-link", f"-j{JOBS}"]


class EngineOffline(Engine):
    def command(self) -> list[str]:
        return [*super().command(), "--offline", "--locked"]


class EngineOnGraph(Engine, GraphPeer):
    def define(self, graph: Graph) -> None:
        lines = []
        for stage in graph.stages:
            script = stage.command.format(input="$IN/file" if stage.after else "$IN", output="$out/file")
            tree = f'source("{stage.source}")' if stage.source else stage.after
            inputs = f', inputs = {{"IN": {tree}}}' if tree else ""
            lines.append(
                f'{stage.name} = derivation(name = "{stage.name}", script = {json.dumps(script)}{inputs})'
            )
        self.write("engine.star", "\n".join([*lines, f"default = [{', '.join(graph.goals)}]\n"]))

    def outputs(self, goals: list[str], printed: str) -> list[Path]:
        folders = json.loads(printed)["outputs"]
        return [Path(folders[goal], "file") for goal in goals]


class EngineOnCMake(Engine, CMakePeer):
    def define(self, defines: dict[str, str]) -> None:
        lines = [
            'tools = [host_tools("cc", "cmake", "ninja")]',
            'toolchain = derivation(name = "toolchain", tools = tools, script = "touch $out/file")',
            f'default = cmake(name = "library", src = source("src"), tools = tools, defines = {defines})',
        ]
        self.write("engine.star", "\n".join(lines) + "\n")

    def forget(self) -> None:
        """Leaves a store with the toolchain alone, which is copied once for all of a user's projects."""
        super().forget()
        self.run(*self.command(), "toolchain")

    def prefix(self, printed: str) -> Path:
        return Path(json.loads(printed)["outputs"]["library"])
