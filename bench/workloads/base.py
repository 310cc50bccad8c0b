"""What every workload has in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from ..peers.base import Peer

P = TypeVar("P", bound=Peer)


class WrongResult(Exception):
    pass


@dataclass(frozen=True)
class Scenario:
    """One row of the table."""

    label: str
    rounds: int
    before: Callable[[Peer], None] = lambda peer: None
    """Done before each round, and not timed."""
    faster_than: dict[str, float] = field(default_factory=dict)
    """Target: by the peer's name, how many times as fast engine must be."""
    at_most_times: dict[str, float] = field(default_factory=dict)
    """Target: by the peer's name, how many times as long engine may take."""
    beyond_script: float | None = None
    """Target: less the script's own time, how many times as fast as Nix and Bazel engine must be."""
    under_times_row: dict[str, float] = field(default_factory=dict)
    """Target: by another row's label, how many times its time in that row engine must stay under."""
    within_megabytes: int | None = None
    """Target: engine's peak memory."""
    sends_under: float | None = None
    """Target: the share of its first push's bytes that engine's push must stay under."""
    warms_up: bool = True
    """Without a warm-up, memory is measured in the timed rounds."""
    once_for: tuple[str, ...] = ()
    """The peers that get a single round."""


class Workload(ABC, Generic[P]):
    name: str
    scenarios: list[Scenario]
    peers: tuple[type[P], ...]
    """Those that can do this work."""
    is_interleaved = False
    """Whether the peers take turns round by round, so that a drift in the machine's speed hits all alike."""

    @abstractmethod
    def prepare(self, peer: P) -> None:
        """Fills the peer's empty project."""

    @abstractmethod
    def check(self, peer: P, printed: str) -> None:
        """Raises `WrongResult` unless the build that printed this gave the right answer."""

    def sent(self, peer: P) -> tuple[int, int] | None:
        """If the last scenario timed pushes: the bytes of the largest, and of the first push of all."""
        return None
