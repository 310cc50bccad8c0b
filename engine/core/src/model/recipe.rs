//! Actions that engine carries out itself, with no script. The layers above bring them.

use std::any::Any;
use std::path::{Path, PathBuf};

use anyhow::Result;
use engine_base::{Cancel, Host};
use engine_sandbox::budget::Slot;
use engine_store::{Digest, Store};

use super::{Events, Libraries, Platform, Warns};

pub trait Recipe: Any + std::fmt::Debug + Send + Sync {
    /// Its name in keys and in `engine list`.
    fn kind(&self) -> &'static str;

    /// All that shapes the output, beside the stage's trees and tools.
    fn ingredients(&self) -> Vec<(String, String)>;

    fn run(&self, job: &Job) -> Result<()>;

    fn needs_network(&self) -> bool {
        false
    }

    fn bundles(&self) -> Bundles {
        Bundles::Nothing
    }

    /// What to say of an output on this machine, wherever it was made.
    fn misfit(&self, _store: &Store, _host: &Host, _output: Digest) -> Option<Box<dyn Warns>> {
        None
    }
}

/// For which of its trees a recipe needs the [`Libraries`] that they could see where they were made.
#[derive(Clone, Copy, PartialEq)]
pub enum Bundles {
    Nothing,
    /// Those whose names tell of native code.
    ForCode,
    /// All of them, since their files are packed.
    ForAll,
}

/// What a recipe is given.
pub struct Job<'a> {
    /// The empty folder to fill.
    pub out: &'a Path,
    /// An empty folder on the same file system, removed afterwards.
    pub scratch: &'a Path,
    /// The stage's trees as read-only folders, in the definition's order.
    pub trees: &'a [PathBuf],
    pub libraries: &'a Libraries,
    pub platform: Platform,
    pub store: &'a Store,
    pub events: &'a Events,
    pub host: &'a Host,
    pub offline: bool,
    pub cancel: &'a Cancel,
    /// Adds a line to the stage's log.
    pub log: &'a (dyn Fn(&str) + Sync),
    /// The same for what is to be said again whenever the output is reused.
    pub warn: &'a dyn Fn(&dyn Warns),
    /// One more of the run's job slots, if one is free now.
    pub spare_slot: &'a dyn Fn() -> Option<Slot>,
    /// Reports the bytes done so far, and of how many.
    pub progress: &'a (dyn Fn(u64, Option<u64>) + Sync),
    /// Runs a script in a sandbox with the stage's tools, and gives what it printed.
    pub script: &'a dyn Fn(&str) -> Result<String>,
}
