"""`a * b + c` in one pass, on the CPU or a GPU."""

import torch  # type: ignore[import-not-found]

# Importing it registers the operator.
from . import _C  # type: ignore[attr-defined]  # noqa: F401


def muladd(a: torch.Tensor, b: torch.Tensor, c: float) -> torch.Tensor:
    return torch.ops.pytorch_ops.muladd(a, b, c)
