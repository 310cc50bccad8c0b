"""What every timed tool has in common."""

import os
import shutil
import subprocess
from abc import ABC, abstractmethod
from pathlib import Path

from ..graph import Graph

JOBS = len(os.sched_getaffinity(0))
DOWNLOADS = Path(__file__).resolve().parents[2] / "target/bench"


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
    def command(self) -> list[str]:
        """The build, which is all that is timed."""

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

    def run(self, *command: str) -> str:
        return subprocess.run(
            command, cwd=self.project, env=self.variables, check=True, capture_output=True, text=True
        ).stdout


class GraphPeer(Peer):
    @abstractmethod
    def define(self, graph: Graph) -> None:
        """Writes the tool's build files."""

    @abstractmethod
    def outputs(self, goals: list[str], printed: str) -> list[Path]:
        """Each goal's file, given what the build printed."""


class CMakePeer(Peer):
    """Builds and installs the CMake project in its project's `src`."""

    @abstractmethod
    def define(self, defines: dict[str, str]) -> None:
        """Takes the project's cache variables."""

    @abstractmethod
    def prefix(self, printed: str) -> Path:
        """Where it was installed, given what the build printed."""


class CachePeer(Peer):
    """Shares one stage's output through a signed cache."""

    is_pushing = False

    def command(self) -> list[str]:
        return self.push() if self.is_pushing else self.fetch()

    @abstractmethod
    def define(self, script: str, url: str) -> None:
        """Makes a key, and a stage in which `$IN` is the project's `src` and `$out` an empty folder."""

    @abstractmethod
    def build(self) -> None:
        """Builds the stage without the cache."""

    @abstractmethod
    def push(self) -> list[str]:
        """The command that signs and uploads what was built."""

    @abstractmethod
    def fetch(self) -> list[str]:
        """The command that takes the output from the cache."""

    @abstractmethod
    def fetched(self, printed: str) -> Path | None:
        """The output, given what `fetch` printed; none unless it came from the cache."""


class WheelPeer(Peer):
    """Makes the wheel of the Python project in its project's folder, with the user's Python and index."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        ours = {name: text for name, text in self.variables.items() if name not in ("PATH", "HOME")}
        self.variables = {**os.environ, **ours}

    @abstractmethod
    def define(self) -> None:
        """Does what a user does once."""

    @abstractmethod
    def wheels(self, printed: str) -> Path:
        """The folder with the wheel, given what the build printed."""


def version(*command: str | Path) -> str:
    return subprocess.run([*command, "--version"], check=True, capture_output=True, text=True).stdout.split()[
        -1
    ]
