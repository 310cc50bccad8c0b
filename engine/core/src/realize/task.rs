//! One stage, from its key to its output.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Result, bail};
use engine_base::{Problem, problem};
use engine_sandbox::budget::Slot;
use engine_sandbox::step::Mode;
use engine_store::{Claim, Costless, Digest, Store};

use super::{Narrator, Session, Story, advice, diagnose};
use crate::cache::{Push, Unfinished};
use crate::keying::{Inputs, Resolver};
use crate::model::{Event, Ingredients, Key, Outcome, Request, Stage, Status, Warning};
use crate::results::{self, Made, changes};
use crate::run::{Manner, Run, ScriptFailed};

/// A stage whose dependencies are all realised.
pub(super) struct Task<'a> {
    session: &'a Session,
    store: &'a Store,
    stage: &'a Arc<Stage>,
    request: Request,
    ingredients: Ingredients,
    key: Key,
    place: Digest,
    is_dry: bool,
    /// Whether nobody has asked for the stage yet, so that its failure is not the run's.
    pub is_spare: bool,
    /// Set when the shared caches have missed: how it differs from the most similar stage there.
    near_miss: OnceLock<Option<String>>,
    story: OnceLock<Story>,
}

/// A kind of work. The scheduler lets only so much of each go on at once.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Lane {
    Looking,
    Asking,
    Building,
    /// To an executor.
    Sending,
    Pushing,
}

/// Why a task has no status yet.
enum Halt {
    Wait(Lane),
    /// No hermetic result is to be had.
    Weaken,
    Fault(anyhow::Error),
}

impl From<anyhow::Error> for Halt {
    fn from(error: anyhow::Error) -> Self {
        Self::Fault(error)
    }
}

impl<'a> Task<'a> {
    pub fn new(session: &'a Session, stage: &'a Arc<Stage>, is_dry: bool) -> Result<Self> {
        let (request, store) = (session.inputs.request(stage)?, &*session.inputs.store);
        let (ingredients, place) = (request.ingredients(), stage.place());
        let (key, (is_spare, near_miss, story)) = (ingredients.key(), Default::default());
        Ok(Self {
            session,
            store,
            stage,
            request,
            ingredients,
            key,
            place,
            is_dry,
            is_spare,
            near_miss,
            story,
        })
    }

    /// Gives the stage's output, doing the least work that is sound. It halts before work of another lane.
    fn least_work(&self, run: &Run, lane: Lane) -> Result<Status, Halt> {
        if let Some(output) = self.stored() {
            return Ok(Status::Reused(output));
        }
        if let Some(output) = self.downloaded(lane)? {
            return Ok(Status::Downloaded(output));
        }
        if !self.may_build(lane)? {
            return Ok(Status::Missing);
        }
        let _claim = self.claim(run)?; // another process may be building it
        if let Some(output) = self.stored() {
            return Ok(Status::Reused(output));
        }
        let output = self.execute(run);
        let ingredients = self.pin(run)?;
        let output = output?;
        self.record(run, ingredients.as_ref().unwrap_or(&self.ingredients), output)?;
        Ok(if run.is_remote() { Status::Remote(output) } else { Status::Built(output) })
    }

    fn execute(&self, run: &Run) -> Result<Digest> {
        let Self { store, request, ingredients, .. } = self;
        let is_afresh = self.is_to_be_replaced();
        let new_steps = &|| {
            let mut report = run.report();
            let steps = std::mem::take(&mut report.unsent);
            let history = if steps.is_empty() { Default::default() } else { report.history.about(&steps) };
            (steps, history)
        };
        let unfinished = Unfinished { store, request, ingredients, is_afresh, new_steps };
        self.session.caches.sending_steps(&unfinished, || run.execute())
    }

