"""The compiled ops as MindSpore operators. The generated bindings ask this module for each by name."""

from pathlib import Path
from typing import Any

import mindspore  # type: ignore[import-not-found]
from packaging.version import Version

if Version(mindspore.__version__) < Version("2.10"):
    raise ImportError(f"ascend_ops needs MindSpore 2.10 or later, not {mindspore.__version__}")

_HERE = Path(__file__).parent


def _like_first(first: Any, *_others: Any) -> Any:
    return first


def _operator(library: Path, name: str) -> Any:
    return mindspore.ops.Custom(f"{library}:{name}", _like_first, _like_first, "aot")


def vendor_op(name: str, chip: str) -> Any:
    """One of the vendor's ops, as it was built for `chip`."""
    return _operator(_HERE / "vendors" / "customize" / chip / "libcust_opapi.so", name)


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return _operator(_HERE / "lib" / "libkernels.so", name)
