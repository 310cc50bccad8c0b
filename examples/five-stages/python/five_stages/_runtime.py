"""What the generated functions share: checking arrays, and calling a kernel as ops/kernel.h describes."""

import ctypes
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

_LIBRARY = ctypes.CDLL(str(Path(__file__).parent / "lib" / "libkernels.so"))
_LARGEST_SIZE = 2**31 - 1


def array(
    name: str, value: ArrayLike, dtype: DTypeLike, shape: list[str], sizes: dict[str, int]
) -> NDArray[Any]:
    """The value as a contiguous array. Its sizes must agree with those in `sizes`, and are added to them."""
    result = np.asarray(value, dtype, order="C")
    if result.ndim != len(shape):
        raise ValueError(f"{name} must have {len(shape)} dimensions, not {result.ndim}")
    for size, length in zip(shape, result.shape):
        if sizes.setdefault(size, length) != length:
            raise ValueError(
                f"{name} has {size} = {length}, but an earlier argument has {size} = {sizes[size]}"
            )
    return result


def call(name: str, arrays: list[NDArray[Any]], sizes: list[int]) -> int:
    """Runs a kernel, and gives the number of elements that it wrote."""
    if max(sizes, default=0) > _LARGEST_SIZE:
        raise ValueError(f"{name} takes sizes up to {_LARGEST_SIZE}")
    kernel = _LIBRARY[f"kernel_{name}"]
    kernel.restype = ctypes.c_int64
    written: int = kernel(*(ctypes.c_void_p(each.ctypes.data) for each in arrays), *map(ctypes.c_int, sizes))
    if written < 0:
        raise ValueError(f"{name} rejected its input")
    return written
