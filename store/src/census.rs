//! A list of all that the store holds, and what each part leads to.
//!
//! The store does not know the types of records, so it follows them as Nix follows its files: whatever
//! looks like the digest of a blob or the key of a record, in bytes or in hexadecimal, is a reference.
//! A new table therefore needs no code here, and a doubt keeps too much rather than too little.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use crate::loan::LENT;
use crate::presence::milliseconds;
use crate::seal::SEALS;
use crate::view::{MOUNTS, OUTPUTS, view_key};
use crate::{Costless, Digest, Node, Store, tree};

pub(crate) const BLOBS: &str = "blobs";
pub(crate) const FAILED: &str = "failed";
pub(crate) const SPARES: &str = "spares";

/// A blob, a record, a view, or a folder that a stage has left.
#[derive(Clone)]
pub struct Entry {
    /// A record's table, or else the folder of the store that holds it.
    pub kind: String,
    pub name: Digest,
    /// On the disk. A file with several names counts with its blob, or else with the view that was made last.
    pub bytes: u64,
    /// Its last use, in milliseconds since 1970.
    pub(crate) used: u64,
}

impl Entry {
    pub fn is_view(&self) -> bool {
        [MOUNTS, OUTPUTS].contains(&&*self.kind) || self.kind.starts_with(LENT)
    }

    pub fn is_blob(&self) -> bool {
        self.kind == BLOBS
    }

    pub fn is_failure(&self) -> bool {
        self.kind == FAILED
    }

    /// Whether it is a folder that a stage has left. Its name says nothing of its files, and is claimed while it is in use.
    pub fn is_left_over(&self) -> bool {
        self.is_failure() || self.kind == SPARES
    }

    pub(crate) fn is_record(&self) -> bool {
        !self.is_view() && !self.is_blob() && !self.is_left_over()
    }

    pub(crate) fn path(&self, store: &Store) -> PathBuf {
        match () {
            () if self.is_blob() => store.blob_path(self.name),
            () if self.is_record() => store.record_path(&self.kind, self.name),
            () => store.root.join(format!("{}/{}", self.kind, self.name)),
        }
    }

    /// A record's use is its `mtime`. That of all else is fixed, so their `ctime` serves.
    pub(crate) fn time_in(&self, found: &Metadata) -> u64 {
        match self.is_record() {
            true => milliseconds(found.mtime(), found.mtime_nsec()),
            false => milliseconds(found.ctime(), found.ctime_nsec()),
        }
    }
}

pub struct Census<'a> {
    store: &'a Store,
    pub entries: Vec<Entry>,
    blobs: HashMap<Digest, usize>,
    /// Records by their key, and views by their seal's.
    keyed: HashMap<Digest, Vec<usize>>,
    /// A bit for the first three bytes of each of those digests.
    sieve: Vec<u64>,
    pub(crate) is_marked: Vec<bool>,
    /// Blobs that were read, to see whether they are folders.
    opened: HashSet<usize>,
}

/// The space at a path, without files that have another name. `shared` gets the inode and the space of those.
pub(crate) fn space(path: &Path, found: &Metadata, shared: &mut Vec<(u64, u64)>) -> u64 {
    let own = found.blocks() * 512;
    if found.is_dir() {
        let of = |entry: fs::DirEntry| Some(space(&entry.path(), &entry.metadata().or_miss()?, shared));
        return own + fs::read_dir(path).into_iter().flatten().flatten().filter_map(of).sum::<u64>();
    }
    shared.extend((found.nlink() > 1).then(|| (found.ino(), own)));
    if found.nlink() > 1 { 0 } else { own }
}

fn sieve_place(start: &[u8]) -> (usize, u64) {
    let number = usize::from(start[0]) << 16 | usize::from(start[1]) << 8 | usize::from(start[2]);
    (number / 64, 1 << (number % 64))
}

impl<'a> Census<'a> {
    pub fn take(store: &'a Store) -> Self {
        let lent = Vec::from_iter(store.lending_areas());
        let under =
            |top: &'static str| store.names_in(&store.root.join(top)).into_iter().map(move |it| (top, it));
        let areas = [MOUNTS, OUTPUTS, FAILED, SPARES].into_iter().chain(lent.iter().map(String::as_str));
        let places = under("records")
            .chain(under(BLOBS))
            .map(|(top, inner)| -> (&str, _) { (top, inner) })
            .chain(areas.map(|it| (it, String::new())));
        let list = |(top, inner): (&str, String)| {
            let (kind, start) = if top == "records" { (&*inner, "") } else { (top, &*inner) };
            let entry = |name: String| {
                let name = format!("{start}{name}").parse().or_miss()?;
                Some(Entry { kind: kind.to_owned(), name, bytes: 0, used: 0 })
            };
            store
                .names_in(&store.root.join(top).join(&inner))
                .into_iter()
                .filter_map(entry)
                .collect::<Vec<_>>()
        };
        let measure = |entry: Entry| {
            let path = entry.path(store);
            let found = store.seen(&path, path.symlink_metadata())?;
            let mut shared = Vec::new();
            let bytes = space(&path, &found, &mut shared);
            Some((Entry { bytes, used: entry.time_in(&found), ..entry }, shared))
        };
        let (mut entries, shared): (Vec<_>, Vec<_>) =
            Vec::from_iter(places).into_par_iter().flat_map(list).filter_map(measure).unzip();
        let (mut sharers, mut counted) =
            (Vec::from_iter((0..entries.len()).filter(|at| !shared[*at].is_empty())), HashSet::new());
        sharers.sort_by_key(|at| (!entries[*at].is_blob(), std::cmp::Reverse(entries[*at].used)));
        for at in sharers {
            entries[at].bytes +=
                shared[at].iter().filter(|it| counted.insert(it.0)).map(|it| it.1).sum::<u64>();
        }

        let (mut blobs, mut keyed, mut sieve) =
            (HashMap::new(), HashMap::<_, Vec<_>>::new(), vec![0; 1 << 18]);
        for (at, entry) in entries.iter().enumerate() {
            match entry.is_blob() {
                true => drop(blobs.insert(entry.name, at)),
                false if entry.is_view() => {
                    keyed.entry(view_key(&entry.kind, entry.name)).or_default().push(at)
                }
                false if entry.is_record() => keyed.entry(entry.name).or_default().push(at),
                false => {}
            }
            let (word, bit) = sieve_place(entry.name.as_ref());
            sieve[word] |= bit;
        }
        Self {
            store,
            is_marked: vec![false; entries.len()],
            entries,
            blobs,
            keyed,
            sieve,
            opened: HashSet::new(),
        }
    }

