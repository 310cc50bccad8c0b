"""Runs each op of the installed wheel in Paddle, and compares its numbers with NumPy's."""

import numpy as np
import paddle  # type: ignore[import-not-found]
import paddle_ops


def main() -> None:
    # Whole coordinates make every distance exact, whatever the order of the sums.
    random = np.random.default_rng(0)
    x, y = (random.integers(-20, 20, size=(rows, 3)).astype(np.float32) for rows in (500, 300))
    squares = ((x[:, None] - y[None]) ** 2).sum(axis=2)
    points = paddle.to_tensor(x), paddle.to_tensor(y)

    for name, ours, numpys in [
        ("nearest", paddle_ops.nearest(*points), squares.argmin(axis=1)),
        ("radius_count", paddle_ops.radius_count(*points, 9.0), (squares <= 81).sum(axis=1)),
    ]:
        np.testing.assert_array_equal(ours.numpy(), numpys)
        print(f"{name}: matches NumPy on {ours.place}")


if __name__ == "__main__":
    main()
