"""Packs a few files as a wheel, to the same bytes every time."""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import zipfile
from pathlib import Path


def write(path: Path, files: list[tuple[str, bytes, bool]]) -> None:
    """Each file is a name, its bytes, and whether it is a program. RECORD is added."""
    tops = (name.split("/")[0] for name, _, _ in files)
    record_name = next(top for top in tops if top.endswith(".dist-info")) + "/RECORD"
    record = io.StringIO()
    rows = csv.writer(record, lineterminator="\n")
    for name, content, _ in files:
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
        rows.writerow([name, f"sha256={digest}", len(content)])
    rows.writerow([record_name, "", ""])
    with zipfile.ZipFile(path, "w") as archive:
        for name, content, is_program in [*files, (record_name, record.getvalue().encode(), False)]:
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (0o100755 if is_program else 0o100644) << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
