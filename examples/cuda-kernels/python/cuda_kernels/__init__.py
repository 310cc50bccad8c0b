"""Two CUDA kernels, called on lists of numbers."""

import ctypes
from collections.abc import Sequence
from pathlib import Path

_LIBRARY = ctypes.CDLL(str(Path(__file__).parent / "libkernels.so"))
_LIBRARY.dot.restype = ctypes.c_float


def device_count() -> int:
    """How many GPUs can be used."""
    return int(_LIBRARY.device_count())


def _arrays(x: Sequence[float], y: Sequence[float]) -> "list[ctypes.Array[ctypes.c_float]]":
    if len(x) != len(y) or not x:
        raise ValueError("x and y must have the same length, and not be empty")
    if device_count() == 0:
        raise RuntimeError("no usable GPU")
    return [(ctypes.c_float * len(x))(*values) for values in (x, y)]


def saxpy(a: float, x: Sequence[float], y: Sequence[float]) -> list[float]:
    """a * x + y"""
    xs, ys = _arrays(x, y)
    _LIBRARY.saxpy(len(x), ctypes.c_float(a), xs, ys)
    return list(ys)


def dot(x: Sequence[float], y: Sequence[float]) -> float:
    """The sum of the products."""
    return float(_LIBRARY.dot(len(x), *_arrays(x, y)))
