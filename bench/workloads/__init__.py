"""The work that is timed, its right answers, and the targets that engine must meet.

To add some, subclass `Workload` and list it in `workloads`.
"""

from typing import Any

from .base import Workload
from .cluster import RemoteStep, Slots
from .graphs import Chain, Many, Tree
from .kernels import Kernels
from .libraries import C_ARES, C_BLOSC, LibraryWorkload, SmallFiles
from .machines import Arm, Image
from .projects import NH3, RPDS, Cmarkgfm, Jq, Release, Rust
from .scale import Files, Huge, Outputs, Sources, Stages, Steps
from .sharing import Cache
from .toolchains import Cuda, Sdk


def workloads(stages: int, files: int, cached: int) -> list[Workload[Any]]:
    # `cuda` is judged by `chain`, and follows it so that the machine's speed has no time to drift.
    libraries = [LibraryWorkload(C_ARES), LibraryWorkload(C_BLOSC), SmallFiles()]
    scale: list[Workload[Any]] = [Huge(max(files // 10, 1))]
    tenths = ((Files, files), (Stages, stages), (Steps, max(files // 100, 1)), (Outputs, 6000), (Sources, 20))
    for kind, tenth in tenths:
        scale += [kind(tenth, is_tenth=True), kind(10 * tenth, is_tenth=False)]
    graphs: list[Workload[Any]] = [Chain(), Cuda(), Many(stages), Tree(files)]
    projects = [Cmarkgfm(), Jq(), Release(), Arm(), Rust("rpds", RPDS), Rust("nh3", NH3)]
    large: list[Workload[Any]] = [Kernels(), RemoteStep(), Slots()]
    return [*graphs, Sdk(files), Image(), *libraries, *projects, *large, Cache(cached), *scale]
