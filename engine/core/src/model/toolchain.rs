//! Toolchains: the programs that a stage may run, as a definition names them and as a sandbox gets them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bincode::{Decode, Encode};
use engine_base::Origin;
use engine_sandbox::layout::STAGES;
use engine_sandbox::setup::Emulator;
use engine_sandbox::step;
use engine_store::Digest;
use serde::{Deserialize, Serialize};

use super::Platform;

/// A toolchain as a definition names it. It is looked for only when a stage needs it.
#[derive(Debug)]
pub struct ToolchainSpec {
    pub kind: ToolchainKind,
    pub origin: Origin,
}

#[derive(Debug, Hash)]
pub enum ToolchainKind {
    Host(HostTools),
    Pinned(PinnedTools),
    Sdk(SdkPlace),
    Image(ImageTools),
}

impl std::fmt::Display for ToolchainKind {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Host(tools) => write!(f, "host_tools({})", tools.programs.join(", ")),
            Self::Sdk(place) => write!(f, "sdk({} at {})", place.name, place.path),
            Self::Pinned(tools) => write!(f, "pinned_tools({})", tools.name),
            Self::Image(image) => write!(f, "image({})", image.name),
        }
    }
}

impl ToolchainSpec {
    pub fn image(&self) -> Option<&ImageTools> {
        match &self.kind {
            ToolchainKind::Image(image) => Some(image),
            _ => None,
        }
    }

    /// Its name in the lock file, and that file. With none, it belongs to this machine.
    pub fn locked_as(&self) -> Option<(&str, &Path)> {
        match &self.kind {
            ToolchainKind::Pinned(PinnedTools { name, lock, .. })
            | ToolchainKind::Image(ImageTools { name, lock, .. }) => Some((name, lock)),
            ToolchainKind::Host(_) | ToolchainKind::Sdk(_) => None,
        }
    }

    pub fn platform(&self) -> Platform {
        self.pinned().map(|it| it.platform).or(self.image().map(|it| it.platform)).unwrap_or(Platform::HOST)
    }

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
pub struct Toolchain {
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

    /// The tree that stands for all of it in a cache's promise.
    pub fn main_tree(&self) -> Digest {
        self.prefix.as_ref().map_or(self.root, |prefix| prefix.tree)
    }

    pub fn trees(&self) -> Vec<Digest> {
        let base =
            self.prefix.iter().flat_map(|prefix| &prefix.base).flat_map(|it| [it.utilities, it.libraries]);
        base.chain(self.prefix.as_ref().map(|prefix| prefix.tree)).chain([self.root]).collect()
    }
}

/// What `host_tools` asks for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct HostTools {
    /// Names to look for on `PATH`, or absolute paths.
    pub programs: Vec<String>,
    /// Named as for `-l`.
    pub libraries: Vec<String>,
    /// Absolute.
    pub paths: Vec<PathBuf>,
    pub commands: Vec<HostCommand>,
    /// Further modules of Python's standard library that get bytecode. A folder stands for the modules right in it.
    pub bytecode: &'static [&'static str],
}

/// A variable that a stage gets, and that runs one of the programs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostCommand {
    pub variable: String,
    /// Its place among the programs.
    pub program: usize,
    pub flags: Vec<String>,
}

impl HostTools {
    pub fn has_compiler(&self) -> bool {
        self.programs.iter().any(|it| it.rsplit('/').next().is_some_and(step::is_compiler))
    }
}

/// What `pinned_tools` asks for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PinnedTools {
    pub name: String,
    pub platform: Platform,
    /// Sorted, as is `pypi`: their order means nothing.
    pub conda: Vec<String>,
    /// The packages of an index, which are installed over those of conda, or beside `neighbours`.
    pub pypi: Vec<String>,
    /// The lock file, from the current folder.
    pub lock: PathBuf,
    pub neighbours: Vec<Neighbour>,
}

