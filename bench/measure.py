"""Times one peer on one workload, and checks the result of every run."""

import re
import statistics
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .peers import Peer, program
from .workloads import Scenario, Workload


@dataclass(frozen=True)
class Figures:
    seconds: float
    """The median wall time."""
    megabytes: float
    """The peak resident memory of the largest process, plus that of the peer's server."""


def measure(workload: Workload, peer: Peer) -> Iterator[tuple[Scenario, Figures]]:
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

    workload.prepare(peer)
    build()
    for scenario in workload.scenarios:
        # A child of this process would start with its peak memory, so GNU time measures that, in
        # a round of its own that is also the warm-up.
        scenario.before(peer)
        report = peer.project.parent / "memory"
        build(program("time"), "--format=%M", f"--output={report}")
        kibibytes = int(report.read_text()) + server_kibibytes(peer)
        times = []
        for _ in range(scenario.rounds):
            scenario.before(peer)
            times.append(build())
        yield scenario, Figures(statistics.median(times), kibibytes * 1024 / 1e6)


def server_kibibytes(peer: Peer) -> int:
    server = peer.server()
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{server}/status").read_text())[0]) if server else 0
