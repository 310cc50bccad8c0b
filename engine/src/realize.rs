//! One stage, from its key to its output.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use engine_store::{Claim, Costless, empty_folder};

use crate::budget::Slot;
use crate::execute::remote::Executor;
use crate::execute::{self, Gpu, Run};
use crate::explain::Story;
use crate::key::Ingredients;
use crate::request::{Request, Resolver};
use crate::results::Made;
use crate::step::Mode;
use crate::{
    Action, Event, Key, Outcome, Problem, Script, Session, Stage, Status, explain, packaging, results, sought,
};

/// A stage whose dependencies are all realised.
pub(crate) struct Task<'a> {
    session: &'a Session,
    stage: &'a Arc<Stage>,
    pub request: Request,
    pub ingredients: Ingredients,
    pub key: Key,
    /// How it differs from the most similar stage in a shared cache.
    near_miss: Option<String>,
}

impl<'a> Task<'a> {
    pub fn new(session: &'a Session, stage: &'a Arc<Stage>) -> Result<Self> {
        let mut request = Request::resolve(stage, session)?;
        request.gpu = stage.script().filter(|it| it.gpu).map(|_| Gpu::find(&session.host)).transpose()?;
        let ingredients = request.ingredients(stage);
        Ok(Self { session, stage, request, key: ingredients.key(), ingredients, near_miss: None })
    }

    /// The outcome, if the store has it.
    pub fn reuse(&self, dry: bool) -> Option<Outcome> {
        let made = results::made(&self.session.store, self.key).filter(|_| !self.is_to_be_replaced())?;
        if !self.session.caches.may_rely_on(self.key.0) || !self.session.store.trusts_tree(made.output) {
            return None;
        }
        self.warn(&made);
        if !dry {
            results::note_use(&self.session.store, self.stage, self.key);
        }
        Some(self.outcome(Status::Reused(made.output)))
    }

    /// Whether `--rebuild` names the stage, and this session has yet to build it.
    fn is_to_be_replaced(&self) -> bool {
        self.session.settings.rebuild.contains(&self.stage.name)
            && !self.session.rebuilt.lock().unwrap().contains(&self.key.0)
    }

    /// Call this when no hermetic result is to be had. If the stage is to run in the weak sandbox, it gets
    /// another key, which no other run looks for, and this gives the outcome if the store has that.
    pub fn weaken(&mut self, dry: bool) -> Option<Outcome> {
        if !self.session.settings.is_weak || self.request.roots.is_empty() || self.is_remote() {
            return None;
        }
        match self.session.toolchain(None) {
            Ok(base) => self.request.weak = Some(base.root),
            Err(error) => return Some(self.outcome(Status::Failed(Problem::of(&error).into()))),
        }
        self.session.emit(Event::Warning(execute::WEAK_WARNING));
        self.ingredients = self.request.ingredients(self.stage);
        self.key = self.ingredients.key();
        self.reuse(dry)
    }

    fn outcome(&self, status: Status) -> Outcome {
        Outcome { is_weak: self.request.weak.is_some(), ..Outcome::new(self.stage, Some(self.key), status) }
    }

    /// The outcome, if a shared cache has it. If not, the store gets the steps of a similar run.
    pub fn download(&mut self, dry: bool) -> Option<Outcome> {
        let Session { store, caches, cancel, .. } = self.session;
        cancel.check().or_miss().filter(|()| !self.is_to_be_replaced())?;
        // A store that cannot be written to fails the build as well, which then says so.
        let Some(made) = caches.result(store, self.stage, self.key).or_miss()? else {
            self.near_miss = caches.near_miss(store, self.stage, &self.ingredients, dry);
            return None;
        };
        if !dry {
            results::record(store, self.stage, &self.ingredients, &made).or_miss()?;
        }
        self.warn(&made);
        Some(self.outcome(Status::Downloaded(made.output)))
    }

    /// Whether the stage goes to an executor, and so needs no slot here.
    pub fn is_remote(&self) -> bool {
        self.session.executor.is_some()
            && self.stage.script().is_some_and(|it| Executor::takes(it, &self.request))
    }

    /// The outcome in a dry run, if the store lacks it.
    pub fn missing(&self) -> Outcome {
        Outcome { reason: self.reason(&self.story()), ..self.outcome(Status::Missing) }
    }

    /// With no `slot`, the stage waits for one when it is ready to start.
    pub fn realize(&self, slot: Option<Slot>) -> Outcome {
        let story = self.story();
        let is_replacing = self.is_to_be_replaced();
        let reason = self.reason(&story).or(is_replacing.then(|| "`--rebuild` asks for it".to_owned()));
        let mut run = Run::new(self.session, self.stage, &self.request, slot);
        run.mode = if is_replacing { Mode::Afresh } else { Mode::On };
        run.keeps_failure = Some(self.key).filter(|_| !self.session.is_spare(self.stage));
        let status = match self.least_work(&run, story) {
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
        Outcome { time: run.time(), steps: run.steps(), reason, ..self.outcome(status) }
    }

    /// Gives the stage's output, doing the least work that is sound.
    fn least_work(&self, run: &Run, story: Story) -> Result<Status> {
        let _claim = self.claim(run)?; // another process may be building it
        if let Some(outcome) = self.reuse(false) {
            return Ok(outcome.status);
        }
        let (store, output) = (&self.session.store, execute::execute(run)?);
        let (log, wants) = (store.put_bytes(&run.log.bytes())?, run.wants.lock().unwrap().clone());
        let made = Made { output, log, is_native: run.is_native(), wants };
        if run.mode == Mode::Afresh {
            results::make_way(store, self.key)?;
            self.session.caches.withdraw(store, self.key.0)?;
            self.session.rebuilt.lock().unwrap().insert(self.key.0);
        }
        results::note_steps(store, self.key, run.taken.lock().unwrap().clone())?;
        story.end(run, self.key);
        results::record(store, self.stage, &self.ingredients, &made)?;
        store.forget_failed(results::place(self.stage));
        self.session.caches.note_made(self.key.0);
        self.warn(&made);
        Ok(if run.is_remote() { Status::Remote(output) } else { Status::Built(output) })
    }

    /// A reused result is as hollow as a new one, so it warns again.
    fn warn(&self, made: &Made) {
        let Made { output, is_native, ref wants, .. } = *made;
        for warning in sought::warnings(self.session, self.stage, &self.request, wants) {
            self.session.emit(Event::Warning(&warning));
        }
        if let Action::Wheel { .. } = self.stage.action
            && let Some(fault) = packaging::misfit(self.session, output)
        {
            self.session.emit(Event::Warning(&format!("stage `{}`: {fault}", self.stage.name)));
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
                "stage `{}` uses `-march=native` or a flag like it, or reads /proc/cpuinfo, so its output may not run on another CPU, and is reused only on this model",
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

    pub fn story(&self) -> Story {
        Story::begin(self.session, self.stage, &self.ingredients)
    }

    fn reason(&self, story: &Story) -> Option<String> {
        explain::summary(&story.changes).or_else(|| self.near_miss.clone())
    }
}
