"""Nix, with and without a flake, and with a binary cache."""

import json
import os
import platform
import re
import subprocess
from pathlib import Path

from ..graph import Graph
from .base import JOBS, CachePeer, GraphPeer, Peer, program, version

STAGE = f"""let stage = name: script: derivation {{
  inherit name; system = "{platform.machine()}-linux"; PATH = "/bin";
  builder = "/bin/sh"; args = [ "-ec" script ];
}};"""


class NixBase(Peer):
    """With its sandbox, a store of its own and no daemon. BusyBox stands where nixpkgs would."""

    name = "nix"

    @classmethod
    def install(cls) -> str:
        program("busybox")
        return f"Nix {version(program('nix-build'))}"

    def configure(self) -> None:
        busybox = os.path.realpath(program("busybox"))
        libraries = re.findall(
            r"/\S+", subprocess.run(["ldd", busybox], capture_output=True, text=True).stdout
        )
        tools = ("sh", "cat", "find", "md5sum", "mkdir", "sort", "xargs")
        mounts = [f"/bin/{name}={busybox}" for name in tools]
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

    def on_disk(self, path: str) -> Path:
        return self.state / "root" / path.strip().lstrip("/")


class Nix(NixBase, GraphPeer):
    def define(self, graph: Graph) -> None:
        self.configure()
        lines = [STAGE]
        for stage in graph.stages:
            given = f"./{stage.source}" if stage.source else stage.after
            script = stage.command.format(input=f"${{{given}}}", output="$out")
            lines.append(f'{stage.name} = stage "{stage.name}" {json.dumps(script)};')
        # A flake's package is one derivation, so several goals are listed by one more.
        listing = " ".join(f"${{{goal}}}" for goal in graph.goals)
        root = graph.goals[0] if len(graph.goals) == 1 else f'stage "all" "echo {listing} > $out"'
        self.write("default.nix", "\n".join([*lines, f"in {root}\n"]))

    def outputs(self, goals: list[str], printed: str) -> list[Path]:
        paths = [printed] if len(goals) == 1 else self.on_disk(printed).read_text().split()
        return [self.on_disk(path) for path in paths]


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
        return [program("nix"), "build", "--offline", "--no-link", "--json"]

    def outputs(self, goals: list[str], printed: str) -> list[Path]:
        return super().outputs(goals, json.loads(printed)[0]["outputs"]["out"])


class NixOnCache(CachePeer, NixBase):
    """With zstd, which unpacks much faster than its default, xz."""

    def define(self, script: str, url: str) -> None:
        self.configure()
        script = f"IN=${{./src}}; mkdir $out; {script}"
        self.write("default.nix", f'{STAGE}\nin stage "data" {json.dumps(script)}\n')
        self.url, self.key, public = url, self.project.parent / "key", self.project.parent / "public"
        self.run(program("nix-store"), "--generate-binary-cache-key", "bench", str(self.key), str(public))
        self.public = public.read_text().strip()

    def build(self) -> None:
        self.built = self.run(*NixBase.command(self)).strip()

    def push(self) -> list[str]:
        cache = f"{self.url}?compression=zstd&secret-key={self.key}"
        return [program("nix"), "copy", "--to", cache, self.built]

    def fetch(self) -> list[str]:
        # With no jobs, a miss fails rather than builds.
        cache = ["--option", "substituters", self.url, "--option", "trusted-public-keys", self.public]
        return [*NixBase.command(self), "--max-jobs", "0", *cache]

    def fetched(self, printed: str) -> Path | None:
        return self.on_disk(printed)
