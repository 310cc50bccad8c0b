//! `examples/ascend-ops`.
