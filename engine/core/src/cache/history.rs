//! The latest runs of the stages that have one name, and which of them is most like a given stage.
//!
//! It is a hint and is not signed: it only leads to entries, which are. Projects that share a cache
//! share names such as `wheel`, so each run has a sketch of its ingredients to tell them apart.

use anyhow::Result;
use bincode::{Decode, Encode};
use engine_sandbox::layout::BUILD;
use engine_store::{Digest, Node, Store};

use super::link::{Cache, LARGEST_CONTENT, compress};
use super::{Shelf, decode, encode};
use crate::model::{Ingredients, Key, Kind, Request};

const MAGIC: &[u8] = b"engine history 1\n";
const MOST_RUNS: usize = 32;
/// So many of the newest runs are never dropped.
const FRESH: usize = 8;
/// Of the names at the top of a stage's source.
const MOST_NAMES: usize = 48;

#[derive(Clone, Encode, Decode)]
pub(super) struct Run {
    pub key: Key,
    /// Short hashes, sorted.
    sketch: Vec<u32>,
}

impl Run {
    pub fn of(store: &Store, ingredients: &Ingredients) -> Self {
        let short = |fields: &[&[u8]]| {
            let digest = Digest::of_fields("sketch", fields);
            u32::from_le_bytes(std::array::from_fn(|at| digest.as_ref()[at]))
        };
        let all = ingredients.iter();
        let mut sketch: Vec<_> =
            all.map(|(_, name, value)| short(&[name.as_bytes(), value.as_bytes()])).collect();
        let source = ingredients.0.get(&(Kind::Tree, BUILD.to_owned())).and_then(|it| it.parse().ok());
        let top = source.and_then(|tree| store.tree(tree).ok()).unwrap_or_default();
        for (name, node) in top.iter().take(MOST_NAMES) {
            sketch.push(short(&[name.as_encoded_bytes()]));
            if let Node::File { digest, .. } | Node::Folder(digest) = node {
                sketch.push(short(&[name.as_encoded_bytes(), digest.as_ref()]));
            }
        }
        sketch.sort_unstable();
        Self { key: ingredients.key(), sketch }
    }

    fn likeness(&self, other: &Self) -> usize {
        other.sketch.iter().filter(|it| self.sketch.binary_search(it).is_ok()).count()
    }
}

/// Newest first.
#[derive(Default)]
pub(super) struct History(Vec<Run>);

pub(super) fn name(request: &Request) -> String {
    Shelf::Stages.path(Digest::of_fields("stage", [&request.name, request.kind(), request.platform.arch()]))
}

impl History {
    pub fn parse(content: Vec<u8>) -> Option<Self> {
        let runs = decode::<Vec<Run>, LARGEST_CONTENT>(content.strip_prefix(MAGIC)?)?;
        (runs.len() <= MOST_RUNS).then_some(Self(runs))
    }

    pub fn has(&self, key: Key) -> bool {
        self.0.iter().any(|run| run.key == key)
    }

    /// The other runs' keys, from the most alike.
    pub fn nearest(&self, run: &Run) -> Vec<Key> {
        let mut others: Vec<_> = self.0.iter().filter(|other| other.key != run.key).collect();
        others.sort_by_cached_key(|other| std::cmp::Reverse(run.likeness(other)));
        others.into_iter().map(|other| other.key).collect()
    }

    pub fn add(mut self, cache: &Cache, request: &Request, run: Run) -> Result<()> {
        if self.has(run.key) {
            return Ok(());
        }
        // A busy project displaces its own old runs, and not another's.
        if self.0.len() >= MOST_RUNS {
            let twin = (FRESH..self.0.len()).max_by_key(|at| run.likeness(&self.0[*at]));
            self.0.remove(twin.unwrap_or(FRESH));
        }
        self.0.insert(0, run);
        cache.write(&name(request), &compress(&[MAGIC, &encode(&self.0)].concat())?)
    }
}
