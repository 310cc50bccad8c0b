//! From stages to trees. This crate knows nothing of Starlark or of wheels, and touches no terminal.
//!
//! Each folder is a layer, and uses only those in later lines of this list:
//!
//! - `fuzz` lists the parsers that are fuzzed.
//! - `inspect` answers questions: explain, verify, doctor, provenance, editors and the store's upkeep.
//! - `realize` schedules the stages, and takes each from its key to its result.
//! - `run` runs a request, here or on a cluster. `cache` shares results between machines.
//! - `results` keeps them on this one.
//! - `keying` turns a stage into a request, whose key names its result.
//! - `tools` makes toolchains. `source` reads the user's files.
//! - `fetch` downloads and unpacks. `reapi` speaks to clusters.
//! - `net` is the HTTP client.
//! - `model` has the plain values that all of them pass around.

// A part of the `engine` binary, not a library for others.
#![doc(hidden)]
#![forbid(unsafe_code)]

pub mod cache;
pub mod fetch;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
pub mod inspect;
pub mod keying;
pub mod model;
pub mod net;
pub mod realize;
mod reapi;
pub mod results;
#[deny(clippy::disallowed_methods, clippy::let_underscore_must_use)]
pub mod run;
pub mod source;
pub mod tools;
