"""`find`, which asks `stat` of each file: the least that noticing a change can cost."""

import subprocess

from .base import Peer, program


class Find(Peer):
    name = "find"

    @classmethod
    def install(cls) -> str:
        return f"find {subprocess.check_output([program('find'), '--version'], text=True).split()[3]}"

    def command(self) -> list[str]:
        return [program("find"), self.variables["SDK"], "-printf", "%s"]
