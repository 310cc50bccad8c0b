//! Trees that stay laid out in the store, for sandboxes to mount and for users to open.
//!
//! A view is trusted while its seal holds. When that breaks, it is hashed again, and is replaced if it differs.

use std::fs;
use std::path::{Path, PathBuf};

use crate::checkout::{Style, Twins};
use crate::error::During;
use crate::seal::{SEALS, Seal};
use crate::{Costless, Digest, Import, Node, Result, Store, Table, presence, remove_all};

pub(crate) const MOUNTS: &str = "mounts";
pub(crate) const OUTPUTS: &str = "outputs";

/// By a role: the large tree that had it last.
pub(crate) const ROLES: Table<Digest> = Table::new("role-1");
/// A tree with fewer files and KiB of copies together is laid out afresh, and its old view stays for when an edit is undone.
pub(crate) const WORTH_KEEPING: u64 = 1000;

/// In the same measure. A smaller output is not worth a note.
const WORTH_SHARING: u64 = 64;

/// Names a view's seal and its claim.
pub(crate) fn view_key(area: &str, root: Digest) -> Digest {
    Digest::of_fields(area, [root])
}

impl Store {
    /// A folder with the tree in it, to be mounted read-only. Its files may share storage with blobs.
    pub fn mountable(&self, root: Digest) -> Result<PathBuf> {
        self.view(MOUNTS, root, None)
    }

    /// As [`Store::mountable`], for one of a series of similar trees, such as one source after each edit.
    /// The view of the last tree in this role is changed into the new one, if no process is using it.
    pub fn mountable_as(&self, root: Digest, role: Digest) -> Result<PathBuf> {
        self.view(MOUNTS, root, Some(role))
    }

    /// A folder with the tree in it, for a user.
    pub fn shown(&self, root: Digest) -> Result<PathBuf> {
        self.view(OUTPUTS, root, None)
    }

    /// As [`Store::shown`], for one of a series of similar trees. It shares the files that the last one has too.
    pub fn shown_as(&self, root: Digest, role: Digest) -> Result<PathBuf> {
        self.view(OUTPUTS, root, Some(view_key(OUTPUTS, role)))
    }

    /// The tree of the output at `path`, if that is one of this store's.
    pub fn shown_at(&self, path: &Path) -> Option<Digest> {
        let is_own = path.parent()?.canonicalize().or_miss()? == self.root.join(OUTPUTS);
        path.file_name()?.to_str()?.parse().or_miss().filter(|_| is_own)
    }

    pub(crate) fn view_path(&self, area: &str, root: Digest) -> PathBuf {
        self.root.join(format!("{area}/{root}"))
    }

    fn view(&self, area: &str, root: Digest, role: Option<Digest>) -> Result<PathBuf> {
        let (path, key) = (self.view_path(area, root), view_key(area, root));
        if self.views.lock().unwrap().contains(&key) {
            return Ok(path);
        }
        self.presence.hold(key).during("lock", &path)?;
        if !self.is_sealed(key, &path, root) {
            let _claim = self.claim(key)?;
            if !self.is_sealed(key, &path, root) {
                let style = if area == MOUNTS { Style::Mounted } else { Style::Shown(&Twins::new()) };
                self.restore(&path, root, style, role)?
                    .map_or(Ok(()), |seal| self.put(&SEALS, key, &seal))?;
            }
        }
        self.views.lock().unwrap().insert(key);
        Ok(path)
    }

    /// Reads every file.
    pub(crate) fn is_laid_out(&self, path: &Path, root: Digest) -> bool {
        self.import(path, Import { hash_only: true, ..Import::default() }).or_miss() == Some(root)
    }

    /// Makes the view right, and gives its seal.
    fn restore(&self, path: &Path, root: Digest, style: Style, role: Option<Digest>) -> Result<Option<Seal>> {
        // A view that is still right stays, since other processes may be using it.
        let before = Seal::of(path);
        if before.is_some() && self.is_laid_out(path, root) {
            return Ok(before);
        }
        let fresh = self.scratch()?;
        let last = role.and_then(|role| self.peek(&ROLES, role));
        let is_worth_keeping = match style {
            Style::Shown(_) => {
                let twins = last.map(|last| self.files_of_output(last)).unwrap_or_default();
                self.lay_out(None, root, fresh.path(), Style::Shown(&twins))? >= WORTH_SHARING
            }
            _ => {
                let last = last.filter(|last| self.take_over(*last, fresh.path()));
                self.lay_out(last, root, fresh.path(), style)? >= WORTH_KEEPING || last.is_some()
            }
        };
        if let Some(role) = role.filter(|_| is_worth_keeping) {
            self.put(&ROLES, role, &root)?;
        }
        let old = self.temporary_name()?;
        let replaces = fs::rename(path, &old).is_ok();
        self.publish(fresh.path(), path)?;
        if replaces {
            remove_all(&old).or_do_without();
        }
        Ok(Seal::of(path))
    }

    /// Empty if the output is gone.
    fn files_of_output(&self, root: Digest) -> Twins {
        let folder = self.view_path(OUTPUTS, root);
        let leaves =
            (folder.exists() && self.holds_blob(root)).then(|| self.leaves(root).or_miss()).flatten();
        let file = |(path, node)| match node {
            Node::File { digest, executable, .. } => Some(((digest, executable), folder.join(path))),
            _ => None,
        };
        leaves.into_iter().flatten().filter_map(file).collect()
    }

    /// Moves a view that is whole and not in use to the empty folder `destination`.
    fn take_over(&self, root: Digest, destination: &Path) -> bool {
        let (path, key) = (self.view_path(MOUNTS, root), view_key(MOUNTS, root));
        // Its folders are needed, to see what differs.
        if self.is_wary() || !self.holds_blob(root) || !self.is_sealed(key, &path, root) {
            return false;
        }
        let is_taken =
            presence::shut_out(&self.root, key).is_some_and(|_lock| fs::rename(&path, destination).is_ok());
        if is_taken {
            self.remove(&SEALS, key).or_do_without();
        }
        is_taken
    }
}
