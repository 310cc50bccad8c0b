//! Toolchains: the programs that a stage may run, with every file that they need.

use std::collections::BTreeMap;

use anyhow::Result;
use bincode::{Decode, Encode};
use engine_store::Digest;

use self::host::HostTools;
use self::pinned::{PinnedTools, Prefix};
use self::sdk::SdkPlace;
use crate::request::Resolver;
use crate::{Origin, Problem, Session};

pub(crate) mod host;
pub(crate) mod pinned;
pub(crate) mod sdk;

/// A toolchain as a definition names it. It is looked for only when a stage needs it.
#[derive(Debug)]
pub struct ToolchainSpec {
    pub kind: ToolchainKind,
    pub origin: Origin,
}

#[derive(Debug, Hash)]
#[non_exhaustive]
pub enum ToolchainKind {
    Host(HostTools),
    Pinned(PinnedTools),
    Sdk(SdkPlace),
}

impl std::fmt::Display for ToolchainKind {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Host(tools) => write!(f, "host_tools({})", tools.programs.join(", ")),
            Self::Sdk(place) => write!(f, "sdk({} at {})", place.name, place.path),
            Self::Pinned(tools) => write!(f, "pinned_tools({})", tools.name),
        }
    }
}

impl ToolchainSpec {
    pub fn pinned(&self) -> Option<&PinnedTools> {
        match &self.kind {
            ToolchainKind::Pinned(tools) => Some(tools),
            _ => None,
        }
    }
}

impl std::hash::Hash for ToolchainSpec {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.kind.hash(state);
    }
}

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
    /// Pinned packages, which lie in a folder of their own.
    pub prefix: Option<Prefix>,
}

impl Toolchain {
    /// Only files, with nothing set.
    pub fn of(root: Digest) -> Self {
        let (programs, variables, search_paths) = Default::default();
        Self { root, programs, variables, search_paths, prefix: None }
    }

    pub fn trees(&self) -> Vec<Digest> {
        let base =
            self.prefix.iter().flat_map(|prefix| &prefix.base).flat_map(|it| [it.utilities, it.libraries]);
        base.chain(self.prefix.as_ref().map(|prefix| prefix.tree)).chain([self.root]).collect()
    }
}

/// `None` asks for the utilities that every stage has.
pub(crate) fn resolve(session: &Session, spec: Option<&ToolchainSpec>) -> Result<Toolchain> {
    let Some(spec) = spec else { return host::base(&session.store, &session.host) };
    let resolved = match &spec.kind {
        ToolchainKind::Host(tools) => host::resolve(&session.store, &session.host, tools),
        // Its faults include the network's, which are no misuse.
        ToolchainKind::Pinned(tools) => {
            return pinned::resolve(session, tools).map_err(|it| Problem::of(&it).at(&spec.origin).into());
        }
        ToolchainKind::Sdk(place) => session.sdk(place).map(|sdk| sdk.toolchain.clone()),
    };
    resolved.map_err(|error| Problem::of(&error).at(&spec.origin).misuse().into())
}
