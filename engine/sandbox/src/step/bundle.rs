//! The steps that one run of a stage took, as one tree that can travel to another store.
//!
//! The tree holds each step under its digest, and `index`: the keys and shapes that lead to them.

use anyhow::{Context, Result};
use engine_store::{Digest, Node, Store, Tree};

use super::stored::{self, Shape, StepName};

const INDEX: &str = "index-1";

/// `None` if the store has none of them.
pub fn bundle(store: &Store, steps: &[StepName]) -> Result<Option<Digest>> {
    let (mut tree, mut index) = (Tree::new(), Vec::new());
    for step in steps.iter().filter(|step| store.holds_tree(step.tree)) {
        let Some(shape) = stored::shape_of(store, step) else { continue };
        tree.insert(step.tree.to_string().into(), Node::Folder(step.tree));
        index.push((*step, shape));
    }
    if index.is_empty() {
        return Ok(None);
    }
    tree.insert(INDEX.into(), store.put_file(&stored::encode(&index), false)?);
    Ok(Some(store.put_tree(tree)?))
}

/// Makes the steps of a bundle ones that this store finds.
pub fn unbundle(store: &Store, tree: Digest) -> Result<()> {
    let index: Vec<(StepName, Shape)> =
        stored::part(store, tree, INDEX).context("its index cannot be read")?;
    Ok(index.into_iter().try_for_each(|(step, shape)| stored::enter(store, step, shape, false))?)
}
