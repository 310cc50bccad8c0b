//! A pinned toolchain on this machine, and how the packages of an index plug into it.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use anyhow::Result;
use engine_store::Digest;

use super::lock_file::LockFile;
use super::{Installer, Pinner};
use crate::model::{Neighbour, Package, PinnedTools, Platform, Prefix, Toolchain};
use crate::tools::guest::Guest;

/// Finds the interpreter that a toolchain's `pypi` packages are for.
pub trait Index: Send + Sync {
    /// The first that these tools have, or else the host's.
    fn among(&self, pinner: &Pinner, neighbours: &[Neighbour]) -> Result<Arc<dyn Interpreter>>;
    /// The one among a toolchain's own conda packages. It runs in `guest`, if it is for another processor.
    fn in_conda(
        &self,
        installer: &Installer,
        prefix: &Prefix,
        guest: Option<Guest>,
        packages: &[Package],
    ) -> Result<Arc<dyn Interpreter>>;
    fn is_source(&self, package: &Package) -> bool;
    /// Refuses a stage with these programs, if it could not use the packages of one of its toolchains.
    fn check_together(
        &self,
        toolchains: &[Arc<Toolchain>],
        programs: &BTreeMap<String, String>,
    ) -> Result<()>;
}

/// Builds a package of which an index has only the source.
pub trait Builder: Send + Sync {
    /// The output of a stage that builds it for a toolchain, whose conda packages are `conda`.
    fn build(&self, tools: &PinnedTools, conda: &[Package], source: &Package) -> Result<Digest>;
}

/// What has been built of each package that is pinned as its source.
pub type Built = BTreeMap<Package, Digest>;

pub enum Choice {
    Packages(Vec<Package>),
    /// Nothing can be chosen until this has been built, since only then are its own requirements known.
    AfterBuilding(Package),
}

pub trait Interpreter {
    /// With its version. It names the toolchain's entry in the lock file.
    fn name(&self) -> &str;
    /// All of it that shapes an installed toolchain.
    fn ingredients(&self) -> Vec<Digest>;
    /// The packages that it has from other toolchains, as `name==version`.
    fn provided(&self) -> Vec<String>;
    /// Whether it can use a package. The lock may come from a newer machine.
    fn takes(&self, package: &Package) -> bool;
    /// Chooses packages, and prefers those in `keep`.
    fn choose(
        &self,
        installer: &Installer,
        wanted: &[String],
        keep: &[Package],
        built: &Built,
    ) -> Result<Choice>;
    /// The toolchain, with the packages added to its folder.
    fn install(
        &self,
        installer: &Installer,
        name: &str,
        packages: &[Package],
        built: &Built,
        prefix: Prefix,
    ) -> Result<Toolchain>;
}

pub(super) struct Pinning<'a> {
    pub tools: &'a PinnedTools,
    pub file: LockFile<'a>,
    /// What `pypi` is for if there is no conda package.
    pub interpreter: Option<Arc<dyn Interpreter>>,
    /// What runs its own interpreter, if that is for another processor.
    pub emulator: Option<Prefix>,
}

impl Deref for Pinning<'_> {
    type Target = PinnedTools;

    fn deref(&self) -> &PinnedTools {
        self.tools
    }
}

impl Pinning<'_> {
    pub fn provided(&self) -> Vec<String> {
        self.interpreter.iter().flat_map(|it| it.provided()).collect()
    }

    /// Which of the toolchain's entries in the lock file serves this machine.
    pub fn target(&self) -> String {
        let interpreter = self.interpreter.as_ref().map(|it| format!("-{}", it.name()));
        self.machine() + &interpreter.unwrap_or_default()
    }

    /// As [`Self::target`], for any interpreter.
    pub fn machine(&self) -> String {
        match self.platform.is_foreign() {
            true => format!("{}-for-{}", Platform::HOST.subdir(), self.platform.arch()),
            false => self.platform.subdir().to_owned(),
        }
    }

    /// The key of this toolchain's record, given what pins it.
    pub fn key(&self, pins: Digest) -> Digest {
        let names = Digest::of_fields("names", [&self.name, &self.machine()]);
        let lists = [&self.conda, &self.pypi].map(|list| Digest::of_fields("list", list));
        let interpreter = self.interpreter.iter().flat_map(|it| it.ingredients());
        Digest::of_fields(
            if self.conda.is_empty() { "pinned tools" } else { "pinned tools 4" },
            [names, lists[0], lists[1], pins].into_iter().chain(interpreter),
        )
    }
}
