"""Times a part of a TensorFlow graph: `x = start(x, "name")`, then `y, seconds = stop(f(x), "name")`."""

import ctypes
from pathlib import Path

import tensorflow as tf  # type: ignore[import-not-found, import-untyped, unused-ignore]

_LIBRARY = str(Path(__file__).parent / "libops.so")
_OPS = tf.load_op_library(_LIBRARY)

start = _OPS.start_timer
stop = _OPS.stop_timer


def gpu_count() -> "int | None":
    """How many GPUs CUDA reports, or None in a build without CUDA."""
    count: int = ctypes.CDLL(_LIBRARY).timers_gpu_count()
    return count if count >= 0 else None
