//! `examples/framework-plugin`.
