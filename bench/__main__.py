"""Runs the chosen workloads on the chosen peers. The table goes to stdout, and progress to stderr."""

import argparse
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

from .measure import measure
from .peers import JOBS, PEERS, Engine, Peer, Unavailable, remove
from .table import Row, table
from .workloads import Workload, WrongResult, workloads


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def mount(folder: Path) -> tuple[str, list[str]]:
    """The file system's type and options."""
    command = ["findmnt", "--noheadings", "--output=FSTYPE,OPTIONS", f"--target={folder}"]
    kind, options = subprocess.check_output(command, text=True).splitlines()[-1].split()
    return kind, options.split(",")


def default_folder() -> Path:
    # On a disk that is told of each deletion, Nix spends minutes removing its copy of a large source.
    usual = Path(tempfile.gettempdir())
    return Path("/dev/shm") if "discard" in mount(usual)[1] else usual


def run(workload: Workload, peers: list[type[Peer]], folder: Path) -> list[Row]:
    rows = {scenario.label: Row(scenario) for scenario in workload.scenarios}
    for kind in (kind for kind in peers if kind.name in workload.peers):
        peer = kind(folder / kind.name)
        try:
            for scenario, figures in measure(workload, peer):
                rows[scenario.label].figures[peer.name] = figures
                say(f"{scenario.label}: {peer.name} {figures.seconds:.4f} s")
        except (subprocess.CalledProcessError, WrongResult, OSError) as error:
            say(f"{workload.name}: {peer.name} failed: {error}\n{getattr(error, 'stderr', '')[-2000:]}")
            for row in rows.values():
                row.failed.add(peer.name)
        finally:
            peer.stop()
            remove(folder / kind.name)
    return list(rows.values())


def main() -> int:
    workload_names = [workload.name for workload in workloads(1, 1)]
    peer_names = [peer.name for peer in PEERS]
    parser = argparse.ArgumentParser(
        prog="bench/run",
        description="Times engine ($ENGINE, else a release build) beside its peers. "
        "Fails if a build fails or gives a wrong result; a missed target is only reported.",
    )
    parser.add_argument(
        "--only",
        metavar="NAME,…",
        action="extend",
        type=lambda text: text.split(","),
        default=[],
        help=f"workloads ({', '.join(workload_names)}) and peers ({', '.join(peer_names)})",
    )
    parser.add_argument("--stages", type=count, default=300, help="the size of `many` (default: 300)")
    parser.add_argument("--files", type=count, default=50_000, help="the size of `tree` (default: 50000)")
    parser.add_argument("--folder", type=Path, help="where to build (default: a temporary folder)")
    arguments = parser.parse_args()
    only = set(arguments.only)
    if unknown := only - {*workload_names, *peer_names}:
        parser.error(
            f"--only takes {', '.join(workload_names + peer_names)}, not {', '.join(sorted(unknown))}"
        )

    def chosen(name: str, among: list[str]) -> bool:
        return name in only or only.isdisjoint(among)

    peers, versions, notes = [], [], []
    for peer in (peer for peer in PEERS if peer is Engine or chosen(peer.name, peer_names)):
        try:
            versions.append(peer.install())
            peers.append(peer)
        except Unavailable as cause:
            if peer is Engine:
                parser.error(f"$ENGINE names no program: {os.environ['ENGINE']}")
            notes.append(f"{peer.name} is left out: {cause}.")

    parent = (arguments.folder or default_folder()).resolve()
    parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="engine-bench-", dir=parent))
    load = os.getloadavg()[0]
    try:
        work = [it for it in workloads(arguments.stages, arguments.files) if chosen(it.name, workload_names)]
        rows = [row for workload in work for row in run(workload, peers, folder)]
    finally:
        remove(folder)

    print(table(rows, [peer.name for peer in peers]))
    print("\nMedian wall time and peak memory. In brackets: how many times as fast as that peer engine is.")
    machine = f"{JOBS} cores of {platform.machine()}, {mount(parent)[0]}, load {load:.1f} at the start"
    print(f"{', '.join(dict.fromkeys(versions))}; {machine}.", *notes, sep="\n")
    return int(any(row.failed for row in rows))


if __name__ == "__main__":
    sys.exit(main())
