//! Runs a script where it sees only what it is given. It takes trees and a command, and no type of the layers above.
//!
//! A spec goes in, and a report comes out. Each module uses only those in later lines of this list:
//!
//! - `fuzz` lists the parsers that are fuzzed.
//! - `step` follows the script's programs, and replays those that have run before.
//! - `weak` makes do where the machine allows no sandbox.
//! - `setup` makes the sandbox, of namespaces or as a chroot.
//! - `sought` notes what a script looked for in vain.
//! - `layout` has the fixed paths, `budget` the job slots, `memory` what is free, `processor` the CPU's identity, and
//!   `process` a few calls that are not safe.

// A part of the `engine` binary, not a library for others.
#![doc(hidden)]

pub mod budget;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
pub mod layout;
pub mod memory;
pub mod process;
pub mod processor;
#[deny(clippy::disallowed_methods, clippy::let_underscore_must_use)]
pub mod setup;
pub mod sought;
#[deny(clippy::disallowed_methods, clippy::let_underscore_must_use)]
pub mod step;
#[deny(clippy::disallowed_methods, clippy::let_underscore_must_use)]
pub mod weak;
