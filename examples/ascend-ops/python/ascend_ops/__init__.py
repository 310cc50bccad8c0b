"""Custom MindSpore ops. A wheel that was built without the Ascend toolkit has none."""

from pathlib import Path

COMMIT = Path(__file__).with_name(".commit_id").read_text(encoding="utf-8").strip()
HAS_OPS = Path(__file__).with_name("lib").is_dir()

if HAS_OPS:
    from ._kernels import vendor_op as vendor_op
    from .gen_ops_def import *  # type: ignore[import-not-found]  # noqa: F403
