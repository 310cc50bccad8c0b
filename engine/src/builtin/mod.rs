//! Stages that engine carries out itself, with no script.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::{Cancel, Host};

pub(crate) mod fetch;
pub(crate) mod wheel;

/// What a built-in stage is given.
pub(crate) struct Job<'a> {
    /// The empty folder to fill.
    pub out: &'a Path,
    /// An empty folder on the same file system, removed afterwards.
    pub scratch: &'a Path,
    /// The stage's trees as read-only folders, in the definition's order.
    pub trees: &'a [PathBuf],
    pub host: &'a Host,
    pub offline: bool,
    pub cancel: &'a Cancel,
    /// Adds a line to the stage's log.
    pub log: &'a (dyn Fn(&str) + Sync),
    /// Reports the bytes done so far, and of how many.
    pub progress: &'a (dyn Fn(u64, Option<u64>) + Sync),
    /// Runs a script in a sandbox with the stage's tools, and gives what it printed.
    pub script: &'a dyn Fn(&str) -> Result<String>,
}
