//! `pinned_tools`: packages that `engine.lock` names by hash, installed once into the store.
//!
//! A run that finds nothing new reads the lock file's bytes and one record, and parses neither.

pub mod conda;
mod downloads;
pub mod image;
mod installer;
pub mod inventory;
pub(crate) mod lock;
mod lock_file;
mod lock_lines;
mod locking;
mod pinning;
pub mod prefix;

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use engine_sandbox::layout::STAGES;
use engine_store::{Digest, Store, Table};

pub use self::installer::{Installer, Said};
use self::lock::{Entry, Lock};
pub(crate) use self::lock_file::LockFile;
pub use self::lock_file::lock_beside;
pub(crate) use self::lock_lines::{Crate, PinnedCrates};
pub(crate) use self::locking::forbidden;
use self::pinning::Pinning;
pub use self::pinning::{Builder, Built, Choice, Index, Interpreter};
use crate::model::{Package, PinnedTools, Platform, Prefix, Toolchain, ToolchainKind, ToolchainSpec};
use crate::tools::guest::Guest;

/// The version changes with the type. That in a key changes whenever the same packages would give other files.
const INSTALLED: Table<Toolchain> = Table::new("pinned-tools-2");

/// Pins toolchains, and installs them.
#[derive(Clone, Copy)]
pub struct Pinner<'a> {
    pub installer: Installer<'a>,
    pub shared: &'a dyn Shared,
    pub index: &'a dyn Index,
    pub builder: &'a dyn Builder,
    /// Whether `engine.lock` must stay as it is.
    pub locked: bool,
}

/// Toolchains that other machines have installed. They come as folders, whose files are only promised.
pub trait Shared: Send + Sync {
    fn toolchain(&self, store: &Store, name: &str, key: Digest) -> Result<Option<Toolchain>>;
    /// Whether this tree was made here, or its promise still stands.
    fn may_rely_on(&self, tree: Digest) -> bool;
    fn note_made(&self, tree: Digest);
}

