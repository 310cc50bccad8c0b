//! Runs a request on this machine or a `remote` one, and stores its output.

mod builtin;
mod downloads;
mod jobs;
mod log;
mod memory;
mod native;
pub mod remote;
mod root;
mod runner;
mod scout;
mod script;
mod sdks;
pub(crate) mod visit;
mod weak;
mod workplace;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Once};
use std::time::{Duration, Instant};

use anyhow::Result;
use engine_sandbox::budget::Slot;
use engine_sandbox::setup::Exit;
use engine_sandbox::step::{Audience, History, Mode, News, Report};
use engine_store::{Digest, Scratch};

use self::downloads::Desk;
pub(crate) use self::downloads::Pinning;
use self::log::Log;
use self::remote::Executor;
pub(crate) use self::runner::{Runner, Terms};
pub(crate) use self::workplace::failed_key;
use crate::model::{Downloads, Event, Item, Key, Request, Warning};

/// The output, or how the script failed.
type Ended = Result<Digest, Exit>;

/// The error of a run whose script did not succeed. Its log tells more.
#[derive(Debug, thiserror::Error)]
#[error("its script failed")]
pub(crate) struct ScriptFailed(pub Exit);

/// Hears of a run as it goes.
pub(crate) trait Listener: Sync {
    fn started(&self) {}
    fn line(&self, _line: &str) {}
    fn steps(&self, _news: News) {}
    /// A path of the sandbox, as the user knows it.
    fn shown(&self, path: &Path) -> String {
        path.display().to_string()
    }
}

/// How to go about a run. None of it shapes the output.
#[derive(Default)]
pub(crate) struct Manner {
    pub mode: Mode,
    /// Runs with the same place reuse laid-out trees, and are compared to say why a step ran.
    pub place: Option<Digest>,
    /// The key under which the folders of a failed script are kept, if they are.
    pub keeps_failure: Option<Key>,
    /// Whether the copy of the source is made from the last one in this place, and kept for the next.
    pub keeps_copy: bool,
    /// Whether the report is to list the compilers' commands.
    pub lists_compiles: bool,
    pub pinning: Pinning,
    /// Whether a user's command takes the script's place, so that there are no steps to send.
    pub is_for_user: bool,
    /// On a worker: the steps that may be replayed, and their history.
    pub given: Option<History>,
    /// On a worker: the step that takes the script's place.
    pub errand: Option<remote::Sent>,
}

/// One run of a request.
pub(crate) struct Run<'a> {
    runner: &'a Runner,
    pub request: &'a Request,
    listener: &'a dyn Listener,
    manner: Manner,
    pub log: Log,
    desk: Option<Desk<'a>>,
    /// What the script asked for, and its `downloads` do not list.
    pub unlisted: Mutex<BTreeSet<Item>>,
    report: Mutex<Report>,
    /// The source as it was copied for the last try, if that copy is to be kept.
    copied: Mutex<Option<Arc<engine_store::Copied>>>,
    slot: Mutex<Option<Slot>>,
    /// Moved on by the time spent waiting for a slot.
    clock: Mutex<Instant>,
    announced: Once,
    is_remote: AtomicBool,
}

impl<'a> Run<'a> {
    pub fn new(runner: &'a Runner, request: &'a Request, listener: &'a dyn Listener, manner: Manner) -> Self {
        let (log, unlisted, report, copied, slot, is_remote) = Default::default();
        let desk = request.downloads.clone().map(|it| Desk::new(runner, &request.name, it, manner.pinning));
        let (clock, announced) = (Mutex::new(Instant::now()), Once::new());
        Self {
            runner,
            request,
            listener,
            manner,
            log,
            desk,
            unlisted,
            report,
            copied,
            slot,
            clock,
            announced,
            is_remote,
        }
    }

    /// Gives the output. If a script fails, [`ScriptFailed`] is among the error's causes.
    pub fn execute(&self) -> Result<Digest> {
        match &self.request.builtin {
            Some(builtin) => builtin::run(self, builtin),
            None => script::run(self, self.request),
        }
    }

    /// Runs the script here for the sake of its report. Gives how it ended, and its writable folders as it left them.
    pub fn rehearse(&self) -> Result<(Exit, Scratch)> {
        script::run_afresh(self, self.request)
    }

    /// The request's, if the run has added pins to them. Its output then belongs to the request that has these.
    pub fn new_downloads(&self) -> Option<Downloads> {
        self.desk.as_ref().map(Desk::downloads).filter(|it| Some(it) != self.request.downloads.as_ref())
    }

    pub fn report(&self) -> MutexGuard<'_, Report> {
        self.report.lock().unwrap()
    }

    pub fn time(&self) -> Duration {
        self.clock.lock().unwrap().elapsed()
    }

    /// Whether an executor ran the script.
    pub fn is_remote(&self) -> bool {
        self.is_remote.load(Ordering::Relaxed)
    }

    /// With `None`, this lets another run work. One with no slot waits for it when it is ready to start.
    pub fn hold(&self, slot: Option<Slot>) {
        *self.slot.lock().unwrap() = slot;
    }

    /// Returns when the job budget lets this run work.
    fn work(&self) -> Result<()> {
        let mut slot = self.slot.lock().unwrap();
        if slot.is_none() {
            let asked = Instant::now();
            *slot = Some(self.runner.budget()?.take(&self.runner.cancel)?);
            *self.clock.lock().unwrap() += asked.elapsed();
        }
        self.announce();
        Ok(())
    }

    /// Has `script` run the script, as often as it takes for its downloads to be settled.
    fn settled<T>(&self, script: impl Fn() -> Result<(Exit, T)>) -> Result<(Exit, T)> {
        let Some(desk) = &self.desk else { return script() };
        loop {
            let ended = script();
            self.runner.cancel.check()?;
            if !desk.settle(!matches!(ended, Ok((Exit::Status(0), _))))? {
                *self.unlisted.lock().unwrap() = desk.unlisted();
                return ended;
            }
            self.runner
                .events
                .emit(Event::Note(&format!("{}: it runs again, with its new pins", self.request.name)));
            self.log.clear();
            self.report().wants.clear();
        }
    }

    /// The executor that runs the script's steps.
    fn cluster(&self, request: &Request) -> Option<&'a Executor> {
        let has_steps = matches!(self.manner.mode, Mode::On | Mode::Afresh) && !self.manner.is_for_user;
        self.runner.executor_for_steps(request).filter(|_| has_steps)
    }

    fn announce(&self) {
        self.announced.call_once(|| self.listener.started());
    }

    fn place(&self) -> Digest {
        self.manner.place.unwrap_or_else(|| Digest::of(self.request.name.as_bytes()))
    }
}

impl Audience for Run<'_> {
    fn print(&self, bytes: &[u8]) {
        self.log.append(bytes, |line| self.listener.line(line));
    }

    fn hear(&self, news: News) {
        let (events, name) = (&self.runner.events, &self.request.name);
        match news {
            News::NoSteps(cause) => events.warn(Warning::NoSteps(cause)),
            News::NoOrder(cause) => events.warn(Warning::NoOrder(cause)),
            News::NotKept { label, why } => {
                events.emit(Event::Note(&format!("{name}: the step `{label}` is not kept: {why}")))
            }
            news => self.listener.steps(news),
        }
    }

    fn shown(&self, path: &Path) -> String {
        self.listener.shown(path)
    }
}
