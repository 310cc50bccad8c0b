//! The steps of a stage's last run, and what each of them cost.
//!
//! It decides when and where a step runs, and what a worker is sent. No result depends on it.

use std::collections::{BTreeMap, HashSet};

use bincode::{Decode, Encode};
use engine_store::{Costless, Digest, Store, Table};

use super::stored::StepName;

/// By a stage's place.
const HISTORY: Table<History> = Table::new("step-history-1");

/// By a short hash of a step's folder and label.
#[derive(Clone, Default, PartialEq, Encode, Decode)]
pub struct History(pub(super) BTreeMap<u64, Entry>);

#[derive(Clone, Default, PartialEq, Encode, Decode)]
pub(super) struct Entry {
    pub program: String,
    /// How many steps had this label.
    pub count: u32,
    /// Of the last one that really ran.
    pub cost: Option<Cost>,
    /// With their parts.
    pub steps: Vec<StepName>,
}

#[derive(Clone, Copy, PartialEq, Encode, Decode)]
pub(super) struct Cost {
    /// In bytes.
    pub peak: u64,
    pub millis: u64,
}

impl History {
    pub fn load(store: &Store, place: Digest) -> Self {
        store.peek(&HISTORY, place).unwrap_or_default()
    }

    pub fn save(&self, store: &Store, place: Digest) {
        if !self.0.is_empty() {
            store.put(&HISTORY, place, self).or_do_without();
        }
    }

    pub fn steps(&self) -> Vec<StepName> {
        self.0.values().flat_map(|it| &it.steps).copied().collect()
    }

    /// Takes what it lacks from one that is older, or from elsewhere.
    pub fn fill(&mut self, other: Self) {
        for (id, theirs) in other.0 {
            let own = self.0.entry(id).or_insert_with(|| theirs.clone());
            (own.cost, own.count) = (own.cost.or(theirs.cost), own.count.max(theirs.count));
            if own.steps.is_empty() {
                own.steps = theirs.steps;
            }
        }
    }

    /// The entries that name any of these.
    pub fn about(&self, steps: &[StepName]) -> Self {
        let trees: HashSet<_> = steps.iter().map(|it| it.tree).collect();
        let is_meant = |entry: &Entry| entry.steps.iter().any(|it| trees.contains(&it.tree));
        Self(self.0.iter().filter(|it| is_meant(it.1)).map(|(id, entry)| (*id, entry.clone())).collect())
    }

    /// The entry of one step.
    pub(super) fn only(&self, id: u64) -> Self {
        Self(self.0.get(&id).map(|entry| (id, entry.clone())).into_iter().collect())
    }
}
