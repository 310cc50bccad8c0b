"""Writes an editable wheel: the real one's metadata, scripts and data, and a finder for its modules."""

from __future__ import annotations

import json
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

from . import _archive


def write(wheel: Path, link: Path, destination: Path) -> None:
    manifest = link / ".engine-editable.json"
    if not manifest.is_file():
        raise SystemExit(f"error: {link} is in the way of the editable install's link\nhint: move it")
    module = "_engine_editable_" + re.sub(r"\W", "_", wheel.name.split("-")[0])
    names = json.loads(manifest.read_bytes())["names"]
    finder = Path(__file__).with_name("_finder.py").read_text("utf-8")
    finder += f"\n\ninstall({str(link)!a}, {names!a})\n"
    # Editors and type checkers read a plain path. Python decodes it by the locale, so the finder adds others.
    is_plain = str(link).isascii() and str(link).isprintable()
    lines = (f"{link}\n" if is_plain else "") + f"import {module}\n"
    files = [(f"{module}.py", finder.encode(), False), (f"{module}.pth", lines.encode(), False)]
    _archive.write(destination, files + list(_kept(wheel)))


def _kept(wheel: Path) -> Iterator[tuple[str, bytes, bool]]:
    """What works only where the installer puts it."""
    kept = r"[^/]+\.pth|[^/]+\.dist-info/(?!RECORD$).*[^/]|[^/]+\.data/(scripts|headers|data)/.*[^/]"
    with zipfile.ZipFile(wheel) as archive:
        for entry in archive.infolist():
            if re.fullmatch(kept, entry.filename):
                yield entry.filename, archive.read(entry), bool(entry.external_attr >> 16 & 0o111)
