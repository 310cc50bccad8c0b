"""What it costs to send steps to a cluster. They only sleep, so that the cores here do not limit them."""

import json
import secrets
import socket
import subprocess
import time
from pathlib import Path

from ..peers.base import DOWNLOADS, Peer
from ..peers.engine import Engine
from .base import Scenario, Workload, WrongResult

BUILDBOX = DOWNLOADS.parent / "buildbox/buildstream/subprojects/buildbox"


class OnCluster(Engine):
    """buildbox-casd runs the steps, and lets engine keep a store."""

    slots = 64

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.address = free.getsockname()
        for name in ("casd", "kept"):
            (folder / name).mkdir()
        flags = [
            f"--bind=127.0.0.1:{self.address[1]}",
            f"--buildbox-run={BUILDBOX / 'buildbox-run'}",
            f"--runner-arg=--bind-mount={folder / 'kept'}:/var/cache/engine",
            f"--jobs={self.slots}",
            "--reserved=1M",
        ]
        command = [str(BUILDBOX / "buildbox-casd"), *flags, str(folder / "casd")]
        self.casd = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while self.casd.poll() is None and socket.socket().connect_ex(self.address):
            time.sleep(0.05)

    def command(self) -> list[str]:
        executor = [f"--executor=grpc://127.0.0.1:{self.address[1]}", "--platform=unixUID=1000"]
        return [*super().command(), *executor, "--remote-steps", f"--executor-jobs={self.slots}"]

    def stop(self) -> None:
        self.casd.kill()
        self.casd.wait()


class OneSlot(OnCluster):
    name, slots = "one-slot", 1


class AtHome(Engine):
    name = "local"


class Sleepers(Workload[Engine]):
    """The stage has a C compiler among its tools, so that a worker has a toolchain to lay out."""

    def __init__(self, rounds: int, seconds: int, is_parallel: bool) -> None:
        self.rounds, self.seconds, self.is_parallel = rounds, seconds, is_parallel
        self.words: dict[str, str] = {}

    def count(self, peer: Engine) -> int:
        return self.rounds * (peer.slots if self.is_parallel and isinstance(peer, OnCluster) else 1)

    def prepare(self, peer: Engine) -> None:
        script = f"seq $COUNT | xargs -P {'$JOBS' if self.is_parallel else 1} -n 1 bash compile"
        arguments = 'src = source("src"), tools = host_tools("cc", "xargs"), steps = ["compile"]'
        count = '{"COUNT": option("count", "1", env = "COUNT")}'
        peer.write("engine.star", f'default = derivation("k", "{script}", {arguments}, env = {count})\n')
        # A first step takes the toolchain to the worker.
        peer.write("src/compile", "sleep 0.5; touch $out/$1\n")
        peer.run(*peer.command())
        peer.variables["COUNT"] = str(self.count(peer))

    def edit(self, peer: Peer) -> None:
        word = self.words[peer.name] = secrets.token_hex(8)
        peer.write("src/compile", f"sleep {self.seconds}; echo {word} > $out/$1\n")

    def check(self, peer: Engine, printed: str) -> None:
        report = json.loads(printed)
        texts = [it.read_text().strip() for it in Path(report["outputs"]["k"]).iterdir()]
        if texts != [self.words[peer.name]] * self.count(peer):
            raise WrongResult("a step's output is wrong")
        if (count := report["stages"][0]["steps"].get("remote", len(texts))) != len(texts):
            raise WrongResult(f"only {count} steps ran on the executor")


class RemoteStep(Sleepers):
    name = "remote-step"
    peers = (OnCluster, AtHome)
    is_interleaved = True

    def __init__(self) -> None:
        super().__init__(10, 1, is_parallel=False)
        label = "10 remote steps of 1 s, one after another"
        self.scenarios = [Scenario(label, 3, self.edit, at_most_times={"local": 1.2}, warms_up=False)]


class Slots(Sleepers):
    """64 slots get 64 times as many steps as one. To be 40 times as fast is to take 1.6 times as long."""

    name = "slots"
    peers = (OnCluster, OneSlot)

    def __init__(self) -> None:
        super().__init__(4, 20, is_parallel=True)
        label = "4 remote steps of 20 s for each slot"
        self.scenarios = [Scenario(label, 1, self.edit, at_most_times={"one-slot": 64 / 40}, warms_up=False)]
