"""engine, on a graph, a CMake project and a Python project."""

import json
import os
import shutil
from pathlib import Path

from ..graph import Graph
from .base import JOBS, CachePeer, CMakePeer, GraphPeer, Peer, WheelPeer, program, version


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
    tools = 'host_tools("cc", "cmake", "ninja")'

    def define(self, defines: dict[str, str]) -> None:
        lines = [
            f"tools = [{self.tools}]",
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


class EngineOnCache(CachePeer, Engine):
    def define(self, script: str, url: str) -> None:
        stage = f'name = "data", script = {json.dumps(script)}, inputs = {{"IN": source("src")}}'
        self.write("engine.star", f"default = derivation({stage})\n")
        self.url, self.key = url, str(self.project.parent / "key")
        self.public = self.run(os.environ["ENGINE"], "key", "generate", self.key).strip()

    def build(self) -> None:
        self.run(*Engine.command(self))

    def push(self) -> list[str]:
        return [os.environ["ENGINE"], "push", f"-j{JOBS}", "--cache", self.url, "--key", self.key]

    def fetch(self) -> list[str]:
        return [*Engine.command(self), "--cache", self.url, "--trust", self.public]

    def fetched(self, printed: str) -> Path | None:
        report = json.loads(printed)
        statuses = {stage["name"]: stage["status"] for stage in report["stages"]}
        return Path(report["outputs"]["data"]) if statuses["data"] == "downloaded" else None


class EngineOnProject(Engine, WheelPeer):
    def define(self) -> None:
        self.run(os.environ["ENGINE"], "init")
        self.run(os.environ["ENGINE"], "lock")

    def forget(self) -> None:
        """Leaves a store with the tools alone, by building one line of C with the same requirements."""
        super().forget()
        other = self.project.parent / "other"
        other.mkdir(exist_ok=True)
        for name in ("engine.star", "engine.lock"):
            shutil.copy(self.project / name, other)
        table = (self.project / "pyproject.toml").read_text().partition("[project]")[0]
        (other / "pyproject.toml").write_text(table)
        (other / "other.c").write_text("int other;\n")
        module = "setuptools.Extension('other', ['other.c'])"
        (other / "setup.py").write_text(f"import setuptools; setuptools.setup(ext_modules=[{module}])\n")
        self.run(*self.command(), str(other))

    def wheels(self, printed: str) -> Path:
        (folder,) = json.loads(printed)["outputs"].values()
        return Path(folder)


class EngineOnRelease(EngineOnProject):
    def define(self) -> None:
        """Gets the tools, by a first release."""
        self.run(os.environ["ENGINE"], "init")
        self.run(*self.command())

    def command(self) -> list[str]:
        return [*super().command(), "release"]
