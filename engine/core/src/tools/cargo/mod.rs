//! The crates of a stage that runs cargo. They become one more stage, which is among that stage's tools.
//!
//! `survey` finds the project's workspaces, `lockfile` reads and writes cargo's list of crates, `program` runs the
//! user's cargo to choose and download them, and `vendor` lays them out.

mod lockfile;
mod program;
mod survey;
mod vendor;

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use engine_base::text;
use engine_store::Digest;

pub use self::program::Cargo;
pub use self::survey::Survey;
use self::survey::Workspace;
pub use self::vendor::{Crates, STAGE};
use super::pinned::{Crate, LockFile, PinnedCrates, Pinner, forbidden};
use crate::model::Event;

impl Survey {
    /// The recipe, if the project needs any crate. Those that no `Cargo.lock` names are pinned in `lock`.
    pub fn crates(
        &self,
        pinner: &Pinner,
        cargo: impl Fn() -> Result<Cargo>,
        lock: &std::path::Path,
    ) -> Result<Option<Crates>> {
        let (mut lists, file) = (BTreeSet::new(), LockFile::new(&pinner.installer, lock));
        for workspace in &self.workspaces {
            lists.insert(match workspace.lock {
                Some(digest) => {
                    let name = workspace.folder.join("Cargo.lock");
                    lockfile::parse(&text::decode(&pinner.installer.store.read(digest)?, &name)?, &name)?
                }
                None if workspace.has_only_paths => continue,
                None => pinned(pinner, &cargo, &file, self.tree, workspace)?,
            });
        }
        lists.retain(|list| !list.is_empty());
        if lists.is_empty() {
            return Ok(None);
        }
        Ok(Some(Crates::new(lists, &self.registries, cargo()?)?))
    }
}

/// Changes as few pins as the manifests allow.
fn pinned(
    pinner: &Pinner,
    cargo: impl Fn() -> Result<Cargo>,
    file: &LockFile,
    tree: Digest,
    Workspace { folder, name, manifests, .. }: &Workspace,
) -> Result<BTreeSet<Crate>> {
    let (installer, before) = (&pinner.installer, file.read()?.crates.remove(name).unwrap_or_default());
    if before.manifests == *manifests {
        return Ok(before.packages);
    }
    let (manifest, shown) = (folder.join("Cargo.toml"), file.shown.display());
    if pinner.locked {
        bail!(forbidden(&format!(
            "there is no Cargo.lock, {shown} does not pin the crates that {} asks for",
            manifest.display()
        )));
    }
    let copy = installer.store.scratch()?;
    installer.store.checkout(tree, copy.path())?;
    let list = copy.path().join(folder).join("Cargo.lock");
    std::fs::write(&list, lockfile::render(&before.packages, None))?;
    let verb: &[_] =
        if before.packages.is_empty() { &["generate-lockfile"] } else { &["update", "--workspace"] };
    cargo()?
        .run(installer, verb, &copy.path().join(&manifest))
        .with_context(|| format!("cannot choose the crates for {}", manifest.display()))?;
    let packages = lockfile::parse(&text::read(&list)?, &list)?;
    let detail = format!("{} crates in {shown}", packages.len());
    let entry = PinnedCrates { manifests: manifests.clone(), packages };
    let entry = file.update(|lock| {
        // Another process may have been first.
        lock.crates.retain(|other, it| other != name || it.manifests == *manifests);
        Ok(lock.crates.entry(name.clone()).or_insert(entry).clone())
    })?;
    installer.events.emit(Event::Tools { verb: "pinned", name, detail: &detail });
    Ok(entry.packages)
}