    /// Goes as far as `lane` allows. Gives the outcome, or the lane in which to call this again.
    pub fn advance(&mut self, lane: Lane, slot: Option<Slot>) -> Result<Outcome, Lane> {
        let (session, narrator) = (self.session, Narrator::new(&self.session.inputs, self.stage));
        let mode = if self.is_to_be_replaced() { Mode::Afresh } else { Mode::On };
        let (place, keeps_failure) = (Some(self.place), Some(self.key).filter(|_| !self.is_spare));
        let manner = Manner {
            mode,
            place,
            keeps_failure,
            keeps_copy: mode == Mode::On,
            pinning: session.settings.pinning(),
            ..Manner::default()
        };
        let run = Run::new(&session.runner, &self.request, &narrator, manner);
        run.hold(slot);
        let status = match self.least_work(&run, lane) {
            Ok(status) => status,
            Err(Halt::Wait(lane)) => return Err(lane),
            Err(Halt::Fault(error)) => self.fail(&run, &error),
            Err(Halt::Weaken) => {
                drop(run);
                return match self.weaken() {
                    Ok(()) => self.advance(lane, None),
                    Err(error) => Ok(self.outcome(Status::Failed(Problem::of(&error).into()))),
                };
            }
        };
        let Some(story) = self.story.get() else { return Ok(self.outcome(status)) };
        let reason = changes::summary(&story.changes).or_else(|| self.near_miss.get().cloned().flatten());
        let reason =
            reason.or((mode == Mode::Afresh && !self.is_dry).then(|| "`--rebuild` asks for it".to_owned()));
        let (time, steps) = (if self.is_dry { Duration::ZERO } else { run.time() }, run.report().counts);
        let downloads = run.new_downloads();
        drop(run);
        if downloads.is_some() {
            self.change(|request| request.downloads = downloads);
        }
        Ok(Outcome { time, steps, reason, ..self.outcome(status) })
    }

    /// The output, if the store has it.
    pub fn stored(&self) -> Option<Digest> {
        let made = results::made(self.store, self.key).filter(|_| !self.is_to_be_replaced())?;
        // A push needs the log too.
        let has_log = !self.store.is_wary() || self.store.holds_blob(made.log);
        if !self.session.caches.may_rely_on(self.key.0) || !self.store.trusts_tree(made.output) || !has_log {
            return None;
        }
        if !self.is_dry {
            results::note_use(self.store, self.place, self.key);
        }
        advice::warn(&self.session.inputs, self.stage, &self.request, &made);
        Some(made.output)
    }

    /// The output, if a shared cache has it. If not, the store gets the steps of a similar run.
    fn downloaded(&self, lane: Lane) -> Result<Option<Digest>, Halt> {
        let Self { session: Session { inputs, caches, .. }, store, stage, request, .. } = self;
        if self.near_miss.get().is_some()
            || !caches.can_ask()
            || inputs.cancel.is_set()
            || self.is_to_be_replaced()
        {
            return Ok(None);
        } else if lane != Lane::Asking {
            return Err(Halt::Wait(Lane::Asking));
        }
        let keep =
            |made: &Made| self.is_dry || results::record(store, self.place, &self.ingredients, made).is_ok();
        // A store that cannot be written to fails the build as well, which then says so.
        let Some(made) = caches.result(store, request, self.key).or_miss().flatten().filter(keep) else {
            self.near_miss
                .get_or_init(|| caches.near_miss(store, request, self.place, &stage.origin, self.is_dry));
            return Ok(None);
        };
        advice::warn(inputs, stage, request, &made);
        Ok(Some(made.output))
    }

    /// Halts until it is the stage's turn, and then starts its story. A dry run may not build.
    fn may_build(&self, lane: Lane) -> Result<bool, Halt> {
        let Self { session, request, .. } = self;
        let is_remote = request.builtin.is_none() && session.runner.executor_for(request).is_some();
        let needed = if is_remote { Lane::Sending } else { Lane::Building };
        if session.settings.is_weak && request.weak.is_none() && !request.roots.is_empty() && !is_remote {
            return Err(Halt::Weaken);
        } else if lane != needed && !self.is_dry {
            return Err(Halt::Wait(needed));
        }
        self.story
            .get_or_init(|| Story::begin(&session.inputs, &session.journal, self.stage, &self.ingredients));
        Ok(!self.is_dry)
    }

    /// In the weak sandbox the stage has another key, which no other run looks for and no cache has.
    fn weaken(&mut self) -> Result<()> {
        if self.stage.emulator.is_some() || self.stage.image().is_some() {
            let name = &self.stage.name;
            let problem = problem!(
                "stage `{name}` needs an image or another processor, which the weak sandbox cannot give"
            );
            bail!(problem.hint("`engine doctor` says how to allow the full sandbox; a cache or `--executor` serves too").misuse());
        }
        let base = self.session.inputs.toolchain(None)?.root;
        self.change(|request| request.weak = Some(base));
        self.near_miss.get_or_init(|| None);
        self.session.inputs.events.warn(Warning::WeakSandbox);
        Ok(())
    }

