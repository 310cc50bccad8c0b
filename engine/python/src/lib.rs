//! All that is particular to Python. It plugs into the core as recipes, and through [`PLUGINS`].
//!
//! Each module uses only those in later lines of this list:
//!
//! - `fuzz` lists the parsers that are fuzzed.
//! - `release` reads which wheels a release has, and gathers them.
//! - `project` reads an existing project's build system, and asks whether it needs git.
//! - `packaging` makes sdists and editable installs, and finds what a wheel needs or lacks.
//! - `pinned` chooses and installs the `pypi` packages of a toolchain.
//! - `wheel` makes and repairs wheels.
//! - `index` finds files in the user's package indexes.
//! - `file_name` reads the names of wheels and sdists, and `hints` explains a Python's failure.
//! - `requirement` parses requirements, and `warning` words the warnings.

// A part of the `engine` binary, not a library for others.
#![doc(hidden)]
#![forbid(unsafe_code)]

pub mod file_name;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod hints;
pub mod index;
pub mod packaging;
pub mod pinned;
pub mod project;
pub mod release;
mod requirement;
mod warning;
pub mod wheel;

pub const PLUGINS: engine_core::realize::Plugins = engine_core::realize::Plugins {
    index: &pinned::PyPi,
    review: packaging::hollow::review,
    hint: hints::for_log,
};
