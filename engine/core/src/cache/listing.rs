//! A listing: the folders of some trees, and the objects in which their files lie.
//!
//! Small files share an object, so that they do not cost a round trip each. A large file is cut into
//! objects of its own, which are the same for every tree that has it. The listing is cut likewise.

use std::collections::HashSet;

use anyhow::Result;
use bincode::{Decode, Encode};
use engine_store::{Digest, Node, Store};

/// The most that an object holds, before it is compressed.
pub(super) const OBJECT: usize = 2 << 20;
/// A file of this size or more shares no object.
pub(super) const LARGE: u64 = 256 << 10;
/// About ten million files.
pub(super) const LARGEST_LISTING: usize = 1 << 30;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Encode, Decode)]
pub(super) struct Object {
    /// Of its content.
    pub digest: Digest,
    /// The size of its file in the cache.
    pub stored: u32,
}

/// The objects that hold a listing.
#[derive(Clone, PartialEq, Encode, Decode)]
pub(super) struct Parcel(pub Vec<Object>);

#[derive(Encode, Decode)]
pub(super) struct Listing {
    /// As the store encodes them.
    pub folders: Vec<Vec<u8>>,
    pub packs: Vec<Pack>,
}

/// Blobs, one after another, and the objects that they fill: several in one, or one in several.
#[derive(Clone, Encode, Decode)]
pub(super) struct Pack {
    pub blobs: Blobs,
    pub objects: Vec<Object>,
}

impl Pack {
    pub fn size(&self) -> u64 {
        self.blobs.iter().fold(0, |all, (_, size)| all.saturating_add(*size))
    }
}

/// Each with its size.
pub(super) type Blobs = Vec<(Digest, u64)>;

/// The folders and the files that some trees consist of, each once, in the order of paths.
pub(super) fn pieces(store: &Store, trees: &[Digest]) -> Result<(Vec<Digest>, Blobs)> {
    let (mut folders, mut seen_folders) = (Vec::new(), HashSet::new());
    let (mut files, mut seen_files) = (Vec::new(), HashSet::new());
    let mut pending: Vec<_> = trees.iter().rev().copied().collect();
    while let Some(folder) = pending.pop() {
        if !seen_folders.insert(folder) {
            continue;
        }
        folders.push(folder);
        let first = pending.len();
        for node in store.tree(folder)?.values() {
            match *node {
                Node::Folder(inner) => pending.push(inner),
                Node::File { digest, size, .. } if seen_files.insert(digest) => files.push((digest, size)),
                _ => {}
            }
        }
        pending[first..].reverse();
    }
    Ok((folders, files))
}
