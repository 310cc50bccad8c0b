//! One stage, from its key to its output.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use engine_store::{Claim, Digest, empty_folder};

use crate::budget::Slot;
use crate::execute::{self, Run};
use crate::key::Ingredients;
use crate::request::Request;
use crate::sought::{self, Wants};
use crate::{Event, Key, Outcome, Problem, Script, Session, Stage, Status, explain, results};

/// A stage whose dependencies are all realised.
pub(crate) struct Task<'a> {
    session: &'a Session,
    stage: &'a Arc<Stage>,
    request: Request,
    ingredients: Ingredients,
    key: Key,
}

impl<'a> Task<'a> {
    pub fn new(session: &'a Session, stage: &'a Arc<Stage>) -> Result<Self> {
        let request = Request::resolve(stage, session)?;
        let ingredients = request.ingredients(stage);
        Ok(Self { session, stage, request, key: ingredients.key(), ingredients })
    }

    /// The outcome, if the store has it.
    pub fn reuse(&self, dry: bool) -> Option<Outcome> {
        let (output, is_native) = results::lookup(&self.session.store, self.key)?;
        self.warn(output, is_native, &results::wants(&self.session.store, self.key, is_native));
        if !dry {
            results::note_use(&self.session.store, self.stage, self.key);
        }
        Some(Outcome::new(self.stage, Some(self.key), Status::Reused(output)))
    }

    /// The outcome in a dry run, if the store lacks it.
    pub fn missing(&self) -> Outcome {
        Outcome { reason: self.reason(), ..Outcome::new(self.stage, Some(self.key), Status::Missing) }
    }

    /// With no `slot`, the stage waits for one when it is ready to start.
    pub fn realize(&self, slot: Option<Slot>) -> Outcome {
        let reason = self.reason();
        let run = Run::new(self.session, self.stage, &self.request, slot);
        let status = match self.least_work(&run) {
            Ok(status) => status,
            Err(_) if self.session.cancel.is_set() => {
                if !run.log.bytes().is_empty() {
                    results::note_failure(&self.session.store, self.stage, &run.log.bytes());
                }
                Status::Skipped
            }
            Err(error) => {
                results::note_failure(&self.session.store, self.stage, &run.log.bytes());
                let problem = Problem::of(&error).at(&self.stage.origin);
                // Before the slot goes back, so that no other stage starts with it.
                if !self.session.settings.keep_going
                    && !problem.is_damage
                    && !self.session.is_spare(self.stage)
                {
                    self.session.cancel.set();
                }
                Status::Failed(problem.into())
            }
        };
        Outcome {
            time: run.time(),
            steps: run.steps(),
            reason,
            ..Outcome::new(self.stage, Some(self.key), status)
        }
    }

    /// Gives the stage's output, doing the least work that is sound.
    fn least_work(&self, run: &Run) -> Result<Status> {
        let _claim = self.claim(run)?; // another process may be building it
        if let Some(outcome) = self.reuse(false) {
            return Ok(outcome.status);
        }
        let output: Digest = execute::execute(run)?;
        let wants = run.wants.lock().unwrap().clone();
        results::note_wants(&self.session.store, self.key, run.is_native(), &wants)?;
        results::record(
            &self.session.store,
            self.stage,
            &self.ingredients,
            output,
            run.is_native(),
            &run.log.bytes(),
        )?;
        self.warn(output, run.is_native(), &wants);
        Ok(Status::Built(output))
    }

    /// A reused result is as hollow as a new one, so it warns again.
    fn warn(&self, output: Digest, is_native: bool, wants: &Wants) {
        for warning in sought::warnings(self.session, self.stage, &self.request, wants) {
            self.session.emit(Event::Warning(&warning));
        }
        // A stage that only checks something has no use for `$out`.
        let means_to_fill = |script: &Script| {
            ["$out", "${out}"].iter().any(|it| script.script.contains(it))
                && !script.without.iter().any(|it| it == "output")
        };
        if output == empty_folder() && self.stage.script().is_some_and(means_to_fill) {
            self.session.emit(Event::Warning(&format!(
                "stage `{}` left `$out` empty\n  --> {}\nhint: if that is meant, give the stage `without = [\"output\"]`",
                self.stage.name, self.stage.origin
            )));
        }
        if is_native {
            self.session.emit(Event::Warning(&format!(
                "stage `{}` uses `-march=native` or a flag like it, so its output may not run on another CPU, and is reused only on this model",
                self.stage.name
            )));
        }
    }

    fn claim(&self, run: &Run) -> Result<Claim> {
        let mut told = false;
        loop {
            self.session.cancel.check()?;
            if let Some(claim) = self.session.store.try_claim(self.key.0)? {
                return Ok(claim);
            }
            if !std::mem::replace(&mut told, true) {
                run.rest();
                self.session.emit(Event::Waiting(self.stage));
            }
            self.session.cancel.sleep(Duration::from_millis(20))?;
        }
    }

    fn reason(&self) -> Option<String> {
        let before = results::last_ingredients(&self.session.store, self.stage)?;
        explain::summary(&self.session.store, &before, &self.ingredients)
    }
}
