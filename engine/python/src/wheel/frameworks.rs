//! The libraries that are another Python package's to load. A second copy of one would have its own state.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use engine_core::model::Job;
use engine_store::Digest;
use globset::GlobSet;

use super::contents::leaf;
use super::headers::Headers;
use super::loader::{Link, Load, Loaded, Object, Target, reached};
use super::owners::Owners;
use super::search::Found;
use crate::warning::Warning;

/// One that is never bundled, whatever the wheel depends on.
pub(super) struct Framework {
    title: &'static str,
    /// Its folder in site-packages.
    module: &'static str,
    /// Its names on the index. One that ends in a dash is the start of such as `paddlepaddle-gpu`.
    packages: &'static [&'static str],
    /// Libraries that are known to be its own wherever they lie, less their `.so`.
    libraries: &'static str,
    /// The folder of most of them.
    folder: &'static str,
}

const FRAMEWORKS: [Framework; 4] = [
    Framework {
        title: "PyTorch",
        module: "torch",
        packages: &["torch"],
        libraries: "libtorch libtorch_cpu libtorch_cuda libtorch_hip libtorch_xpu libtorch_python \
                    libtorch_cuda_linalg libtorch_global_deps libc10 libc10_cuda libc10_hip libc10_xpu",
        folder: "torch/lib",
    },
    Framework {
        title: "Paddle",
        module: "paddle",
        packages: &["paddlepaddle", "paddlepaddle-"],
        libraries: "libpaddle",
        folder: "paddle/base",
    },
    Framework {
        title: "TensorFlow",
        module: "tensorflow",
        packages: &["tensorflow", "tensorflow-", "tf-nightly", "tf-nightly-"],
        libraries: "libtensorflow_framework libtensorflow_cc",
        folder: "tensorflow",
    },
    Framework {
        title: "MindSpore",
        module: "mindspore",
        packages: &["mindspore", "mindspore-"],
        libraries: "libmindspore libmindspore_core libmindspore_common libmindspore_backend libmindspore_ops",
        folder: "mindspore/lib",
    },
];

/// A process must have one of each of these: they hold its threads, or give handles that no other copy knows.
/// So where a package's library loads one, the wheel uses that one too.
const RUNTIMES: &str = "libgomp libomp libiomp5 libcudart libcublas libcublasLt libcudnn libcufft libcurand \
                        libcusolver libcusparse libnccl libnvrtc libamdhip64 libhipblas librocblas librccl";

fn lists(list: &str, library: &str) -> bool {
    list.split_whitespace().any(|it| library.split(".so").next() == Some(it))
}

pub(super) fn of_library(name: &str) -> Option<&'static Framework> {
    FRAMEWORKS.iter().find(|it| lists(it.libraries, name))
}

/// Why a library is left out.
#[derive(Clone)]
struct Claim {
    package: String,
    /// From site-packages.
    folder: Option<PathBuf>,
    framework: Option<&'static Framework>,
}

pub(super) struct Packages<'a> {
    owners: &'a Owners,
    external: &'a GlobSet,
    /// Those that installing the wheel brings along.
    installed: BTreeSet<String>,
    /// Those too that its extras would.
    declared: BTreeSet<String>,
}

impl<'a> Packages<'a> {
    pub fn new(owners: &'a Owners, about: &Headers, external: &'a GlobSet) -> Self {
        let extras: Vec<_> = about.all("Provides-Extra").filter_map(|it| it.parse().ok()).collect();
        let [installed, declared] = [&[][..], &extras].map(|it| owners.brought_by(about.dependencies(it)));
        Self { owners, external, installed, declared }
    }

    /// Turns each link to a package's library into one that leads outside the wheel.
    pub fn leave_out(&self, loads: &mut [Load], job: &Job) {
        let runtimes = self.runtimes(loads);
        let mut left = BTreeMap::new();
        for load in loads {
            let claims_of = |file: &Loaded| {
                Vec::from_iter(file.links.iter().map(|link| self.claim(load, link, &runtimes)))
            };
            let claims: Vec<_> = load.iter().map(claims_of).collect();
            for (link, claim) in load.iter_mut().flat_map(|it| &mut it.links).zip(claims.iter().flatten()) {
                let Some(claim) = claim else { continue };
                // The definition has said how an external library is found.
                let is_external = self.external.is_match(leaf(&link.name));
                link.target = Target::Outside(claim.folder.clone().filter(|_| !is_external));
            }
            let own =
                reached(load, 0, |_| false).into_iter().flat_map(|at| load[at].links.iter().zip(&claims[at]));
            left.extend(own.filter_map(|(link, claim)| Some((leaf(&link.name).to_owned(), claim.clone()?))));
        }
        let mut undeclared = BTreeMap::new();
        for (name, claim) in left.iter().filter(|(name, _)| !self.external.is_match(name)) {
            (job.log)(&format!("{name} is left to the package `{}`", claim.package));
            if let Some(framework) = claim.framework.filter(|it| !self.declares(it, claim)) {
                let (_, names) = undeclared.entry(framework.title).or_insert((&claim.package, Vec::new()));
                names.push(name.as_str());
            }
        }
        for (title, (package, names)) in undeclared {
            (job.warn)(&Warning::UndeclaredFramework { title, package, libraries: &names });
        }
    }

