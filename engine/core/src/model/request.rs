//! A stage with every tree and toolchain resolved to a digest: all that a run of it can see.
//!
//! The local sandbox, the weak one and a cluster's worker all take just this, and the key is a function of it alone.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bincode::{Decode, Encode};
use engine_sandbox::layout::{BUILD, SANDBOX_VERSION, STAGES};
use engine_store::Digest;

use super::{Downloads, Ingredients, Kind, Platform, Recipe, Sdk};

/// How the names of the ingredients of [`Libraries`] start.
pub const LIBRARIES: &str = "libraries";

pub(super) const SCRIPT_KIND: &str = "derivation";

#[derive(Clone)]
pub struct Request {
    pub name: String,
    pub platform: Platform,
    /// A built-in action has none of its own, but may run some in the sandbox.
    pub command: Command,
    pub builtin: Option<Builtin>,
    /// What `/build` starts with.
    pub build: Option<Digest>,
    /// Read-only trees, by where they are mounted.
    pub mounts: BTreeMap<PathBuf, Digest>,
    /// Those of the mounts that are pinned toolchains.
    pub pinned: Vec<PathBuf>,
    /// Laid over `/`; earlier ones win.
    pub roots: Vec<Digest>,
    /// Whether the host's shell and C library are among them.
    pub uses_host: bool,
    /// Mounted from the host, over the roots.
    pub sdks: Vec<Arc<Sdk>>,
    /// The path of each program that the tools offer.
    pub programs: BTreeMap<String, String>,
    pub variables: BTreeMap<String, String>,
    pub gpu: Option<Gpu>,
    /// With these, engine answers the script's HTTP requests.
    pub downloads: Option<Downloads>,
    /// Whether it is for the weak sandbox: the digest of the host's shell and utilities, which it then has.
    pub weak: Option<Digest>,
}

/// A script, and how it is run. The last three fields shape no output, and are in no key.
#[derive(Clone, Debug, Default, Hash, Encode, Decode)]
pub struct Command {
    pub script: String,
    pub network: bool,
    pub output_hash: Option<String>,
    pub timeout: Option<Duration>,
    pub memory_per_job: Option<u64>,
    /// More programs whose runs are memoised; `None` turns steps off.
    pub steps: Option<Vec<String>>,
}

#[derive(Clone)]
pub struct Builtin {
    pub recipe: Arc<dyn Recipe>,
    pub contents: Vec<Digest>,
    pub libraries: Libraries,
}

/// A machine's NVIDIA GPUs and their driver.
#[derive(Clone)]
pub struct Gpu {
    /// Mounted where they lie.
    pub devices: Vec<PathBuf>,
    /// Each real file, by the name that programs ask for.
    pub libraries: BTreeMap<String, PathBuf>,
    pub variables: BTreeMap<String, String>,
    /// For the key: the driver, and the models.
    pub identity: String,
}

/// The shared libraries that a recipe's trees could see where they were made: all that it may bundle.
#[derive(Clone, Default)]
pub struct Libraries {
    pub views: Vec<View>,
    /// For each of the trees that a stage made, where it lay and that stage's place in `views`.
    pub makers: Vec<Option<(PathBuf, usize)>>,
}

/// One stage's sandbox and output, with nothing left but libraries and the links that lead to them.
#[derive(Clone)]
pub struct View {
    pub stage: String,
    /// From `/`.
    pub tree: Digest,
    /// The folders of `LD_LIBRARY_PATH` and `LIBRARY_PATH`.
    pub search: Vec<PathBuf>,
    /// Where pinned toolchains lie, and their whole trees, which tell the package of each library.
    pub pinned: BTreeMap<PathBuf, Digest>,
    /// Where SDKs lie. Their files are on the host, and not in the store.
    pub sdks: Vec<PathBuf>,
}

impl Request {
    /// One that sees nothing, and does nothing.
    pub fn new(name: String, platform: Platform) -> Self {
        let (command, builtin, build, mounts, pinned, roots, uses_host, sdks, programs, variables, gpu, weak) =
            Default::default();
        Self {
            name,
            platform,
            command,
            builtin,
            build,
            mounts,
            pinned,
            roots,
            uses_host,
            sdks,
            programs,
            variables,
            gpu,
            downloads: None,
            weak,
        }
    }

