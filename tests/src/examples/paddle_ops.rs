//! `examples/paddle-ops`.
