//! From derivations to trees. This crate knows nothing of Starlark, and touches no terminal.
//!
//! A [`Stage`] names trees and toolchains. A [`Session`] resolves them to digests (`request`), hashes
//! those into a [`Key`], and looks the key up, here or in a shared `cache`, or runs the stage
//! (`realize`, `execute`, `sandbox`).
//! Inside a stage that runs, single commands are reused too (`step`).

// A part of the `engine` binary, not a library for others.
#![doc(hidden)]

mod budget;
mod builtin;
mod cache;
mod cancel;
mod derivation;
mod doctor;
mod editor;
mod elf;
mod event;
#[deny(clippy::disallowed_methods, clippy::let_underscore_must_use)]
mod execute;
mod explain;
mod filter;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod git;
mod host;
mod key;
mod net;
mod packaging;
mod parallel;
mod places;
mod problem;
mod processor;
pub mod python_project;
#[deny(clippy::disallowed_methods, clippy::let_underscore_must_use)]
mod realize;
mod reapi;
mod release;
mod request;
mod resources;
#[deny(clippy::disallowed_methods, clippy::let_underscore_must_use)]
mod results;
#[deny(clippy::disallowed_methods, clippy::let_underscore_must_use)]
mod sandbox;
mod schedule;
mod session;
mod sha256;
mod sought;
mod source;
mod speculate;
#[deny(clippy::disallowed_methods, clippy::let_underscore_must_use)]
mod step;
mod survey;
pub mod text;
mod toolchain;
mod tree;
pub mod upkeep;
mod verify;

pub use builtin::fetch::Fetch;
pub use builtin::wheel::{RepairArguments, Wheel, WheelArguments, read_requirements};
pub use cache::{Endpoint, PublicKey, Push, SecretKey, Sharing};
pub use cancel::Cancel;
pub use derivation::{Action, Script, Stage, Tool};
pub use doctor::Health;
pub use event::{Event, Outcome, Status, StepCounts};
pub use execute::Visit;
pub use execute::remote::{Cluster, WORKER_ARGUMENT, work};
pub use explain::{Change, Explanation, Story, Subject};
pub use filter::Filter;
pub use git::{GitInfo, git_info};
pub use host::Host;
pub use key::{Ingredients, Key, Kind};
pub use packaging::{CHECKED_WHEEL, Sdist, WheelFile, WheelPython, unchecked};
pub use problem::{Origin, Problem};
pub use release::Invocation;
pub use resources::{address_space, no_thread, parse_size};
pub use sandbox::Streams;
pub use session::{Session, Settings, StageFailed};
pub use source::{Source, is_result_link};
pub use step::WrongStep;
pub use survey::Survey;
pub use toolchain::host::HostTools;
pub use toolchain::pinned::PinnedTools;
pub use toolchain::sdk::{SdkPlace, SdkSearch};
pub use toolchain::{ToolchainKind, ToolchainSpec};
pub use tree::{Tree, inner_path};
pub use verify::{Difference, Verdict, Verification};
