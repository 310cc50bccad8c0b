"""Imports each native module of an installed Chainer 1.5.1, and calls one. It runs on Python 3.6."""

import importlib
from pathlib import Path

import chainer  # type: ignore[import-not-found]
import cupy  # type: ignore[import-not-found]

site = Path(cupy.__file__).parent.parent
files = sorted(path.relative_to(site) for path in (site / "cupy").rglob("*.so"))
for file in files:
    module = importlib.import_module(str(file).split(".")[0].replace("/", "."))
    assert module.__file__ == str(site / file)
    print("imported", module.__name__)
assert len(files) == 11, f"there are {len(files)} native modules, not 11"

flags = cupy.core.flags.Flags(True, False, True)
assert flags["C_CONTIGUOUS"] and not flags["F_CONTIGUOUS"]
print("chainer", chainer.__version__, "has", len(files), "native modules")
