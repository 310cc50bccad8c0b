//! Toolchains: the programs that a stage may run, with every file that they need.

use std::collections::BTreeMap;

use bincode::{Decode, Encode};
use engine_store::Digest;

pub(crate) mod host;

/// A toolchain that is ready to be mounted. All of it is part of a stage's key.
#[derive(Clone, Debug, Encode, Decode)]
pub(crate) struct Toolchain {
    /// A tree to lay over the sandbox's `/`.
    pub root: Digest,
    /// The programs that were asked for, each with its absolute path in the sandbox, in order.
    pub programs: Vec<(String, String)>,
    /// Variables to set, unless the stage or an earlier tool does.
    pub variables: BTreeMap<String, String>,
    /// Folders to add to variables such as `PATH`, `LD_LIBRARY_PATH` and `PKG_CONFIG_PATH`.
    pub search_paths: BTreeMap<String, Vec<String>>,
}
