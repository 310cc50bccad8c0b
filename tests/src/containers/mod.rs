//! What needs Docker. A plain `cargo test` ignores all of it, and `scripts/containers` runs it.

mod images;
