//! Proof by `stat` alone that a laid-out tree is as it was made.
//!
//! A seal is a hash over what `stat` says of all entries, and the id of this boot. While it holds,
//! nothing was edited and nothing was lost in a power cut.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use bincode::{Decode, Encode};
use rayon::prelude::*;

use crate::blobs::LARGE;
use crate::hashing::holds;
use crate::{Costless, Digest, FIXED_TIME, Node, Store, Table};

pub(crate) const SEALS: Table<Seal> = Table::new("seal-2");

pub(crate) static BOOT: LazyLock<Vec<u8>> = LazyLock::new(|| {
    // With no boot id, no seal outlives this process.
    fs::read("/proc/sys/kernel/random/boot_id")
        .unwrap_or_else(|_| format!("{:?}", std::time::SystemTime::now()).into())
});

#[derive(PartialEq, Encode, Decode)]
pub(crate) struct Seal {
    hash: Digest,
    /// The `ctime` of each large file. It also moves when another view links to the same blob, so
    /// a new one costs a hash of that file and not of the whole tree.
    large: Vec<[i64; 2]>,
}

type Large = Vec<(PathBuf, [i64; 2])>;

impl Seal {
    /// `None` if the folder is missing or unreadable, or if a file no longer has its fixed time.
    pub fn of(folder: &Path) -> Option<Self> {
        walk(folder)
            .map(|(hash, large)| Self { hash, large: large.into_iter().map(|(_, time)| time).collect() })
    }
}

impl Store {
    /// Whether the folder's seal, under this key, shows that it holds the tree.
    pub(crate) fn is_sealed(&self, key: Digest, folder: &Path, root: Digest) -> bool {
        self.holding_seal(key, folder, root).is_some()
    }

    pub(crate) fn holding_seal(&self, key: Digest, folder: &Path, root: Digest) -> Option<Seal> {
        let kept = self.load(&SEALS, key, true)?;
        let (hash, large) = walk(folder).filter(|(hash, _)| *hash == kept.hash)?;
        let is_whole = |path: &Path| {
            let node = self.find(root, path.strip_prefix(folder).or_miss().unwrap_or(path), None);
            matches!(node, Ok(Some(Node::File { digest, .. })) if holds(path, digest))
        };
        if !large.iter().zip(&kept.large).all(|((path, now), before)| now == before || is_whole(path)) {
            return None;
        }
        let now = Seal { hash, large: large.into_iter().map(|(_, time)| time).collect() };
        if now != kept {
            self.put(&SEALS, key, &now).or_do_without();
        }
        Some(now)
    }
}

fn walk(folder: &Path) -> Option<(Digest, Large)> {
    let mut entries = Vec::new();
    for entry in fs::read_dir(folder).or_miss()? {
        let entry = entry.or_miss()?;
        entries.push((entry.file_name(), entry.metadata().or_miss()?));
    }
    entries.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
    let (mut bytes, mut folders, mut large) =
        (Vec::with_capacity(entries.len() * 64), Vec::new(), Vec::new());
    for (name, found) in &entries {
        let mut changed = [found.ctime(), found.ctime_nsec()];
        if found.is_dir() {
            folders.push(folder.join(name));
        } else if found.mtime() != FIXED_TIME {
            return None;
        } else if found.len() >= LARGE {
            large.push((folder.join(name), std::mem::take(&mut changed)));
        }
        bytes.extend(name.as_encoded_bytes());
        bytes.push(0);
        for number in [found.ino(), found.len(), found.mode().into(), changed[0] as u64, changed[1] as u64] {
            bytes.extend(number.to_le_bytes());
        }
    }
    let inner: Option<Vec<_>> = match folders.len() > 8 {
        true => folders.par_iter().map(|inner| walk(inner)).collect(),
        false => folders.iter().map(|inner| walk(inner)).collect(),
    };
    for (hash, more) in inner? {
        bytes.extend(hash.0);
        large.extend(more);
    }
    Some((Digest::of_fields("seal", [&bytes, &*BOOT]), large))
}
