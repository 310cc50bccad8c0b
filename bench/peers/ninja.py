"""ninja, on a graph and on a CMake project, where it may have ccache's help."""

import shlex
import subprocess
import time
from pathlib import Path

from ..graph import Graph
from .base import JOBS, CMakePeer, GraphPeer, program, remove, version


class Ninja(GraphPeer):
    """The floor: it has no sandbox, and trusts file times."""

    name = "ninja"

    @classmethod
    def install(cls) -> str:
        return f"ninja {version(program('ninja'))}"

    def define(self, graph: Graph) -> None:
        lines = ["builddir = ../state", "rule run", "  command = $script"]
        for stage in graph.stages:
            output = f"../state/{stage.name}"
            given = f"../state/{stage.after}" if stage.after else stage.source or ""
            script = stage.command.format(input=given, output=output).replace("$", "$$")
            needs = " ".join(graph.files) if stage.source and graph.is_folder(stage.source) else given
            lines += [f"build {output}: run {needs}", f"  script = {script}"]
        self.write("build.ninja", "\n".join(lines) + "\n")

    def command(self) -> list[str]:
        return [program("ninja"), f"-j{JOBS}"]

    def outputs(self, goals: list[str], printed: str) -> list[Path]:
        return [self.state / goal for goal in goals]


class InPlace(CMakePeer):
    """One build folder, which is configured once and then kept."""

    name = "ninja"

    @classmethod
    def install(cls) -> str:
        return Ninja.install()

    def define(self, defines: dict[str, str]) -> None:
        # As engine's `cmake` sets them.
        self.defines = {
            "CMAKE_BUILD_TYPE": "Release",
            "CMAKE_INSTALL_PREFIX": str(self.state / "prefix"),
            "CMAKE_INSTALL_LIBDIR:PATH": "lib",
            **defines,
        }

    def command(self) -> list[str]:
        folder = self.state / "build"
        build = [program("ninja"), "-C", str(folder), f"-j{JOBS}"]
        if (folder / "CMakeCache.txt").exists():
            return [*build, "install"]
        flags = [f"-D{name}={value}" for name, value in self.defines.items()]
        configure = [program("cmake"), "-S", "src", "-B", str(folder), "-G", "Ninja", *flags]
        return ["sh", "-c", " && ".join(map(shlex.join, [configure, build, [*build, "install"]]))]

    def note_edit(self) -> None:
        # CMake does not install a file whose time is within a second of the installed one's.
        time.sleep(1)

    def prefix(self, printed: str) -> Path:
        return self.state / "prefix"


class Ccache(InPlace):
    """A fresh build folder each time, always at one path so that the cache can answer."""

    name = "ccache"

    @classmethod
    def install(cls) -> str:
        return f"ccache {subprocess.check_output([program('ccache'), '--version'], text=True).split()[2]}"

    def define(self, defines: dict[str, str]) -> None:
        super().define({**defines, "CMAKE_C_COMPILER_LAUNCHER": program("ccache")})
        self.variables["CCACHE_DIR"] = str(self.state / "ccache")

    def note_edit(self) -> None:
        remove(self.state / "build")
        remove(self.state / "prefix")
