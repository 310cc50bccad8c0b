#!/usr/bin/env python3
"""Makes an OCI folder with the tag `1` out of layers: pack.py FOLDER amd64|arm64 [NAME=value…] LAYER…

A layer is a tar file or a root's folder.
"""

import hashlib
import json
import sys
import tarfile
from pathlib import Path


def keep(folder: Path, file: Path, kind: str) -> dict[str, object]:
    with file.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256").hexdigest()
    size = file.stat().st_size
    file.rename(folder / "blobs/sha256" / digest)
    return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": f"sha256:{digest}", "size": size}


def main(folder: Path, arch: str, words: list[str]) -> None:
    (folder / "blobs/sha256").mkdir(parents=True, exist_ok=True)
    new, layers = folder / "new", []
    for layer in (Path(it) for it in words if "=" not in it):
        if layer.is_dir():
            with tarfile.open(new, "w") as tar:
                tar.add(layer, ".")
        else:
            new.write_bytes(layer.read_bytes())
        layers.append(keep(folder, new, "layer.v1.tar"))
    rootfs = {"type": "layers", "diff_ids": [it["digest"] for it in layers]}
    settings = {"Env": [it for it in words if "=" in it]}
    new.write_text(json.dumps({"architecture": arch, "os": "linux", "config": settings, "rootfs": rootfs}))
    manifest = {"schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json"}
    new.write_text(json.dumps(manifest | {"config": keep(folder, new, "config.v1+json"), "layers": layers}))
    tagged = keep(folder, new, "manifest.v1+json") | {
        "annotations": {"org.opencontainers.image.ref.name": "1"}
    }
    (folder / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [tagged]}))
    (folder / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')


main(Path(sys.argv[1]), sys.argv[2], sys.argv[3:])