impl Pinner<'_> {
    /// This waits for threads that use rayon's pool, so it must not run on that pool.
    pub fn resolve(&self, tools: &PinnedTools) -> Result<Toolchain> {
        let (store, tools) = (self.installer.store, &self.pinning(tools)?);
        let bytes = tools.file.bytes()?;
        let by_file = tools.key(Digest::of(&bytes));
        if let Some(toolchain) = self.installed(by_file) {
            return Ok(toolchain);
        }
        let found = Lock::parse(&bytes, &tools.lock)?.fitting(tools)?;
        let entry = match &found {
            Some(entry) => entry.clone(),
            None if is_bare(tools) => Entry::new(tools),
            None => self.complete(tools)?,
        };
        let (by_entry, built) = self.build_sources(tools, &entry)?;
        let toolchain = self.installed_or(&tools.name, by_entry, || self.install(tools, &entry, &built))?;
        // What is built has more inputs than the lock file.
        if found.is_some() && built.is_empty() {
            store.set(&INSTALLED, by_file, &toolchain)?;
        }
        Ok(toolchain)
    }

    /// The toolchain's name in a shared cache, and what the store has under that name.
    pub(crate) fn for_sharing(&self, spec: &ToolchainSpec) -> Result<Option<(Digest, Toolchain)>> {
        let key = match &spec.kind {
            ToolchainKind::Image(image) => {
                self.image_digest(image)?.map(|it| image::key(image, it.as_bytes()))
            }
            ToolchainKind::Pinned(tools) => {
                let tools = &self.pinning(tools)?;
                let entry = tools.file.read()?.fitting(tools)?.unwrap_or_else(|| Entry::new(tools));
                Some(self.build_sources(tools, &entry)?.0)
            }
            ToolchainKind::Host(_) | ToolchainKind::Sdk(_) => None,
        };
        Ok(key.and_then(|key| Some((key, self.installer.store.get(&INSTALLED, key)?))))
    }

    /// `None` if this machine runs the platform's programs itself.
    pub fn emulator(&self, platform: Platform, lock: &Path) -> Result<Option<Prefix>> {
        let resolved = platform.is_foreign().then(|| self.resolve(&PinnedTools::emulator(platform, lock)));
        Ok(resolved.transpose()?.and_then(|it| it.prefix))
    }

    pub fn packages(&self, tools: &PinnedTools) -> Result<Vec<Package>> {
        let lock = LockFile::new(&self.installer, &tools.lock).read()?;
        Ok(lock.get(&self.pinning(tools)?)?.into_iter().flat_map(Entry::packages).cloned().collect())
    }

    fn pinning<'t>(&'t self, tools: &'t PinnedTools) -> Result<Pinning<'t>> {
        let interpreter = tools.conda.is_empty().then(|| self.index.among(self, &tools.neighbours));
        let file = LockFile::new(&self.installer, &tools.lock);
        // It may have to be pinned, which cannot be done later, while the lock file is held.
        let has_own = !tools.conda.is_empty() && !tools.pypi.is_empty();
        let emulator = has_own.then(|| self.emulator(tools.platform, &tools.lock)).transpose()?.flatten();
        Ok(Pinning { tools, file, interpreter: interpreter.transpose()?, emulator })
    }

    /// Builds those of its packages that are pinned as sources. Also gives the key of the installed toolchain.
    fn build_sources(&self, tools: &Pinning, entry: &Entry) -> Result<(Digest, Built)> {
        let sources = entry.pypi.iter().filter(|it| self.index.is_source(it));
        let built = sources.map(|it| Ok((it.clone(), self.builder.build(tools, &entry.conda, it)?)));
        let built = built.collect::<Result<Built>>()?;
        let pins =
            built.values().fold(entry.digest(), |pins, output| Digest::of_fields("built", [pins, *output]));
        Ok((tools.key(pins), built))
    }

    /// The store's, or else a cache's, or else a new one.
    fn installed_or(
        &self,
        name: &str,
        key: Digest,
        install: impl FnOnce() -> Result<Toolchain>,
    ) -> Result<Toolchain> {
        if let Some(toolchain) = self.installed(key) {
            return Ok(toolchain);
        }
        let toolchain = self.shared.toolchain(self.installer.store, name, key)?.map_or_else(install, Ok)?;
        self.shared.note_made(toolchain.main_tree());
        self.installer.store.set(&INSTALLED, key, &toolchain)?;
        Ok(toolchain)
    }

    fn installed(&self, key: Digest) -> Option<Toolchain> {
        let (store, toolchain) = (self.installer.store, self.installer.store.get(&INSTALLED, key)?);
        let is_whole = self.shared.may_rely_on(toolchain.main_tree())
            && toolchain.trees().into_iter().all(|tree| store.trusts_tree(tree));
        is_whole.then_some(toolchain)
    }

    fn install(&self, tools: &Pinning, entry: &Entry, built: &Built) -> Result<Toolchain> {
        match self.install_conda(tools, entry)? {
            (prefix, Some(interpreter)) => {
                interpreter.install(&self.installer, &tools.name, &entry.pypi, built, prefix)
            }
            (prefix, None) => prefix::toolchain(self.installer.store, prefix),
        }
    }

    /// The conda packages, and the interpreter that the others are for.
    fn install_conda(
        &self,
        tools: &Pinning,
        entry: &Entry,
    ) -> Result<(Prefix, Option<Arc<dyn Interpreter>>)> {
        let at = format!("{STAGES}/{}", tools.name);
        if tools.conda.is_empty() {
            let tree = self.installer.store.put_tree(Default::default())?;
            return Ok((Prefix { at, tree, base: None }, tools.interpreter.clone()));
        }
        let (tree, base) = conda::install(&self.installer, tools, &at, entry)?;
        let prefix = Prefix { at, tree, base: Some(base) };
        let guest = tools.emulator.as_ref().map(|it| Guest::of_prefix(&prefix, tools.platform, it));
        let interpreter = (!tools.pypi.is_empty())
            .then(|| self.index.in_conda(&self.installer, &prefix, guest, &entry.conda));
        Ok((prefix, interpreter.transpose()?))
    }
}

/// How the names of the stages and toolchains start that build a toolchain's packages from source.
pub fn builder_prefix(toolchain: &str) -> String {
    format!("{toolchain}.sdist.")
}

/// With no package, there is nothing to pin.
fn is_bare(tools: &PinnedTools) -> bool {
    tools.conda.is_empty() && tools.pypi.is_empty()
}
