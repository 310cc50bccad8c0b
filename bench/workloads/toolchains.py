"""What a large toolchain adds to a run that has nothing to build."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from ..peers.base import DOWNLOADS, Peer
from ..peers.engine import Engine, EngineOffline
from ..peers.plain import Find
from .base import Scenario, Workload, WrongResult
from .graphs import Chain

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def reused_outputs(printed: str) -> list[Path]:
    report = json.loads(printed)
    if built := [stage["name"] for stage in report["stages"] if stage["status"] != "reused"]:
        raise WrongResult(f"a no-op built {', '.join(built)}")
    return [Path(folder) for folder in report["outputs"].values()]


class Sdk(Workload[Peer]):
    """One stage that counts the files of an SDK: sparse ones, all different, 20 to a folder."""

    name = "sdk"
    peers = (Engine, Find)
    is_interleaved = True

    def __init__(self, count: int) -> None:
        self.count, self.size = count, 100_000
        label = f"SDK of {count * self.size / 1e9:g} GB in {count:,} files, no-op"
        self.scenarios = [Scenario(label, 15, at_most_times={"find": 2})]

    def prepare(self, peer: Peer) -> None:
        sdk = peer.project.parents[1] / "vendor/sdk"
        peer.variables["SDK"] = str(sdk)
        if not sdk.exists():
            self.install(sdk)
        if isinstance(peer, Engine):
            stage = 'name = "count", script = "find $SDK -type f | wc -l > $out/file"'
            peer.write("engine.star", f'default = derivation({stage}, tools = [sdk("sdk", env = ["SDK"])])\n')
            peer.run(*peer.command())

    def install(self, sdk: Path) -> None:
        for n in range(self.count):
            path = sdk / f"part{n // 1000:03}/module{n // 20 % 50:02}/file{n % 20:02}.h"
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("w") as file:
                file.write(f"{n}\n")
                file.truncate(self.size)

    def check(self, peer: Peer, printed: str) -> None:
        if isinstance(peer, Engine):
            is_right = int((reused_outputs(printed)[0] / "file").read_text()) == self.count
        else:
            is_right = printed.count(str(self.size)) >= self.count
        if not is_right:
            raise WrongResult(f"it did not see all {self.count} files")


class Cuda(Workload[EngineOffline]):
    """`examples/cuda-kernels`, with its pinned packages in the store."""

    name = "cuda"
    peers = (EngineOffline,)

    def __init__(self) -> None:
        self.scenarios = [Scenario("pinned CUDA, no-op", 30, under_times_row={Chain.label: 3})]

    def prepare(self, peer: EngineOffline) -> None:
        links = shutil.ignore_patterns("result", "result-*")
        shutil.copytree(EXAMPLES / "cuda-kernels", peer.project, ignore=links, dirs_exist_ok=True)
        # It outlives the run, so that the packages are fetched once, with the user's settings.
        store = peer.variables["ENGINE_STORE"] = str(DOWNLOADS / "cuda-store")
        subprocess.run(
            [word for word in peer.command() if word != "--offline"],
            cwd=peer.project,
            env={**os.environ, "ENGINE_STORE": store},
            check=True,
            capture_output=True,
            text=True,
        )
        peer.run(*peer.command())

    def check(self, peer: EngineOffline, printed: str) -> None:
        outputs = reused_outputs(printed)
        if not outputs or not all(any(folder.iterdir()) for folder in outputs):
            raise WrongResult("an output is empty")
