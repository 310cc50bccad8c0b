"""What only a release needs: an sdist that is the same every time, and a variant's metadata."""

import gzip
import os
import re
import shutil
import tarfile
import zipfile

# An extension works only beside the version of these that it was built with.
FRAMEWORKS = ("torch", "torch-npu", "tensorflow", "jaxlib", "paddlepaddle", "paddlepaddle-gpu", "mindspore")


def plain(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    """With nothing of the machine, the user or the clock."""
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    entry.mtime = int(os.environ["SOURCE_DATE_EPOCH"])
    entry.mode = 0o755 if entry.isdir() or entry.mode & 0o100 else 0o644
    entry.pax_headers = {}
    return entry


def repack(sdist: str, out: str) -> None:
    """Writes `archive/NAME.tar.gz`, and its files into `unpacked`."""
    with tarfile.open(sdist) as archive:
        archive.extraction_filter = getattr(tarfile, "tar_filter", None)
        archive.extractall("/tmp/engine.sdist")
    (top,) = os.listdir("/tmp/engine.sdist")
    folder = os.path.join("/tmp/engine.sdist", top)
    os.mkdir(os.path.join(out, "archive"))
    with gzip.GzipFile(os.path.join(out, "archive", os.path.basename(sdist)), "wb", 6, mtime=0) as packed:
        archive = tarfile.TarFile(fileobj=packed, mode="w", format=tarfile.PAX_FORMAT)
        archive.add(folder, top, filter=plain)
        archive.close()
    shutil.move(folder, os.path.join(out, "unpacked"))


def with_label(version: str, label: str) -> str:
    public, _, local = version.partition("+")
    if ("." + local).endswith("." + label):
        return version
    return public + "+" + ".".join(filter(None, [local, label]))


def label_wheel(wheel: str, label: str, installed: "list[list[str]]") -> str:
    """Gives a wheel with this local version that depends on the installed frameworks. Repair mends RECORD."""
    folder, file = os.path.split(wheel)
    name, version, *tag = file.split("-")
    new = with_label(version, label)
    versions = {re.sub(r"[_.]+", "-", package).lower(): number for package, number in reversed(installed)}
    series = {it: ".".join(re.findall(r"\d+", versions[it])[:2]) for it in FRAMEWORKS if it in versions}
    pins = [f"\nRequires-Dist: {it}=={number}.*".encode() for it, number in series.items()]
    os.mkdir(os.path.join(folder, "labelled"))
    path = os.path.join(folder, "labelled", "-".join([name, new, *tag]))
    with zipfile.ZipFile(wheel) as source, zipfile.ZipFile(path, "w") as target:
        for entry in source.infolist():
            data = source.read(entry)
            if re.fullmatch(r"[^/]*\.dist-info/METADATA", entry.filename):
                lines = [f"Version: {new}".encode()] + [pin for pin in pins if pin + b"\n" not in data]
                data = re.sub(rb"(?m)^Version: [^\r\n]*", b"".join(lines), data, count=1)
            entry.filename = re.sub(r"^([^/-]*)-[^/]*(\.dist-info|\.data)/", rf"\1-{new}\2/", entry.filename)
            target.writestr(entry, data, zipfile.ZIP_STORED)
    return path
