//! Builds stages that a definition has not read yet, beside one that it waits for.
//!
//! A definition reads its probes one after another, and would otherwise run them so.

use std::slice;
use std::sync::Arc;

use anyhow::Result;

use crate::realize::Task;
use crate::{Session, Stage, StageFailed, ToolchainKind, schedule};

impl Session {
    /// Realises `stage`. If it has to be built, those of `others` that can start at once are built
    /// with it. Their failure is not the run's: they count as skipped, and run again if asked for.
    pub fn realize_among(&self, stage: &Arc<Stage>, others: &[Arc<Stage>]) -> Result<()> {
        if !self.settings.build || self.output(stage).is_some() {
            return Ok(());
        }
        self.healing(|| {
            schedule::run(self, &stage.dependencies().into_iter().cloned().collect::<Vec<_>>(), false)?;
            self.prepare([stage].into_iter())?;
            let is_stored = || Task::new(self, stage).is_ok_and(|task| task.reuse(true).is_some());
            if !self.is_unblocked(stage) {
                return Ok(());
            } else if is_stored() {
                return schedule::run(self, slice::from_ref(stage), false);
            }
            let spare = others.iter().filter(|other| !other.is_same(stage) && self.can_start(other));
            let all: Vec<_> = [stage].into_iter().chain(spare).cloned().collect();
            *self.spare.lock().unwrap() = all[1..].iter().map(|other| other.identity).collect();
            let result = schedule::run(self, &all, false);
            self.spare.lock().unwrap().clear();
            result
        })?;
        Ok(self.output(stage).map(drop).ok_or(StageFailed)?)
    }

    /// Whether nobody has asked for this stage yet.
    pub(crate) fn is_spare(&self, stage: &Stage) -> bool {
        self.spare.lock().unwrap().contains(&stage.identity)
    }

    fn is_unblocked(&self, stage: &Stage) -> bool {
        stage.dependencies().iter().all(|it| self.output(it).is_some())
    }

    /// A guess is not worth building another stage, a download, or a change to the lock file.
    fn can_start(&self, stage: &Arc<Stage>) -> bool {
        !self.has_outcome(stage)
            && self.is_unblocked(stage)
            && stage.toolchains().all(|it| matches!(it.kind, ToolchainKind::Host(_)) || self.has_resolved(it))
            && self.prepare([stage].into_iter()).is_ok()
    }
}
