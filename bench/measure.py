"""Times one peer on one workload, and checks the result of every run."""

import re
import statistics
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .peers.base import Peer, program
from .workloads.base import Scenario, Workload


@dataclass(frozen=True)
class Figures:
    seconds: float
    """The median wall time."""
    megabytes: float
    """The peak resident memory of the largest process, plus that of the peer's server."""
    sent: tuple[int, int] | None
    """The bytes of a push, and of the first push."""


def measure(workload: Workload[Any], peer: Peer) -> Iterator[tuple[Scenario, Figures] | None]:
    """Pauses after each round, so that another peer can have a turn. Gives each scenario's figures."""

    def build(*wrapper: str) -> float:
        command = [*wrapper, *peer.command()]
        # Files, so that this process does no reading while the clock runs.
        out, err = peer.project.parent / "stdout", peer.project.parent / "stderr"
        with out.open("w") as stdout, err.open("w") as stderr:
            start = time.perf_counter()
            status = subprocess.call(
                command,
                cwd=peer.project,
                env=peer.variables,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
            )
            seconds = time.perf_counter() - start
        if status:
            raise subprocess.CalledProcessError(status, command, stderr=err.read_text() or out.read_text())
        workload.check(peer, out.read_text())
        return seconds

    # A child of this process would start with its peak memory, so GNU time measures that.
    report = peer.project.parent / "memory"
    weigh = (program("time"), "--format=%M", f"--output={report}")
    workload.prepare(peer)
    if workload.scenarios[0].warms_up:
        build()
    for scenario in workload.scenarios:
        if scenario.warms_up:
            scenario.before(peer)
            build(*weigh)
        times: list[float] = []
        for _ in range(scenario.rounds):
            if not (times and peer.name in scenario.once_for):
                scenario.before(peer)
                times.append(build() if scenario.warms_up else build(*weigh))
            yield None
        kibibytes = int(report.read_text()) + server_kibibytes(peer)
        yield scenario, Figures(statistics.median(times), kibibytes * 1024 / 1e6, workload.sent(peer))


def server_kibibytes(peer: Peer) -> int:
    server = peer.server()
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{server}/status").read_text())[0]) if server else 0
