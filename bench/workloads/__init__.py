"""The work that is timed, its right answers, and the targets that engine must meet.

To add some, subclass `Workload` and list it in `workloads`.
"""

from typing import Any

from .base import Workload
from .graphs import Chain, Many, Tree
from .libraries import C_ARES, C_BLOSC, LibraryWorkload


def workloads(stages: int, files: int) -> list[Workload[Any]]:
    return [Chain(), Many(stages), Tree(files), LibraryWorkload(C_ARES), LibraryWorkload(C_BLOSC)]
