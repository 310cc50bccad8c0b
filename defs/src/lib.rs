//! From Starlark files to stages. Functions such as `cmake` are Starlark too, in `std/`.

// A part of the `engine` binary, not a library for others.
#![doc(hidden)]

mod builtins;
mod context;
mod definition;
mod diagnostics;
mod limits;
mod loader;
mod options;
mod sdist;
mod values;

pub use context::Memory;
pub use definition::Definition;
pub use limits::count_memory;
pub use options::{OptionValue, Options, Setting};
pub use sdist::define_sdist;

/// Starts to set up Starlark's built-in functions, which takes longer than all else in a run with nothing to do.
pub fn warm_up() {
    let _ = std::thread::Builder::new().spawn(|| std::sync::LazyLock::force(&loader::GLOBALS));
}
