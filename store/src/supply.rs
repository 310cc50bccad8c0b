//! Blobs that the store may get from elsewhere at the moment they are needed.

use std::sync::Arc;

use crate::{Digest, Node, Result, Store};

/// Puts into the store what it can of these blobs. What it leaves out counts as [`crate::Error::Damaged`].
pub trait Supplier: Send + Sync {
    fn supply(&self, store: &Store, missing: &[Digest]);

    /// Whether it may have anything. If not, nothing is looked for ahead of its use.
    fn has_any(&self, store: &Store) -> bool;
}

impl Store {
    /// Only the first call counts.
    pub fn set_supplier(&self, supplier: Arc<dyn Supplier>) {
        let _ = self.supplier.set(supplier);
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