    pub fn kind(&self) -> &'static str {
        self.builtin.as_ref().map_or(SCRIPT_KIND, |it| it.recipe.kind())
    }

    /// Where the output lies in the sandbox.
    pub fn out(&self) -> PathBuf {
        Path::new(STAGES).join(&self.name)
    }

    /// The read-only tree that holds `path`, and where it is mounted. `root` is the one at `/`.
    pub fn tree_at(&self, path: &Path, root: Digest) -> (&Path, Digest) {
        let mount = self.mounts.iter().find(|(at, _)| path.starts_with(at));
        mount.map_or((Path::new("/"), root), |(at, tree)| (at, *tree))
    }

    pub fn ingredients(&self) -> Ingredients {
        let mut all = Ingredients::default();
        all.add(Kind::Setting, "name", &self.name);
        all.add(Kind::Setting, "kind", self.kind());
        if let Some(Builtin { recipe, contents, libraries }) = &self.builtin {
            recipe.ingredients().into_iter().for_each(|(name, value)| all.add(Kind::Setting, name, value));
            (1..)
                .zip(contents)
                .for_each(|(rank, tree)| all.add(Kind::Tree, format!("contents {rank}"), tree));
            libraries.add_to(&mut all);
            if self.platform.is_foreign() {
                all.add(Kind::Setting, "for", self.platform.arch());
            }
        } else {
            all.add(Kind::Setting, "script", &self.command.script);
            all.add(Kind::Setting, "network", self.command.network);
            self.command.output_hash.iter().for_each(|hash| all.add(Kind::Setting, "output_hash", hash));
        }
        if !self.roots.is_empty() {
            all.add(Kind::Setting, "sandbox", format!("{SANDBOX_VERSION} {}-linux", self.platform.arch()));
            all.add(Kind::Setting, "programs", format!("{:?}", self.programs));
        }
        self.gpu.iter().for_each(|gpu| all.add(Kind::Setting, "gpu", &gpu.identity));
        self.downloads.iter().for_each(|it| it.add_to(&mut all));
        self.weak.iter().for_each(|base| all.add(Kind::Setting, "weak sandbox", base));
        self.variables.iter().for_each(|(name, value)| all.add(Kind::Variable, name, value));
        self.build.iter().for_each(|tree| all.add(Kind::Tree, BUILD, tree));
        self.mounts.iter().for_each(|(path, tree)| all.add(Kind::Tree, path.to_string_lossy(), tree));
        (1..).zip(&self.roots).for_each(|(rank, root)| all.add(Kind::Toolchain, rank.to_string(), root));
        for sdk in &self.sdks {
            all.add(Kind::Toolchain, format!("sdk {}", sdk.name), sdk.content);
            sdk.setup.iter().for_each(|script| all.add(Kind::Setting, "setup", script));
        }
        all
    }
}

impl Command {
    /// Whether `output_hash` lets this be the output.
    pub fn accepts(&self, output: Digest) -> bool {
        self.output_hash.as_ref().is_none_or(|expected| expected.eq_ignore_ascii_case(&output.to_string()))
    }
}

impl Libraries {
    fn add_to(&self, all: &mut Ingredients) {
        for (rank, maker) in (1..).zip(&self.makers) {
            if let Some((at, view)) = maker {
                all.add(
                    Kind::Setting,
                    format!("{LIBRARIES} beside contents {rank}"),
                    format!("{at:?} {view}"),
                );
            }
        }
        for (rank, View { stage, tree, search, pinned, sdks }) in self.views.iter().enumerate() {
            all.add(Kind::Tree, format!("{LIBRARIES} of {stage}"), tree);
            let pinned: Vec<_> = pinned.iter().map(|(at, tree)| format!("{} {tree}", at.display())).collect();
            let path = format!("{rank} {search:?} {pinned:?} {sdks:?}");
            all.add(Kind::Setting, format!("{LIBRARIES} searched in {stage}"), path);
        }
    }
}

/// `libz.so`, `libz.so.1`, and Debian's `libblas.so.3-x86_64-linux-gnu`; not `a.source`.
pub fn is_library(name: &OsStr) -> bool {
    let name = name.as_encoded_bytes();
    memchr::memmem::find_iter(name, b".so").any(|at| matches!(name.get(at + 3), None | Some(b'.' | b'-')))
}
