//! What there is to know of a stage without building it: why it was or would be built, its key, and its log.

use std::sync::Arc;

use anyhow::Result;

use super::Inspector;
use crate::keying::Places;
use crate::model::{Ingredients, Outcome, Stage, Status};
use crate::realize::Story;
use crate::results;
use crate::results::changes::Change;

pub struct Explanation {
    /// As in a dry run.
    pub outcome: Outcome,
    /// Of the result that is there, or else of the last one.
    pub story: Option<Story>,
    /// For a stage that is missing: what has changed since. `None` if it has never been built.
    pub pending: Option<Vec<Change>>,
}

impl Inspector<'_> {
    /// What a dry run finds of the targets and all that they need.
    pub fn outcomes(&self, targets: &[Arc<Stage>]) -> Result<Vec<Outcome>> {
        self.session.dry_run(targets).map(|()| self.session.outcomes())
    }

    pub fn explain(&self, targets: &[Arc<Stage>]) -> Result<Vec<Explanation>> {
        let explain = |outcome: Outcome| {
            let stage = &outcome.stage;
            let last = results::last_ingredients(self.store, stage.place());
            let key =
                outcome.key.filter(|_| outcome.output().is_some()).or(last.as_ref().map(Ingredients::key));
            let pending = match (&outcome.status, outcome.key, last) {
                (Status::Missing, Some(_), Some(_)) => {
                    let now = self.inputs.request(stage)?.ingredients();
                    Some(Story::begin(self.inputs, &self.session.journal, stage, &now).changes)
                }
                (_, _, last) => last.map(|_| Vec::new()),
            };
            Ok(Explanation { story: key.and_then(|key| Story::of(self.store, key)), pending, outcome })
        };
        self.outcomes(targets)?.into_iter().map(explain).collect()
    }

    /// What the stage's key is made of, if all that the stage depends on is in the store.
    pub fn ingredients(&self, stage: &Arc<Stage>) -> Result<Option<Ingredients>> {
        self.session.healing(|| {
            self.session.dry_run(std::slice::from_ref(stage))?;
            self.inputs.is_unblocked(stage).then(|| Ok(self.inputs.request(stage)?.ingredients())).transpose()
        })
    }

    /// Unless `is_raw`, compilers' messages name the user's files.
    pub fn log(&self, stage: &Arc<Stage>, is_raw: bool) -> Option<Vec<u8>> {
        let log = results::log(self.store, stage.place(), || Some(self.ingredients(stage).ok()??.key()))?;
        Some(if is_raw { log } else { Places::new(self.inputs, stage).in_log(&log) })
    }
}