    fn change(&mut self, change: impl FnOnce(&mut Request)) {
        change(&mut self.request);
        self.ingredients = self.request.ingredients();
        self.key = self.ingredients.key();
    }

    /// Writes the run's new pins into the lock file, and gives the ingredients that the next run will so have.
    fn pin(&self, run: &Run) -> Result<Option<Ingredients>> {
        let Some(downloads) = run.new_downloads() else { return Ok(None) };
        self.session.inputs.pinner().add_downloads(self.stage, &downloads.pins)?;
        Ok(Some(Request { downloads: Some(downloads), ..self.request.clone() }.ingredients()))
    }

    fn claim(&self, run: &Run) -> Result<Claim> {
        let (Inputs { cancel, events, .. }, mut told) = (&self.session.inputs, false);
        loop {
            cancel.check()?;
            if let Some(claim) = self.store.try_claim(self.key.0)? {
                return Ok(claim);
            }
            if !std::mem::replace(&mut told, true) {
                run.hold(None);
                events.emit(Event::Waiting(self.stage));
            }
            cancel.sleep(Duration::from_millis(20))?;
        }
    }

    fn record(&self, run: &Run, ingredients: &Ingredients, output: Digest) -> Result<()> {
        let (Self { session, store, stage, .. }, key) = (self, ingredients.key());
        let (log, mut report) = (run.log.bytes(), run.report());
        report.wants.extend(advice::gaps(&self.request, &run.unlisted.lock().unwrap()));
        if let Some(script) = stage.script() {
            report.wants.extend((session.plugins.review)(
                &session.inputs,
                script,
                &self.request,
                output,
                &log,
            )?);
        }
        let made = Made {
            output,
            log: store.put_bytes(&log)?,
            is_native: report.is_native,
            wants: report.wants.clone(),
        };
        if self.is_to_be_replaced() {
            results::make_way(store, key)?;
            session.caches.withdraw(store, key.0)?;
            session.journal.rebuilt.lock().unwrap().insert(key);
        }
        results::note_steps(store, key, report.taken.clone())?;
        self.story.get().inspect(|story| story.end(store, key, run.time(), &report));
        results::record(store, self.place, ingredients, &made)?;

        session.caches.note_made(key.0);
        advice::warn(&session.inputs, stage, &self.request, &made);
        Ok(())
    }

    fn fail(&self, run: &Run, error: &anyhow::Error) -> Status {
        let (inputs, log) = (&self.session.inputs, run.log.bytes());
        let is_cancelled = inputs.cancel.is_set();
        if !is_cancelled || !log.is_empty() {
            results::note_failure(self.store, self.place, &log);
        }
        if is_cancelled {
            return Status::Skipped;
        }
        let mut problem = diagnose::failure(self.session, &self.session.runner, self.stage, run, error);
        let has_log = error.is::<ScriptFailed>() && !log.trim_ascii().is_empty();
        problem.hints.extend(has_log.then(|| diagnose::where_to_look(self.stage, &self.request, None)));
        // Before the slot goes back, so that no other stage starts with it.
        if !self.session.keeps_going() && !problem.is_damage() && !self.is_spare {
            inputs.cancel.set();
        }
        Status::Failed(problem.into())
    }

    pub fn may_be_pushed(&self) -> bool {
        self.session.caches.push != Push::Never && !self.is_dry
    }

    /// Sends a stage that is done to the shared caches. The error is the store's, which another pass may mend.
    pub fn push(&self) -> Result<()> {
        let pinner = self.session.inputs.pinner();
        let toolchains =
            || self.stage.toolchains().filter_map(|it| pinner.for_sharing(it).transpose()).collect();
        self.session.caches.push(self.store, &self.request, (self.key, self.place), &toolchains)
    }

    /// Whether `--rebuild` names the stage, and this session has yet to build it.
    fn is_to_be_replaced(&self) -> bool {
        self.session.settings.rebuild.contains(&self.stage.name)
            && !self.session.journal.rebuilt.lock().unwrap().contains(&self.key)
    }

    fn outcome(&self, status: Status) -> Outcome {
        Outcome { is_weak: self.request.weak.is_some(), ..Outcome::new(self.stage, Some(self.key), status) }
    }
}
