//! The small parts that every layer uses: errors, cancelling, the caller's environment, text and ELF files.

// A part of the `engine` binary, not a library for others.
#![doc(hidden)]
#![forbid(unsafe_code)]

mod cancel;
pub mod elf;
pub mod fuzz;
mod host;
pub mod limits;
pub mod parallel;
pub mod paths;
mod problem;
pub mod sha256;
pub mod text;

pub use cancel::{Cancel, Cancelled};
pub use host::{Host, is_program};
pub use problem::{Cause, Origin, Problem};
