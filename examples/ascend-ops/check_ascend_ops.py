"""Runs each op of the installed wheel in MindSpore, and compares its numbers with NumPy's."""

import sys
from pathlib import Path
from typing import Any

import ascend_ops
import mindspore  # type: ignore[import-not-found]
import numpy as np


def compare(name: str, op: Any, inputs: list[Any], expected: Any) -> None:
    result = op(*map(mindspore.Tensor, inputs)).asnumpy()
    np.testing.assert_allclose(result, expected, rtol=1e-6, strict=True)
    print(f"{name}: matches NumPy")


def main() -> None:
    mindspore.set_device("CPU")
    x = np.arange(-5, 7, dtype=np.float32).reshape(3, 4) / 4
    half = x.astype(np.float16)
    cases: dict[str, tuple[list[Any], Any]] = {
        "add": ([half, half * half], half + half * half),
        "normalize": ([x], x / np.linalg.norm(x)),
    }

    # OP_DIRS may have left some out.
    ours = [name for name in cases if hasattr(ascend_ops, name)]
    chips = sorted(Path(ascend_ops.__file__).parent.glob("vendors/customize/*"))
    if not ours or not chips:
        sys.exit("The wheel lacks our ops or the vendor's.")
    for name in ours:
        compare(name, getattr(ascend_ops, name), *cases[name])
    for chip in chips:
        compare(f"negate for {chip.name}", ascend_ops.vendor_op("negate", chip.name), [x], -x)


if __name__ == "__main__":
    main()
