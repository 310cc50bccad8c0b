"""Calls the back ends that the wheel holds. `bundled_runtime.version`, which the build writes, lists them."""

import ctypes
import functools
import os
from pathlib import Path

INCLUDE = Path(__file__).parent / "include"


@functools.cache
def _load(backend: str) -> ctypes.CDLL:
    path = Path(__file__).parent / "lib" / f"libbackend-{backend}.so"
    if not path.exists():
        raise ValueError(f"this wheel was built without the back end {backend!r}")
    return ctypes.CDLL(str(path))


def matmul(a: list[list[float]], b: list[list[float]], backend: str = "plain") -> list[list[float]]:
    """The matrix product, by `plain`, `onednn` or `mkl`."""
    m, k, n = len(a), len(b), len(b[0]) if b else 0
    if 0 in (m, k, n) or any(len(row) != k for row in a) or any(len(row) != n for row in b):
        raise ValueError("a must be m x k and b must be k x n, with no size of 0")
    left = (ctypes.c_float * (m * k))(*(value for row in a for value in row))
    right = (ctypes.c_float * (k * n))(*(value for row in b for value in row))
    out = (ctypes.c_float * (m * n))()
    if status := _load(backend).runtime_matmul(left, right, out, m, k, n):
        raise RuntimeError(f"{backend} failed with status {status}")
    return [out[row * n : (row + 1) * n] for row in range(m)]


def compile_kernel(source: str) -> str:
    """The PTX of CUDA source, which may include the wheel's headers. It needs no GPU."""
    gpu, text = _load("gpu"), ctypes.c_char_p()
    failed = gpu.runtime_compile(source.encode(), b"-I" + os.fsencode(INCLUDE), ctypes.byref(text))
    result = (text.value or b"").decode(errors="replace")
    gpu.runtime_free(text)
    if failed:
        raise RuntimeError(f"NVRTC failed: {result}")
    return result


def status_text(status: int, backend: str) -> str:
    """What a status code of `gpu` or `rocm` means."""
    function = _load(backend).runtime_status_text
    function.restype = ctypes.c_char_p
    text: bytes = function(status) or b"unknown"
    return text.decode()
