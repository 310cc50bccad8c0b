//! What has happened in a session so far.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Mutex;

use crate::model::{Event, Events, Identity, Key, Outcome, Stage, Status};

#[derive(Default)]
pub(crate) struct Journal {
    /// In order, and each stage's place among them.
    outcomes: Mutex<(Vec<Outcome>, HashMap<Identity, usize>)>,
    /// The value of each option that the definition has declared.
    pub options: Mutex<BTreeMap<String, String>>,
    /// The keys of the stages that `--rebuild` names, and that have been built.
    pub rebuilt: Mutex<HashSet<Key>>,
}

impl Journal {
    pub fn outcomes(&self) -> Vec<Outcome> {
        self.outcomes.lock().unwrap().0.clone()
    }

    pub fn outcome(&self, stage: &Stage) -> Option<Outcome> {
        let (all, index) = &*self.outcomes.lock().unwrap();
        index.get(&stage.identity).map(|at| all[*at].clone())
    }

    pub fn enter(&self, events: &Events, outcome: Outcome) {
        let (all, index) = &mut *self.outcomes.lock().unwrap();
        let next = all.len();
        let at = *index.entry(outcome.stage.identity).or_insert(next);
        // A second pass finds what the first one built or found.
        let is_repeat = |first: &Outcome| match (&first.status, &outcome.status) {
            (_, Status::Reused(_) | Status::Downloaded(_)) => first.output() == outcome.output(),
            (Status::Skipped, Status::Skipped) | (Status::Missing, Status::Missing) => {
                first.key == outcome.key
            }
            _ => false,
        };
        if !all.get(at).is_some_and(is_repeat) {
            events.emit(Event::Finished(&outcome));
            all.splice(at..next.min(at + 1), [outcome]);
        }
    }
}
