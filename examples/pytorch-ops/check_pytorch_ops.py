"""Tries the installed wheel, on a GPU too if there is one."""

import pytorch_ops
import torch  # type: ignore[import-not-found]

for device in ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]:
    a, b = torch.rand(1000, 3, device=device).t(), torch.rand(3, 1000, device=device)
    torch.testing.assert_close(pytorch_ops.muladd(a, b, 2.0), a * b + 2.0)
    try:
        pytorch_ops.muladd(a, b[0], 0.0)
    except ValueError as error:
        print(f"{device}: {error}")
    else:
        raise AssertionError("shapes that differ were taken")
