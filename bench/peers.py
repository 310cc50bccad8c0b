"""The tools that are timed: how each is given a graph, runs it offline, and shows its results."""

import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from abc import ABC, abstractmethod
from pathlib import Path

from .graph import Graph

JOBS = len(os.sched_getaffinity(0))


class Unavailable(Exception):
    """A peer cannot be installed here."""


def program(name: str) -> str:
    found = shutil.which(name)
    if found is None:
        raise Unavailable(f"`{name}` is not on PATH")
    return found


def remove(folder: Path) -> None:
    """Stores make their folders read-only."""
    if folder.exists():
        subprocess.run(["chmod", "-R", "u+rwX", folder], check=True)
        shutil.rmtree(folder)


class Peer(ABC):
    """One tool, with a project and a state folder of its own."""

    name: str

    def __init__(self, folder: Path) -> None:
        self.project = folder / "project"
        self.state = folder / "state"
        home = folder / "home"
        for made in (self.project, self.state, home):
            made.mkdir(parents=True)
        self.variables = {"PATH": "/usr/bin:/bin", "HOME": str(home), "TMPDIR": str(home), "USER": "bench"}

    @classmethod
    @abstractmethod
    def install(cls) -> str:
        """Gets the tool, or raises `Unavailable`. Gives its name and version."""

    @abstractmethod
    def define(self, graph: Graph) -> None:
        """Writes the tool's build files."""

    @abstractmethod
    def command(self) -> list[str]:
        """The build, which is all that is timed."""

    @abstractmethod
    def outputs(self, goals: list[str], printed: str) -> list[Path]:
        """Each goal's file, given what the build printed."""

    def forget(self) -> None:
        """Drops all that was built."""
        remove(self.state)
        self.state.mkdir()

    def note_edit(self) -> None:
        """Does what a user must after changing the project, short of building."""
        return

    def server(self) -> int | None:
        """The process that outlives the command, if there is one."""
        return None

    def stop(self) -> None:
        return

    def write(self, path: str | Path, text: str) -> None:
        file = self.project / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)

    def run(self, *command: str) -> None:
        subprocess.run(
            command, cwd=self.project, env=self.variables, check=True, capture_output=True, text=True
        )


def version(*command: str | Path) -> str:
    return subprocess.run([*command, "--version"], check=True, capture_output=True, text=True).stdout.split()[
        -1
    ]


class Engine(Peer):
    name = "engine"

    @classmethod
    def install(cls) -> str:
        return f"engine {version(program(os.environ['ENGINE']))}"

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
        self.variables["ENGINE_STORE"] = str(self.state)

    def command(self) -> list[str]:
        return [os.environ["ENGINE"], "realize", "--json", "--no-link", f"-j{JOBS}"]

    def outputs(self, goals: list[str], printed: str) -> list[Path]:
        folders = json.loads(printed)["outputs"]
        return [Path(folders[goal], "file") for goal in goals]


class Ninja(Peer):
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


class Nix(Peer):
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


class Bazel(Peer):
    """With its sandbox, and its server already running."""

    name = "bazel"
    prefix = Path(__file__).resolve().parent.parent / "target/bench/bazel"
    # The package's `bazel` is a wrapper that turns the server off.
    client = (str(prefix / "bin/bazel-real"), "--nohome_rc", "--nosystem_rc")

    @classmethod
    def install(cls) -> str:
        if not (cls.prefix / "installed").exists():
            create = [program("micromamba"), "create", "-qy", "-p", str(cls.prefix), "-c", "conda-forge"]
            print("installing Bazel", file=sys.stderr)
            if subprocess.run([*create, "bazel=9.0.0"], stdout=sys.stderr).returncode:
                raise Unavailable("micromamba could not install it")
            (cls.prefix / "installed").touch()
        return f"Bazel {version(cls.client[0])}"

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


PEERS: list[type[Peer]] = [Engine, Ninja, Nix, NixFlake, Bazel]
