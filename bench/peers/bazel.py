"""Bazel, set up to need no network."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

from ..graph import Graph
from .base import DOWNLOADS, JOBS, GraphPeer, Unavailable, program

VERSION = "9.0.0"


class Bazel(GraphPeer):
    """With its sandbox, and its server already running."""

    name = "bazel"
    prefix = DOWNLOADS / "bazel"
    # The package's `bazel` is a wrapper that turns the server off.
    client = (str(prefix / "bin/bazel-real"), "--nohome_rc", "--nosystem_rc")

    @classmethod
    def install(cls) -> str:
        if not (cls.prefix / "installed").exists():
            create = [program("micromamba"), "create", "-qy", "-p", str(cls.prefix), "-c", "conda-forge"]
            print("installing Bazel", file=sys.stderr)
            if subprocess.run([*create, f"bazel={VERSION}"], stdout=sys.stderr).returncode:
                raise Unavailable("micromamba could not install it")
            (cls.prefix / "installed").touch()
        return f"Bazel {VERSION}"

    def define(self, graph: Graph) -> None:
        self.configure()
        lines = ['platform(name = "host")']
        for stage in graph.stages:
            given, sources = "$<", json.dumps([name for name in (stage.source, stage.after) if name])
            if stage.source and graph.is_folder(stage.source):
                given, sources = stage.source, f'glob(["{stage.source}/**"])'
            script = json.dumps(stage.command.replace("$", "$$").format(input=given, output="$@"))
            outs = f'["{stage.name}.out"]'
            lines.append(f'genrule(name = "{stage.name}", srcs = {sources}, outs = {outs}, cmd = {script})')
        self.write("BUILD", "\n".join(lines) + "\n")

    def configure(self) -> None:
        # Bazel's own `bazel_tools` depends on modules from the network; a genrule needs only this much of it.
        tools = self.state / "tools"
        self.write(tools / "MODULE.bazel", 'module(name = "bazel_tools")\n')
        self.write(tools / "tools/genrule/BUILD", 'exports_files(["genrule-setup.sh"])\n')
        self.write(tools / "tools/genrule/genrule-setup.sh", "set -euo pipefail\n")
        for empty in (tools / "BUILD", tools / "tools/BUILD", self.state / "registry/empty", "MODULE.bazel"):
            self.write(empty, "")
        (server,) = self.prefix.glob("share/bazel/install/*/A-server.jar")
        options = {
            "startup": [
                f"--install_base={server.parent}",
                f"--server_javabase={self.prefix}/lib/jvm",
                f"--output_user_root={self.state}/user",
                f"--output_base={self.state}/output",
                "--max_idle_secs=300",
            ],
            "common": [
                f"--registry={(self.state / 'registry').as_uri()}",
                f"--override_repository=bazel_tools={tools}",
                "--repository_disable_download",
                "--lockfile_mode=off",
                "--incompatible_autoload_externally=",
            ],
            "build": [
                "--host_platform=//:host",
                "--platforms=//:host",
                "--spawn_strategy=linux-sandbox",
                f"--symlink_prefix={self.state}/",
                f"--jobs={JOBS}",
                "--noshow_progress",
            ],
        }
        self.write(".bazelrc", "".join(f"{when} {shlex.join(flags)}\n" for when, flags in options.items()))

    def command(self) -> list[str]:
        return [*self.client, "build", "//:all"]

    def outputs(self, goals: list[str], printed: str) -> list[Path]:
        return [self.state / f"bin/{goal}.out" for goal in goals]

    def forget(self) -> None:
        self.run(*self.client, "clean")

    def server(self) -> int | None:
        file = self.state / "output/server/server.pid.txt"
        return int(file.read_text()) if file.exists() else None

    def stop(self) -> None:
        if self.server():
            self.run(*self.client, "shutdown")
