//! `examples/cython-modules`.
