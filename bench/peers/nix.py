"""Nix, with and without a flake."""

import json
import os
import platform
import re
import subprocess
from pathlib import Path

from ..graph import Graph
from .base import JOBS, GraphPeer, program, version


class Nix(GraphPeer):
    """With its sandbox, a store of its own and no daemon. BusyBox stands where nixpkgs would."""

    name = "nix"

    @classmethod
    def install(cls) -> str:
        program("busybox")
        return f"Nix {version(program('nix-build'))}"

    def define(self, graph: Graph) -> None:
        self.configure()
        lines = [
            "let stage = name: script: derivation {",
            f'  inherit name; system = "{platform.machine()}-linux"; PATH = "/bin";',
            '  builder = "/bin/sh"; args = [ "-ec" script ];',
            "};",
        ]
        for stage in graph.stages:
            given = f"./{stage.source}" if stage.source else stage.after
            script = stage.command.format(input=f"${{{given}}}", output="$out")
            lines.append(f'{stage.name} = stage "{stage.name}" {json.dumps(script)};')
        # A flake's package is one derivation, so several goals are listed by one more.
        listing = " ".join(f"${{{goal}}}" for goal in graph.goals)
        root = graph.goals[0] if len(graph.goals) == 1 else f'stage "all" "echo {listing} > $out"'
        self.write("default.nix", "\n".join([*lines, f"in {root}\n"]))

    def configure(self) -> None:
        busybox = os.path.realpath(program("busybox"))
        libraries = re.findall(
            r"/\S+", subprocess.run(["ldd", busybox], capture_output=True, text=True).stdout
        )
        mounts = [f"/bin/{name}={busybox}" for name in ("sh", "cat", "find", "md5sum", "sort", "xargs")]
        mounts += [f"{library}={os.path.realpath(library)}" for library in libraries]
        settings = {
            "store": self.state / "root",
            "sandbox": "true",
            "sandbox-fallback": "false",
            "sandbox-paths": " ".join(mounts),
            "max-jobs": JOBS,
            "build-users-group": "",
            "builders": "",
            "substituters": "",
            "flake-registry": "",
            "use-registries": "false",
            "experimental-features": "nix-command flakes",
        }
        self.write("../nix/nix.conf", "".join(f"{key} = {value}\n" for key, value in settings.items()))
        self.variables["NIX_CONF_DIR"] = str(self.project.parent / "nix")
        self.variables["XDG_CACHE_HOME"] = str(self.state / "cache")

    def command(self) -> list[str]:
        return [program("nix-build"), "--no-out-link"]

    def outputs(self, goals: list[str], printed: str) -> list[Path]:
        def on_disk(path: str) -> Path:
            return self.state / "root" / path.strip().lstrip("/")

        paths = [printed] if len(goals) == 1 else on_disk(printed).read_text().split()
        return [on_disk(path) for path in paths]


class NixFlake(Nix):
    """Nix at its best: every edit is committed first, so its evaluation cache can answer."""

    name = "nix-flake"

    def define(self, graph: Graph) -> None:
        super().define(graph)
        package = f"packages.{platform.machine()}-linux.default"
        self.write("flake.nix", f"{{ outputs = _: {{ {package} = import ./default.nix; }}; }}\n")
        self.run("git", "init")
        for setting in (
            "user.name bench",
            "user.email bench@example.org",
            "gc.auto 0",
            "maintenance.auto false",
        ):
            self.run("git", "config", *setting.split())
        self.note_edit()

    def note_edit(self) -> None:
        self.run("git", "add", "--all")
        self.run("git", "commit", "--quiet", "--message=edit")

    def command(self) -> list[str]:
        return [program("nix"), "build", "--offline", "--no-link", "--print-out-paths"]
