"""Neighbour search for Paddle. `x` and `y` are float32 matrices with a point in each row."""

from pathlib import Path

import paddle  # type: ignore[import-not-found]

__version__ = "0.3.0"


def _load(op: str) -> None:
    # Both extensions register the same op, so only one is loaded.
    devices = ["cuda", "cpu"] if paddle.is_compiled_with_cuda() else ["cpu", "cuda"]
    files = [Path(__file__).with_name(f"_{op}_{device}.so") for device in devices]
    found = next((file for file in files if file.exists()), None)
    if found is None:
        raise ImportError(f"{files[0]} is missing; install the wheel that `engine realize` builds")
    paddle.utils.cpp_extension.load_op_meta_info_and_register_op(str(found))


_load("nearest")
_load("radius_count")


def nearest(x: paddle.Tensor, y: paddle.Tensor) -> paddle.Tensor:
    """For each point of `x`, the index of the nearest point of `y`, or -1 if there is none."""
    return paddle._C_ops._run_custom_op("nearest", x, y)[0]


def radius_count(x: paddle.Tensor, y: paddle.Tensor, radius: float) -> paddle.Tensor:
    """For each point of `x`, the number of points of `y` within `radius`."""
    return paddle._C_ops._run_custom_op("radius_count", x, y, radius)[0]
