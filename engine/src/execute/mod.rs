//! Runs a resolved stage on this machine or a `remote` one, and stores its output.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, Once, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use engine_store::Digest;

pub(crate) use self::gpu::Gpu;
use self::log::Log;
pub use self::visit::Visit;
pub(crate) use self::weak::WARNING as WEAK_WARNING;
use crate::budget::Slot;
use crate::builtin::Job;
use crate::builtin::wheel::Workshop;
use crate::places::Places;
use crate::request::Request;
use crate::sandbox::layout::INPUTS;
use crate::sought::{Sought, Wants};
use crate::step::{Mode, StepName, WrongStep};
use crate::toolchain::pinned;
use crate::{Action, Event, Key, Problem, Script, Session, Stage, StepCounts, processor};

mod diagnose;
mod gpu;
mod jobs;
mod log;
pub(crate) mod remote;
mod root;
mod script;
mod sdks;
mod visit;
mod weak;
mod workplace;

/// How a stage compiles.
#[derive(Default)]
pub(crate) struct Rehearsal {
    /// Each compiler's folder, and its path and arguments.
    pub compiles: Vec<(PathBuf, Vec<String>)>,
    /// Holds its writable folders, as it left them.
    pub work: Option<engine_store::Scratch>,
}

/// One run of a stage.
pub(crate) struct Run<'a> {
    pub session: &'a Session,
    pub stage: &'a Stage,
    pub request: &'a Request,
    pub log: Log,
    pub steps: Mutex<StepCounts>,
    /// The steps that were replayed or kept.
    pub taken: Mutex<Vec<StepName>>,
    /// What its programs were seen to look for in vain.
    pub wants: Mutex<Wants>,
    /// Each step that ran, and why.
    pub reasons: Mutex<Vec<(String, String)>>,
    /// The key under which the folders of a failed script are kept, if they are.
    pub keeps_failure: Option<Key>,
    pub mode: Mode,
    /// What an audit has found.
    pub wrong_step: OnceLock<WrongStep>,
    /// For a run that is only there to learn these.
    pub rehearsal: Option<Mutex<Rehearsal>>,
    pub places: Places<'a>,
    slot: Mutex<Option<Slot>>,
    /// Moved on by the time spent waiting for a slot.
    clock: Mutex<Instant>,
    announced: Once,
    is_native: AtomicBool,
    is_remote: AtomicBool,
}

impl<'a> Run<'a> {
    pub fn new(session: &'a Session, stage: &'a Stage, request: &'a Request, slot: Option<Slot>) -> Self {
        let (log, steps, taken, wants) = Default::default();
        let (slot, clock) = (Mutex::new(slot), Mutex::new(Instant::now()));
        Self {
            session,
            stage,
            request,
            log,
            steps,
            taken,
            wants,
            reasons: Mutex::default(),
            keeps_failure: None,
            mode: Mode::On,
            wrong_step: OnceLock::new(),
            rehearsal: None,
            places: Places::new(session, stage),
            slot,
            clock,
            announced: Once::new(),
            is_native: false.into(),
            is_remote: false.into(),
        }
    }

    /// Returns when the job budget lets this stage work.
    fn work(&self) -> Result<()> {
        let mut slot = self.slot.lock().unwrap();
        if slot.is_none() {
            let asked = Instant::now();
            *slot = Some(self.session.budget()?.take(&self.session.cancel)?);
            *self.clock.lock().unwrap() += asked.elapsed();
        }
        self.announce();
        Ok(())
    }

    fn announce(&self) {
        self.announced.call_once(|| self.session.emit(Event::Started(self.stage)));
    }

    /// Whether an executor ran the stage.
    pub fn is_remote(&self) -> bool {
        self.is_remote.load(Ordering::Relaxed)
    }

    /// Lets another stage work.
    pub fn rest(&self) {
        self.slot.lock().unwrap().take();
    }

    /// Whether the output may be tuned to this machine's processor.
    pub fn is_native(&self) -> bool {
        self.is_native.load(Ordering::Relaxed)
    }

