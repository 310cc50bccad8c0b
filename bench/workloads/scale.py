"""Whether cost grows no faster than the work: one huge file, and ten times as much of everything."""

import json
import os
import random
from pathlib import Path

from ..peers.base import Peer
from ..peers.engine import Engine, EngineOnGraph
from ..peers.plain import HashAndCopy
from .base import Scenario, Workload, WrongResult
from .graphs import Many


def expect(printed: str, answer: object) -> None:
    (folder,) = json.loads(printed)["outputs"].values()
    if (found := Path(folder, "file").read_text().strip()) != str(answer):
        raise WrongResult(f"the stage wrote {found!r} and not {answer}")


def first_build(count: int, things: str, is_tenth: bool) -> Scenario:
    """A row, which is judged by the row for a tenth of the work unless it is that one."""
    targets = {} if is_tenth else {f"{count // 10:,} {things}, from nothing": 12.0}
    return Scenario(
        f"{count:,} {things}, from nothing",
        3 if is_tenth else 1,
        lambda peer: peer.forget(),
        under_times_row=targets,
        within_megabytes=None if is_tenth else 300,
        warms_up=False,
    )


class Huge(Workload[Peer]):
    """A stage that takes one file of random bytes as its input."""

    name = "huge"
    peers = (Engine, HashAndCopy)

    def __init__(self, megabytes: int) -> None:
        self.megabytes = megabytes
        label, target = f"a {megabytes / 1000:g} GB file, imported", {"b3sum+cp": 1.2}
        self.scenarios = [
            Scenario(label, 3, self.start_over, at_most_times=target, within_megabytes=100, warms_up=False)
        ]

    def prepare(self, peer: Peer) -> None:
        path, block = peer.project / "huge", random.Random(0).randbytes(1_000_000)
        with path.open("wb") as file:
            file.writelines(block for _ in range(self.megabytes))
        peer.variables["FILE"] = str(path)
        stage = 'inputs = {"IN": source("huge")}, script = "stat -c %s $IN > $out/file"'
        peer.write("engine.star", f'default = derivation("size", {stage})\n')

    def start_over(self, peer: Peer) -> None:
        peer.forget()
        os.sync()

    def check(self, peer: Peer, printed: str) -> None:
        if isinstance(peer, Engine):
            expect(printed, self.megabytes * 1_000_000)
        elif (peer.state / "copy").stat().st_size != self.megabytes * 1_000_000:
            raise WrongResult("the copy is short")


class Files(Workload[Peer]):
    """A stage that counts a source of small files, all different."""

    name = "scale"
    peers = (Engine,)

    def __init__(self, count: int, is_tenth: bool) -> None:
        self.count, self.scenarios = count, [first_build(count, "files", is_tenth)]

    def prepare(self, peer: Peer) -> None:
        for start in range(0, self.count, 100):
            folder = peer.project / f"src/{start // 10_000}/{start}"
            folder.mkdir(parents=True)
            for n in range(start, min(start + 100, self.count)):
                (folder / f"{n}.c").write_text(f"int n = {n};\n")
        stage = 'inputs = {"IN": source("src")}, script = "find $IN -type f | wc -l > $out/file"'
        peer.write("engine.star", f'default = derivation("count", {stage})\n')

    def check(self, peer: Peer, printed: str) -> None:
        expect(printed, self.count)


class Stages(Many):
    name = "scale"
    peers = (EngineOnGraph,)

    def __init__(self, count: int, is_tenth: bool) -> None:
        super().__init__(count)
        self.scenarios = [first_build(count, "stages", is_tenth)]


class Steps(Workload[Peer]):
    """One stage whose make runs the assembler on each of many files."""

    name = "scale"
    peers = (Engine,)

    def __init__(self, count: int, is_tenth: bool) -> None:
        self.count, self.scenarios = count, [first_build(count, "steps", is_tenth)]

    def prepare(self, peer: Peer) -> None:
        for n in range(self.count):
            peer.write(f"src/{n}.s", f".long {n}\n")
        peer.write("src/Makefile", "all: $(patsubst %.s,%.o,$(wildcard *.s))\n")
        script = "make -s -j$JOBS; ls | grep -c [.]o$ > $out/file"
        stage = f'src = source("src"), tools = host_tools("as", "make"), script = "{script}"'
        peer.write("engine.star", f'default = derivation("objects", {stage})\n')

    def check(self, peer: Peer, printed: str) -> None:
        expect(printed, self.count)
        if (steps := json.loads(printed)["stages"][0]["steps"])["run"] != self.count:
            raise WrongResult(f"the steps were {steps}")


class Outputs(Workload[Peer]):
    """One step that writes many files."""

    name = "growth"
    peers = (Engine,)

    def __init__(self, count: int, is_tenth: bool) -> None:
        self.count, self.scenarios = count, [first_build(count, "outputs of a step", is_tenth)]

    def prepare(self, peer: Peer) -> None:
        peer.write("src/gen.sh", f"mkdir made; for n in $(seq {self.count}); do echo $n > made/$n; done\n")
        script = "bash gen.sh; ls made | wc -l > $out/file"
        stage = f'src = source("src"), steps = ["gen.sh"], script = "{script}"'
        peer.write("engine.star", f'default = derivation("made", {stage})\n')

    def check(self, peer: Peer, printed: str) -> None:
        expect(printed, self.count)
        if (steps := json.loads(printed)["stages"][0]["steps"])["run"] != 1:
            raise WrongResult(f"the steps were {steps}")


class Sources(Workload[Peer]):
    """Many sources, each of which takes its own folder of 100 files from one git repository."""

    name = "growth"
    peers = (Engine,)

    def __init__(self, count: int, is_tenth: bool) -> None:
        targets = {} if is_tenth else {f"{count // 10} sources, no-op": 12.0}
        self.count, self.scenarios = count, [Scenario(f"{count} sources, no-op", 5, under_times_row=targets)]

    def prepare(self, peer: Peer) -> None:
        for n in range(self.count * 100):
            peer.write(f"src/{n // 100}/{n}", "")
        sources = f'{{"IN%d" % n: source("src", include = "%d/*" % n) for n in range({self.count})}}'
        stage = f'inputs = {sources}, script = "find /inputs -type f ! -name .\\\\* | wc -l > $out/file"'
        peer.write("engine.star", f'default = derivation("count", {stage})\n')
        peer.run("git", "init", "-q")
        peer.run("git", "add", "src")

    def check(self, peer: Peer, printed: str) -> None:
        expect(printed, self.count * 100)
