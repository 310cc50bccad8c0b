//! From derivations to trees. This crate knows nothing of Starlark, and touches no terminal.

mod builtin;
mod cancel;
mod host;
mod net;
mod problem;
pub mod text;
mod toolchain;

pub use cancel::Cancel;
pub use host::Host;
pub use problem::{Origin, Problem};
