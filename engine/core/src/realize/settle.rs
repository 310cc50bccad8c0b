//! Lets a definition go on where it waits, but only for the stages that are wanted.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail};

use super::schedule::{self, Goal};
use super::{Session, StageFailed};
use crate::model::{Identity, Stage, Wait};

/// How much may be built so that a stage can be defined.
#[derive(Clone, Copy, PartialEq)]
pub enum Effort {
    Nothing,
    Quick,
    All,
}

/// A definition has read a stage that it will define better when it is evaluated again.
#[derive(Debug, thiserror::Error)]
#[error("the definition must be evaluated again")]
pub struct Outdated;

#[derive(Default)]
pub(super) struct Waits {
    has_any: AtomicBool,
    /// The stand-ins whose wait is over.
    over: Mutex<HashSet<Identity>>,
    is_release: AtomicBool,
}

impl Waits {
    pub fn is_over(&self, stand_in: &Stage) -> bool {
        self.has_any.store(true, Ordering::Relaxed);
        self.over.lock().unwrap().contains(&stand_in.identity)
    }

    /// Whether a release is wanted.
    pub fn is_release(&self) -> bool {
        self.is_release.load(Ordering::Relaxed)
    }
}

/// The stand-ins among these stages and all that they need, apart from those that wait for another one.
pub(super) fn next_in_line(targets: &[Arc<Stage>]) -> Vec<&Arc<Stage>> {
    let (mut undefined, mut next) = (HashSet::new(), Vec::new());
    for stage in Stage::closure(targets) {
        let is_behind = stage.dependencies().iter().any(|it| undefined.contains(&it.identity));
        next.extend((stage.wait().is_some() && !is_behind).then_some(stage));
        undefined.extend((stage.wait().is_some() || is_behind).then_some(stage.identity));
    }
    next
}

impl Session {
    /// Realises, side by side, what the stand-ins behind these stages wait for. If that ends any wait, this gives
    /// `true`, and the caller evaluates the definition again. A stand-in that is left lacks an input, and never runs.
    pub fn settle(&self, targets: &[Arc<Stage>], effort: Effort) -> Result<bool> {
        if !self.waits.has_any.load(Ordering::Relaxed) {
            return Ok(false);
        }
        let next = next_in_line(targets);
        let is_met = |stage: &&Arc<Stage>| self.inputs.is_unblocked(stage);
        // Those that can go on may soon wait for more, which is then built together with the rest.
        if !next.is_empty() && !next.iter().any(is_met) && effort != Effort::Nothing {
            let is_dry = |stage: &Stage| {
                !self.settings.build || (effort == Effort::Quick && stage.wait() == Some(Wait::Costly))
            };
            for dry in [false, true] {
                let needs = next.iter().filter(|it| is_dry(it) == dry).flat_map(|it| it.dependencies());
                let targets = &Vec::from_iter(needs.cloned());
                self.healing(|| schedule::run(self, Goal { targets, spare: &[], is_dry: dry }))?;
            }
            if self.inputs.cancel.is_set() || (!self.settings.build && !next.iter().any(is_met)) {
                bail!(StageFailed);
            }
        }
        let met: Vec<_> = next.into_iter().filter(is_met).collect();
        self.waits
            .is_release
            .fetch_or(met.iter().any(|it| it.wait() == Some(Wait::Release)), Ordering::Relaxed);
        self.waits.over.lock().unwrap().extend(met.iter().map(|it| it.identity));
        Ok(!met.is_empty())
    }
}
