"""Source archives from the Python index, pinned by hash."""

import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from ..peers.base import DOWNLOADS


@dataclass(frozen=True)
class Sdist:
    file: str
    sha256: str

    def download(self) -> Path:
        """Gives the unpacked files, which engine fetches once with the user's pip settings."""
        kept = DOWNLOADS / f"sdist-{self.sha256[:16]}"
        if not kept.exists():
            DOWNLOADS.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=DOWNLOADS) as scratch:
                call = f'fetch_pypi("sdist", "{self.file}", "{self.sha256}", unpack = True, strip = 1)'
                Path(scratch, "engine.star").write_text(f"default = {call}\n")
                subprocess.run(
                    [os.environ["ENGINE"], "realize", "--no-link", "--out=sdist"],
                    cwd=scratch,
                    env={**os.environ, "ENGINE_STORE": str(Path(scratch, "store"))},
                    check=True,
                    capture_output=True,
                    text=True,
                )
                Path(scratch, "sdist").rename(kept)
        return kept
