//! Trees that stay laid out in the store, for sandboxes to mount and for users to open.
//!
//! A view's *seal* is a hash over what `stat` says of all its entries, and the id of this boot. While
//! the seal holds, nothing was edited and nothing was lost in a power cut. When it breaks, the view
//! is hashed again, and is replaced if it differs.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use rayon::prelude::*;

use crate::checkout::Style;
use crate::{Digest, FIXED_TIME, Import, Result, Store, Table, remove_all};

pub(crate) const SEALS: Table<Digest> = Table::new("seal-1");
pub(crate) const MOUNTS: &str = "mounts";
pub(crate) const OUTPUTS: &str = "outputs";

/// Names a view's seal and its claim.
pub(crate) fn view_key(area: &str, root: Digest) -> Digest {
    Digest::of_fields(area, [root])
}

static BOOT: LazyLock<Vec<u8>> = LazyLock::new(|| {
    // With no boot id, no seal outlives this process.
    fs::read("/proc/sys/kernel/random/boot_id")
        .unwrap_or_else(|_| format!("{:?}", std::time::SystemTime::now()).into())
});

impl Store {
    /// A folder with the tree in it, to be mounted read-only. Its files may share storage with blobs.
    pub fn mountable(&self, root: Digest) -> Result<PathBuf> {
        self.view(MOUNTS, root, Style::Mounted)
    }

    /// A folder with the tree in it, for a user.
    pub fn shown(&self, root: Digest) -> Result<PathBuf> {
        self.view(OUTPUTS, root, Style::Shown)
    }

    /// The tree of the output at `path`, if that is one of this store's.
    pub fn shown_at(&self, path: &Path) -> Option<Digest> {
        let is_own = path.parent()?.canonicalize().ok()? == self.root.join(OUTPUTS);
        path.file_name()?.to_str()?.parse().ok().filter(|_| is_own)
    }

    fn view(&self, area: &str, root: Digest, style: Style) -> Result<PathBuf> {
        let path = self.root.join(format!("{area}/{root}"));
        let checked = self.views.lock().unwrap().entry(path.clone()).or_default().clone();
        let mut checked = checked.lock().unwrap();
        let key = view_key(area, root);
        if !*checked {
            self.presence.hold(key);
        }
        let is_sealed = || self.load(&SEALS, key, true).is_some_and(|kept| Some(kept) == seal(&path, style));
        if !*checked && !is_sealed() {
            let _claim = self.claim(key)?;
            if !is_sealed() {
                let fresh = self.restore(&path, root, style)?;
                fresh.map_or(Ok(()), |fresh| self.put(&SEALS, key, &fresh))?;
            }
        }
        *checked = true;
        Ok(path)
    }

    /// Reads every file.
    pub(crate) fn is_laid_out(&self, path: &Path, root: Digest) -> bool {
        self.import(path, Import { hash_only: true, ..Import::default() }).ok() == Some(root)
    }

    /// Makes the view right, and gives its seal.
    fn restore(&self, path: &Path, root: Digest, style: Style) -> Result<Option<Digest>> {
        // A view that is still right stays, since other processes may be using it.
        let before = seal(path, style);
        if before.is_some() && self.is_laid_out(path, root) {
            return Ok(before);
        }
        let fresh = self.scratch()?;
        self.lay_out(root, fresh.path(), style)?;
        let old = self.temporary_name()?;
        let replaces = fs::rename(path, &old).is_ok();
        self.publish(fresh.path(), path)?;
        if replaces {
            let _ = remove_all(&old);
        }
        Ok(seal(path, style))
    }
}

/// `None` if the folder is missing or unreadable, or if a file no longer has its fixed time.
fn seal(folder: &Path, style: Style) -> Option<Digest> {
    let mut entries = Vec::new();
    for entry in fs::read_dir(folder).ok()? {
        let entry = entry.ok()?;
        entries.push((entry.file_name(), entry.metadata().ok()?));
    }
    entries.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
    let mut bytes = Vec::with_capacity(entries.len() * 64);
    let mut folders = Vec::new();
    for (name, found) in &entries {
        if found.is_dir() {
            folders.push(folder.join(name));
        } else if found.mtime() != FIXED_TIME {
            return None;
        }
        // Linking a blob into another view changes its ctime, but not its content.
        let shared = style == Style::Mounted && found.is_file() && found.nlink() > 1;
        let changed = if shared { [0, 0] } else { [found.ctime() as u64, found.ctime_nsec() as u64] };
        bytes.extend(name.as_encoded_bytes());
        bytes.push(0);
        for number in [found.ino(), found.len(), found.mode().into(), changed[0], changed[1]] {
            bytes.extend(number.to_le_bytes());
        }
    }
    let inner: Option<Vec<Digest>> = match folders.len() > 8 {
        true => folders.par_iter().map(|inner| seal(inner, style)).collect(),
        false => folders.iter().map(|inner| seal(inner, style)).collect(),
    };
    inner?.iter().for_each(|seal| bytes.extend(seal.0));
    Some(Digest::of_fields("seal", [&bytes, &*BOOT]))
}
