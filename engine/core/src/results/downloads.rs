//! The bytes of pinned downloads in the store: a file, or the pack of a repository.

use anyhow::Result;
use engine_store::{Digest, Node, Store, Table};

/// By the digest of the pins' answers: a tree that holds only [`FILE`].
const DOWNLOADS: Table<Digest> = Table::new("download-1");

pub const FILE: &str = "file";

/// Downloads that other machines have pushed.
pub trait SharedDownloads: Send + Sync {
    /// Gives the tree when the store has all of it.
    fn download(&self, store: &Store, answers: Digest, address: &str) -> Option<Digest>;
}

pub fn find(store: &Store, answers: Digest) -> Option<Digest> {
    store.get(&DOWNLOADS, answers).filter(|tree| store.trusts_tree(*tree))
}

pub fn keep(store: &Store, answers: Digest, tree: Digest) -> Result<Digest> {
    store.set(&DOWNLOADS, answers, &tree)?;
    Ok(tree)
}

/// The file is the caller's own, and is about to be removed.
pub fn adopt(store: &Store, answers: Digest, path: &std::path::Path) -> Result<Digest> {
    let size = path.metadata()?.len();
    let node = Node::File { digest: store.adopt_file(path)?, size, executable: false };
    keep(store, answers, store.nest(FILE.as_ref(), node)?)
}