    pub fn note_native(&self, is_native: bool) {
        self.is_native.fetch_or(is_native, Ordering::Relaxed);
    }

    pub fn note_step(&self, label: &str, why: String) {
        const MOST: usize = 1000;
        let mut reasons = self.reasons.lock().unwrap();
        if reasons.len() < MOST {
            reasons.push((label.to_owned(), why));
        }
    }

    pub fn note_wants(&self, wants: Wants) {
        self.wants.lock().unwrap().extend(wants);
    }

    /// For a stage whose commands engine does not see: any mention of such a flag counts.
    pub fn search_for_native(&self) -> Result<()> {
        let Some(script) = self.stage.script() else { return Ok(()) };
        // A toolchain sets variables too, such as `CC`.
        let mut texts = self.request.variables.values().chain([&script.script]);
        self.note_native(texts.any(|text| processor::is_asked_for(text.as_bytes())));
        let inputs =
            self.request.mounts.iter().filter(|(at, _)| at.starts_with(INPUTS)).map(|(_, tree)| tree);
        for tree in self.request.build.iter().chain(inputs) {
            self.note_native(processor::is_asked_for_in(&self.session.store, *tree)?);
        }
        Ok(())
    }

    pub fn time(&self) -> Duration {
        self.clock.lock().unwrap().elapsed()
    }

    pub fn steps(&self) -> StepCounts {
        *self.steps.lock().unwrap()
    }

    pub fn print(&self, bytes: &[u8]) {
        self.log
            .append(bytes, |line| self.session.emit(Event::Output(self.stage, &self.places.in_line(line))));
    }
}

pub(crate) fn execute(run: &Run) -> Result<Digest> {
    match &run.stage.action {
        Action::Script(script) => script::run(run, script),
        Action::Fetch(fetch) => built_in(run, |job| fetch.run(job)),
        Action::Wheel { wheel, .. } => built_in(run, |job| {
            let (session, budget) = (run.session, run.session.budget()?);
            let warn = |text: &str| {
                (job.log)(text);
                run.note_wants([Sought::Caveat(text.to_owned())].into());
            };
            let licence = |package: &_| pinned::licence(session, package);
            let (store, libraries) = (&session.store, &run.request.libraries);
            wheel.run(&Workshop {
                job,
                store,
                libraries,
                spare_slot: &|| budget.try_take(),
                warn: &warn,
                licence: &licence,
            })
        }),
    }
}

/// Runs the script here, for what `run.rehearsal` learns. Gives whether it failed.
pub(crate) fn rehearse(run: &Run, script: &Script) -> Result<bool> {
    Ok(script::run_here(run, script)?.is_err())
}

fn built_in(run: &Run, work: impl FnOnce(&Job) -> Result<()>) -> Result<Digest> {
    let Run { session, stage, request, .. } = *run;
    run.work()?;
    let (out, scratch) = (session.store.scratch()?, session.store.scratch()?);
    let trees =
        request.contents.iter().map(|tree| session.store.mountable(*tree)).collect::<Result<Vec<_>, _>>()?;
    let script = |text: &str| {
        let script = Script { script: format!("exec > \"$out/printed\"\n{text}"), ..Script::default() };
        let printed = session.store.mountable(script::run(run, &script)?)?.join("printed");
        fs::read_to_string(printed).context("cannot read what the script printed")
    };
    let job = Job {
        out: out.path(),
        scratch: scratch.path(),
        trees: &trees,
        host: &session.host,
        offline: session.settings.offline,
        cancel: &session.cancel,
        log: &|line| run.print(format!("{line}\n").as_bytes()),
        progress: &|done, total| session.emit(Event::Progress(&stage.name, done, total)),
        script: &script,
    };
    if let Err(error) = work(&job) {
        let mut problem = Problem::of(&error);
        (job.log)(&problem.message);
        if !problem.message.starts_with("stage `") {
            problem.message = format!("stage `{}` failed: {}", stage.name, problem.message);
        }
        return Err(problem.into());
    }
    Ok(session.store.adopt(out.path())?)
}
