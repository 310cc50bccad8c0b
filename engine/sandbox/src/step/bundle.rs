//! The steps that one run of a stage took, as one tree that can travel to another store.
//!
//! The tree holds each step under its digest, `index-1` with the keys and shapes that lead to them, and `history-1`.

use anyhow::{Context, Result};
use engine_store::{Digest, Node, Store, Tree};

use super::history::History;
use super::stored::{self, Shape, StepName};

const INDEX: &str = "index-1";
const HISTORY: &str = "history-1";

/// `None` if the store has none of them.
pub fn bundle(store: &Store, steps: &[StepName], history: &History) -> Result<Option<Digest>> {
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
    tree.insert(HISTORY.into(), store.put_file(&stored::encode(&history.about(steps)), false)?);
    Ok(Some(store.put_tree(tree)?))
}

/// Makes the steps of a bundle ones that this store finds: before all others if they `are_new`, or else after them.
pub fn unbundle(store: &Store, tree: Digest, are_new: bool) -> Result<History> {
    let index: Vec<(StepName, Shape)> =
        stored::part(store, tree, INDEX).context("its index cannot be read")?;
    index.into_iter().try_for_each(|(step, shape)| stored::enter(store, step, shape, are_new))?;
    Ok(stored::part(store, tree, HISTORY).unwrap_or_default())
}
