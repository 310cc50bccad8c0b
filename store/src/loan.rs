//! Trees that are lent to a sandbox which cannot mount them.
//!
//! Such a sandbox needs the very folder, so each borrower has a copy of its own. A copy is moved to where it is
//! wanted and back again. Between loans it is a view, in the first of the areas `lent-0`, `lent-1`, … that lacks it.

use std::fs;
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use crate::checkout::Style;
use crate::error::During;
use crate::seal::{SEALS, Seal};
use crate::view::{ROLES, WORTH_KEEPING, view_key};
use crate::{Costless, Digest, Result, Store, remove_all};

pub(crate) const LENT: &str = "lent-";
const MOST_COPIES: usize = 256;

/// The tree goes back to the store when this is dropped.
pub struct Loan<'a> {
    store: &'a Store,
    root: Digest,
    at: PathBuf,
    /// From before the loan, so it breaks if the borrower changes anything.
    seal: Option<Seal>,
}

impl Store {
    /// Puts the tree in the place of the empty folder `at`, which lies in a [`crate::Scratch`], as files of the user
    /// and the group with the number `owner`. `role` is as for [`Store::mountable_as`].
    pub fn lend(&self, root: Digest, role: Option<Digest>, owner: u32, at: &Path) -> Result<Loan<'_>> {
        let loan = |seal| Loan { store: self, root, at: at.to_owned(), seal };
        if let Some(seal) = self.take_copy(root, at)? {
            return Ok(loan(Some(seal)));
        }
        let last = role.and_then(|role| self.peek(&ROLES, role));
        let last = match last.filter(|it| !self.is_wary() && self.holds_blob(*it)) {
            Some(last) => self.take_copy(last, at)?.map(|_| last),
            None => None,
        };
        let weight = self.lay_out(last, root, at, Style::Lent(owner))?;
        if let Some(role) = role.filter(|_| last.is_some() || weight >= WORTH_KEEPING) {
            self.put(&ROLES, role, &root)?;
        }
        hand_over(at, owner)?;
        Ok(loan(Seal::of(at)))
    }

    pub(crate) fn lending_areas(&self) -> impl Iterator<Item = String> + use<> {
        self.names_in(&self.root).into_iter().filter(|it| it.starts_with(LENT))
    }

    /// Moves a copy that is whole to the empty folder `at`.
    fn take_copy(&self, root: Digest, at: &Path) -> Result<Option<Seal>> {
        for area in self.lending_areas() {
            let (path, key) = (self.view_path(&area, root), view_key(&area, root));
            // A collection that had begun to remove it would go on in its new place.
            self.presence.hold(key).during("lock", &path)?;
            if fs::rename(&path, at).is_err() {
                continue;
            } else if let Some(seal) = self.holding_seal(key, at, root) {
                return Ok(Some(seal));
            }
            remove_all(at).and_then(|()| fs::create_dir(at)).during("write", at)?;
        }
        Ok(None)
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        let (Self { store, root, at, .. }, Some(seal)) = (&*self, &self.seal) else { return };
        let mut areas = (0..MOST_COPIES).map(|number| format!("{LENT}{number}"));
        // A folder cannot replace one that has files.
        if let Some(area) = areas.find(|area| store.publish(at, &store.view_path(area, *root)).is_ok())
            && store.peek(&SEALS, view_key(&area, *root)).as_ref() != Some(seal)
        {
            store.put(&SEALS, view_key(&area, *root), seal).or_do_without();
        }
    }
}

/// Gives all that lies at `path` to the user and the group with this number.
pub fn hand_over(path: &Path, owner: u32) -> Result<()> {
    let found = path.symlink_metadata().during("read", path)?;
    if (found.uid(), found.gid()) != (owner, owner) {
        lchown(path, Some(owner), Some(owner)).during("change the owner of", path)?;
    }
    if !found.is_dir() {
        return Ok(());
    }
    let paths: std::io::Result<Vec<_>> =
        fs::read_dir(path).and_then(|all| all.map(|it| Ok(it?.path())).collect());
    paths.during("list", path)?.par_iter().try_for_each(|inner| hand_over(inner, owner))
}