pub use engine_sandbox::layout::EMULATOR;

/// In a toolchain for another processor: the folder of the packages that run on this one.
pub const NATIVE: &str = "native";

impl PinnedTools {
    /// The toolchain that runs the programs of a foreign platform.
    pub fn emulator(platform: Platform, lock: &Path) -> Self {
        let (conda, (pypi, neighbours)) =
            (vec![format!("qemu-execve-{}", platform.arch())], Default::default());
        Self { name: EMULATOR.to_owned(), platform, conda, pypi, lock: lock.to_owned(), neighbours }
    }
}

/// The one among a sandbox's mounts, if it has one.
pub fn emulator_in(mounts: &BTreeMap<PathBuf, Digest>, platform: Platform) -> Option<Emulator> {
    mounts.contains_key(&Path::new(STAGES).join(EMULATOR)).then(|| Emulator {
        path: format!("{STAGES}/{EMULATOR}/{NATIVE}/bin/qemu-execve-{}", platform.arch()),
        machine: platform.elf_machine(),
    })
}

/// What `image` asks for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ImageTools {
    pub name: String,
    /// As the definition has it.
    pub reference: String,
    pub platform: Platform,
    /// Where a relative path in the reference starts.
    pub folder: PathBuf,
    pub lock: PathBuf,
    /// Which of its Pythons is to be `python3`, as an ABI tag such as `cp313t`.
    pub python: Option<String>,
}

/// A tool that may bring an interpreter, or packages for one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Neighbour {
    /// The name or path of one of the host's programs.
    Host(String),
    Pinned(PinnedTools),
    Image(ImageTools),
}

/// One that `engine.lock` names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Package {
    pub name: String,
    pub version: String,
    /// A conda package's starts with its folder in the channel.
    pub file: String,
    pub sha256: String,
}

/// The installed packages of a toolchain.
#[derive(Clone, Debug, Encode, Decode)]
pub struct Prefix {
    /// Where the tree is mounted.
    pub at: String,
    pub tree: Digest,
    /// Comes with conda packages.
    pub base: Option<Base>,
}

/// What takes the place of the host's base toolchain. Both trees are laid over `/`.
#[derive(Clone, Debug, Encode, Decode)]
pub struct Base {
    pub utilities: Digest,
    /// The loader and the libraries that every program expects of a system.
    pub libraries: Digest,
    /// The version of glibc among them.
    pub glibc: Vec<u32>,
}

/// An SDK that was found.
#[derive(Clone, Debug, Hash)]
pub struct SdkPlace {
    pub name: String,
    /// Absolute, with the links that the user named it by.
    pub path: String,
    /// A stage gets the path in this.
    pub variable: Option<String>,
    pub setup: Option<String>,
}

/// A vendor's folder that is ready to be mounted.
pub struct Sdk {
    pub name: String,
    /// The mount points, and what the SDK's programs need of the host.
    pub toolchain: Toolchain,
    /// All that is mounted, as a tree from `/`. The store has its folders, but not its files.
    pub content: Digest,
    /// The script to source.
    pub setup: Option<String>,
    pub folder: Box<dyn HostFolder>,
}

/// What to mount at a path.
#[derive(Clone, Copy, PartialEq)]
pub enum Cover {
    /// What the host has there.
    Host,
    /// A file that cannot be opened.
    ClosedFile,
    ClosedFolder,
}

/// The host's side of an SDK.
pub trait HostFolder: Send + Sync {
    /// The real paths of the folders and files that are mounted.
    fn parts(&self) -> Vec<PathBuf>;
    fn covers(&self) -> BTreeMap<PathBuf, Cover>;
    /// Stores its files, for a sandbox that cannot mount them. Gives a tree from `/`.
    fn copy(&self, store: &engine_store::Store) -> anyhow::Result<Digest>;
    /// A path that was written to since the fingerprint was taken.
    fn change(&self) -> Option<PathBuf>;
}
