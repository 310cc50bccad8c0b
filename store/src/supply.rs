//! Blobs that the store may get from elsewhere at the moment they are needed.

use std::sync::Arc;

use crate::{Costless, Digest, Node, Result, Store};

/// Puts into the store what it can of these blobs. What it leaves out counts as [`crate::Error::Damaged`].
pub trait Supplier: Send + Sync {
    fn supply(&self, store: &Store, missing: &[Digest]);

    /// Whether it may have anything. If not, nothing is looked for ahead of its use.
    fn has_any(&self, store: &Store) -> bool;
}

impl Store {
    /// Only the first call counts.
    pub fn set_supplier(&self, supplier: Arc<dyn Supplier>) {
        self.supplier.set(supplier).or_do_without();
    }

    /// Stores a blob that the supplier can bring again. A user's output may then share its file, which
    /// saves a copy: an edit by hand costs no more than another download.
    pub fn put_supplied(&self, bytes: &[u8]) -> Result<Digest> {
        let digest = Digest::of(bytes);
        if !self.has(digest, bytes.len() as u64) {
            self.write_whole(&self.blob_path(digest), bytes)?;
            self.replaceable.lock().unwrap().insert(digest);
        }
        Ok(digest)
    }

    /// Takes a blob from another store, by a hard link if that is possible.
    pub fn borrow(&self, other: &Store, digest: Digest) -> Result<()> {
        let (from, link) = (other.blob_path(digest), self.temporary_name()?);
        match std::fs::hard_link(&from, &link) {
            Ok(()) => self.publish(&link, &self.blob_path(digest)),
            Err(_) => self.import_file(&from).map(drop),
        }
    }

    /// Asks for those of these blobs that are missing, all at once.
    pub fn gather(&self, blobs: impl IntoIterator<Item = (Digest, u64)>) {
        let Some(supplier) = self.supplier.get().filter(|it| it.has_any(self)) else { return };
        let missing = blobs.into_iter().filter(|(digest, size)| !self.has(*digest, *size));
        let missing: Vec<_> = missing.map(|(digest, _)| digest).collect();
        if !missing.is_empty() {
            supplier.supply(self, &missing);
        }
    }

    /// As [`Store::gather`], for all the files of a tree.
    pub fn gather_tree(&self, root: Digest) -> Result<()> {
        self.gather(self.leaves(root)?.into_iter().filter_map(|(_, node)| match node {
            Node::File { digest, size, .. } => Some((digest, size)),
            _ => None,
        }));
        Ok(())
    }
}