    fn declares(&self, framework: &Framework, claim: &Claim) -> bool {
        let fits =
            |name: &str, known: &str| name == known || (known.ends_with('-') && name.starts_with(known));
        let is_its = |name: &String| framework.packages.iter().any(|known| fits(name, known));
        self.declared.contains(&claim.package) || self.declared.iter().any(is_its)
    }

    /// The package that a link is left to: as the library's owner, or as one that loads it as a runtime.
    fn claim(&self, load: &Load, link: &Link, runtimes: &HashMap<Runtime, Claim>) -> Option<Claim> {
        if !link.reaches_out(load) {
            return None;
        }
        let (name, found) = (leaf(&link.name), link.found(load));
        self.owner(name, found).or_else(|| {
            let known = runtimes.get(&Runtime::Named(name.to_owned()));
            known.or_else(|| runtimes.get(&Runtime::Exactly(found?.digest))).cloned()
        })
    }

    fn owner(&self, name: &str, found: Option<&Found>) -> Option<Claim> {
        let owners = found.into_iter().flat_map(|it| self.owners.python(it.digest));
        let mut claims = owners.filter_map(|(package, folder)| {
            let framework = FRAMEWORKS.iter().find(|it| folder.starts_with(it.module));
            let is_left = framework.is_some() || self.installed.contains(&package.name);
            is_left.then(|| Claim { package: package.name.clone(), folder: Some(folder.into()), framework })
        });
        claims.next().or_else(|| {
            // It may come from an SDK, or from an input.
            let (framework, folder) = match found.and_then(|it| in_package(&it.path)) {
                Some(known) => known,
                None => of_library(name).map(|it| (it, it.folder.into()))?,
            };
            let package = framework.packages[0].into();
            Some(Claim { package, folder: Some(folder), framework: Some(framework) })
        })
    }

    /// The runtimes that the packages' libraries load, and that come with them.
    fn runtimes(&self, loads: &[Load]) -> HashMap<Runtime, Claim> {
        let mut all = HashMap::new();
        for load in loads {
            let theirs = load.iter().flat_map(|it| &it.links).filter_map(|link| match link.target {
                Target::Loaded(at) => Some((at, self.claim(load, link, &HashMap::new())?)),
                _ => None,
            });
            for (at, claim) in BTreeMap::from_iter(theirs) {
                let links = reached(load, at, |_| false).into_iter().flat_map(|at| &load[at].links);
                // A package from the index brings only what lies among the packages. Any other copy is a stranger's.
                let is_of_conda =
                    matches!(&load[at].object, Object::Found(it) if self.owners.conda(it.digest).is_some());
                let is_brought = |found: &Found| is_of_conda || site_of(&found.path).is_some();
                let runtimes = links.filter(|link| lists(RUNTIMES, leaf(&link.name)));
                for link in runtimes.filter(|link| link.found(load).is_none_or(is_brought)) {
                    let mut claim = Claim { package: claim.package.clone(), folder: None, framework: None };
                    if let Some(found) = link.found(load) {
                        claim.folder =
                            self.owners.python(found.digest).next().map(|(_, folder)| folder.into());
                        all.insert(Runtime::Exactly(found.digest), claim.clone());
                    }
                    all.insert(Runtime::Named(leaf(&link.name).to_owned()), claim);
                }
            }
        }
        all
    }
}

#[derive(PartialEq, Eq, Hash)]
enum Runtime {
    Named(String),
    /// conda links `libgomp.so.1` to LLVM's runtime.
    Exactly(Digest),
}

/// The framework in whose folder of a site-packages a library lies, and its folder from there.
fn in_package(library: &Path) -> Option<(&'static Framework, PathBuf)> {
    let folder = engine_base::paths::without_dots(library.parent()?);
    let inner = folder.strip_prefix(site_of(&folder)?).ok()?;
    Some((FRAMEWORKS.iter().find(|it| inner.starts_with(it.module))?, inner.to_owned()))
}

/// The folder of Python packages that holds a path.
fn site_of(path: &Path) -> Option<&Path> {
    path.ancestors().find(|it| it.ends_with("site-packages") || it.ends_with("dist-packages"))
}
