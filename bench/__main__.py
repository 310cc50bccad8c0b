"""Runs the chosen workloads on the chosen peers. The table goes to stdout, and progress to stderr."""

import argparse
import dataclasses
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from .measure import measure
from .peers.base import JOBS, Peer, Unavailable, remove
from .table import Row, table
from .workloads import workloads
from .workloads.base import Workload, WrongResult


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


def run(workload: Workload[Any], names: list[str], folder: Path) -> list[Row]:
    rows = {scenario.label: Row(scenario) for scenario in workload.scenarios}
    kinds = [kind for kind in workload.peers if kind.name in names]
    for group in [kinds] if workload.is_interleaved else [[kind] for kind in kinds]:
        peers = [kind(folder / kind.name) for kind in group]
        try:
            take_turns(workload, peers, rows)
        finally:
            for peer in peers:
                peer.stop()
                remove(folder / peer.name)
    return list(rows.values())


def take_turns(workload: Workload[Any], peers: list[Peer], rows: dict[str, Row]) -> None:
    running = {peer.name: measure(workload, peer) for peer in peers}
    while running:
        for name, rounds in list(running.items()):
            try:
                if finished := next(rounds):
                    scenario, figures = finished
                    rows[scenario.label].figures[name] = figures
                    say(f"{scenario.label}: {name} {figures.seconds:.4f} s")
            except StopIteration:
                del running[name]
            except (subprocess.CalledProcessError, WrongResult, OSError) as error:
                say(f"{workload.name}: {name} failed: {error}\n{getattr(error, 'stderr', '')[-2000:]}")
                del running[name]
                for row in rows.values():
                    row.failed.add(name)


def peers_of(work: list[Workload[Any]]) -> dict[str, type[Peer]]:
    return {kind.name: kind for workload in work for kind in workload.peers}


def main() -> int:
    workload_names = list(dict.fromkeys(workload.name for workload in workloads(1, 1, 1)))
    peer_names = list(peers_of(workloads(1, 1, 1)))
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
    parser.add_argument(
        "--files", type=count, default=50_000, help="sizes `tree`, `sdk`, `huge` and `scale` (default: 50000)"
    )
    parser.add_argument("--cached", type=count, default=5000, help="the files of `cache` (default: 5000)")
    parser.add_argument("--rounds", type=count, metavar="N", help="time each row at most N times")
    parser.add_argument("--folder", type=Path, help="where to build (default: a temporary folder)")
    arguments = parser.parse_args()
    only = set(arguments.only)
    if unknown := only - {*workload_names, *peer_names}:
        parser.error(
            f"--only takes {', '.join(workload_names + peer_names)}, not {', '.join(sorted(unknown))}"
        )

    if "cuda" in only:
        only.add("chain")

    def chosen(name: str, among: list[str]) -> bool:
        return name in only or only.isdisjoint(among)

    sized = workloads(arguments.stages, arguments.files, arguments.cached)
    work = [it for it in sized if chosen(it.name, workload_names)]
    if most := arguments.rounds:
        for it in work:
            it.scenarios = [dataclasses.replace(row, rounds=min(row.rounds, most)) for row in it.scenarios]
    peers, versions, notes = [], [], []
    for peer in (it for it in peers_of(work).values() if it.name == "engine" or chosen(it.name, peer_names)):
        try:
            versions.append(peer.install())
            peers.append(peer.name)
        except Unavailable as cause:
            if peer.name == "engine":
                parser.error(f"$ENGINE names no program: {os.environ['ENGINE']}")
            notes.append(f"{peer.name} is left out: {cause}.")

    parent = (arguments.folder or default_folder()).resolve()
    parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="engine-bench-", dir=parent))
    load = os.getloadavg()[0]
    try:
        rows = [row for workload in work for row in run(workload, peers, folder)]
    finally:
        remove(folder)

    print(table(rows, peers))
    print("\nMedian wall time and peak memory. In brackets: how many times as fast as that peer engine is.")
    machine = f"{JOBS} cores of {platform.machine()}, {mount(parent)[0]}, load {load:.1f} at the start"
    print(f"{', '.join(dict.fromkeys(versions))}; {machine}.", *notes, sep="\n")
    return int(any(row.failed for row in rows))


if __name__ == "__main__":
    sys.exit(main())
