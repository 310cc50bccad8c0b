"""Calls each kernel of the installed wheel, and compares its numbers with NumPy's."""

import numpy as np
from five_stages import ops  # type: ignore  # The build generates it.


def main() -> None:
    random = np.random.default_rng(0)
    a, b = random.normal(size=(120, 70)), random.normal(size=(70, 90))

    for name, ours, numpys in [
        ("matmul", ops.matmul(a, b), a @ b),
        ("row_norms", ops.row_norms(a.T), np.linalg.norm(a.T, axis=1)),
    ]:
        np.testing.assert_allclose(ours, numpys, rtol=0, atol=1e-11)
        print(f"{name}: matches NumPy (largest difference {np.abs(ours - numpys).max():.1e})")

    values = np.arange(100_000) / 8
    packed = ops.compress(values)
    np.testing.assert_array_less(packed.nbytes, values.nbytes / 2)
    np.testing.assert_array_equal(ops.decompress(packed, len(values)), values)
    print(f"compress: {values.nbytes} bytes to {packed.nbytes}, and back to the same numbers")


if __name__ == "__main__":
    main()