    pub fn bytes(&self, entries: &[usize]) -> u64 {
        entries.iter().map(|at| self.entries[*at].bytes).sum()
    }

    pub(crate) fn all_bytes(&self) -> u64 {
        self.entries.iter().map(|it| it.bytes).sum()
    }

    /// The records that have this key.
    pub fn with_key(&self, key: Digest) -> &[usize] {
        self.keyed.get(&key).map_or(&[], Vec::as_slice)
    }

    pub fn blob(&self, digest: Digest) -> Option<usize> {
        self.blobs.get(&digest).copied()
    }

    /// An output that a user can open, and its files.
    pub fn output(&self, tree: Digest) -> Vec<usize> {
        self.with_key(view_key(OUTPUTS, tree)).iter().copied().chain(self.blob(tree)).collect()
    }

    pub fn unmarked(&self) -> Vec<usize> {
        (0..self.entries.len()).filter(|at| !self.is_marked[*at]).collect()
    }

    /// Marks these entries and all that they lead to, and gives those that were not marked before.
    /// Only a record of a table that `follows_keys` accepts leads to other records.
    pub fn mark(
        &mut self,
        start: impl IntoIterator<Item = usize>,
        follows_keys: &dyn Fn(&str) -> bool,
    ) -> Vec<usize> {
        // With each entry, whether it may be a folder.
        let mut pending: Vec<_> = start.into_iter().map(|at| (at, true)).collect();
        let mut marked = Vec::new();
        while let Some((at, may_be_folder)) = pending.pop() {
            let entry = &self.entries[at];
            if entry.is_blob() && may_be_folder && self.opened.insert(at) {
                pending.extend(self.children(entry.name));
            }
            if std::mem::replace(&mut self.is_marked[at], true) {
                continue;
            }
            marked.push(at);
            let mut add = |entries: &[usize]| pending.extend(entries.iter().map(|at| (*at, true)));
            if entry.is_view() {
                add(self.with_key(view_key(&entry.kind, entry.name)));
                add(self.blob(entry.name).as_slice());
            } else if entry.kind == SEALS.name() {
                add(self.with_key(entry.name));
            } else if entry.is_record() {
                let (path, is_followed) = (entry.path(self.store), follows_keys(&entry.kind));
                let bytes = self.store.seen(&path, fs::read(&path)).unwrap_or_default();
                for digest in self.references(&bytes).into_iter().chain([entry.name]) {
                    add(self.blob(digest).filter(|_| digest != entry.name).as_slice());
                    add(if is_followed { self.with_key(digest) } else { &[] });
                }
            }
        }
        marked
    }

    pub fn unmark(&mut self, entries: &[usize]) {
        for at in entries {
            self.is_marked[*at] = false;
            self.opened.remove(at);
        }
    }

    fn children(&self, blob: Digest) -> Vec<(usize, bool)> {
        let read = || {
            let (store, path, mut bytes) =
                (self.store, self.store.blob_path(blob), vec![0; tree::MAGIC.len()]);
            let mut file = store.seen(&path, File::open(&path))?;
            store.seen(&path, file.read_exact(&mut bytes)).filter(|()| bytes == tree::MAGIC)?;
            store.seen(&path, file.read_to_end(&mut bytes))?;
            tree::decode(&bytes)
        };
        let child = |node| match node {
            Node::File { digest, .. } => Some((self.blob(digest)?, false)),
            Node::Folder(digest) => Some((self.blob(digest)?, true)),
            Node::Link(_) => None,
        };
        read().into_iter().flat_map(|it| it.into_values()).filter_map(child).collect()
    }

    /// All that may be a digest of the store's, and some that is not.
    fn references(&self, bytes: &[u8]) -> Vec<Digest> {
        let passes = |it: &&[u8]| {
            let (word, bit) = sieve_place(it);
            self.sieve[word] & bit != 0
        };
        let raw = bytes.windows(32).filter(passes).filter_map(|it| Some(Digest(it.try_into().or_miss()?)));
        // The byte before or after a digest may happen to be a digit too.
        let runs = bytes.split(|byte| !byte.is_ascii_hexdigit()).filter(|run| run.len() < 72);
        raw.chain(
            runs.flat_map(|run| run.windows(64))
                .filter_map(|it| str::from_utf8(it).or_miss()?.parse().or_miss()),
        )
        .collect()
    }
}
