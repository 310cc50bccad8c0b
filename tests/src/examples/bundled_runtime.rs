//! `examples/bundled-runtime`.
