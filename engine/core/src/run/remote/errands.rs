//! Sends the steps of a script that runs here to the cluster. Whatever goes wrong there, the step runs here instead.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use bincode::{Decode, Encode};
use engine_base::Problem;
use engine_sandbox::budget::{Budget, Slot};
use engine_sandbox::setup::{Mount, Sandbox};
use engine_sandbox::step::{self, Errand, History};
use engine_store::{Digest, Store};

use super::Executor;
use super::job::Job;
use super::snapshot::{Folders, Snapshot};
use crate::model::{Event, Request, Warning};
use crate::reapi::Wait;
use crate::run::Run;
use crate::run::jobs::Jobs;

/// A step that has been queued for so long takes a slot of this machine's, if one is free.
const LONGEST_IN_QUEUE: Duration = Duration::from_secs(5);
/// After a fault that outlasts its retries, no step is sent for so long.
const PAUSE: Duration = Duration::from_secs(30);

pub(in crate::run) struct Errands<'a, 'r> {
    executor: &'a Executor,
    run: &'a Run<'r>,
    request: &'a Request,
    folders: Folders<'a>,
    unkeyed: BTreeMap<String, String>,
    /// For the commands of the script's build tools.
    pub budget: Arc<Budget>,
    _slot: Slot,
}

/// A step, and all that it can see beside the stage's inputs.
#[derive(Clone, Encode, Decode)]
pub(crate) struct Sent {
    errand: Errand,
    snapshot: Snapshot,
    /// The variables that tell of jobs.
    unkeyed: BTreeMap<String, String>,
}

impl<'a, 'r> Errands<'a, 'r> {
    pub fn new(
        executor: &'a Executor,
        run: &'a Run<'r>,
        request: &'a Request,
        mounts: &[Mount],
        jobs: &Jobs,
        began: SystemTime,
    ) -> Result<Self> {
        let (runner, budget) = (run.runner, run.runner.wide_budget(executor)?);
        let (folders, _slot) =
            (Folders::new(&runner.store, mounts, request.build, began), budget.take(&runner.cancel)?);
        Ok(Self { executor, run, request, folders, unkeyed: jobs.variables.clone(), budget, _slot })
    }

    fn send(&self, mut errand: Errand, gives_up: &dyn Fn(Wait) -> bool) -> Result<Option<History>> {
        let (store, label) = (&self.run.runner.store, errand.label.clone());
        let mut job = Job::new(self.request, BTreeMap::new());
        job.give(store, std::mem::take(&mut errand.history))?;
        let snapshot = self.folders.snapshot(errand.is_compile)?;
        job.errand = Some(Sent { errand, snapshot, unkeyed: self.unkeyed.clone() });
        let report = self.executor.exchange(self.run, &job, gives_up)?;
        self.executor.check(&report.ending)?;
        if report.steps.is_none() {
            self.note(&label, "it failed on the executor, or was not kept there");
        }
        report.steps.map(|tree| step::unbundle(store, tree, true)).transpose()
    }

    fn note(&self, label: &str, why: &str) {
        let text = format!("{}: the step `{label}` runs here, since {why}", self.request.name);
        self.run.runner.events.emit(Event::Note(&text));
    }
}

impl step::Cluster for Errands<'_, '_> {
    fn run(&self, errand: Errand, stays: &dyn Fn() -> bool) -> Option<History> {
        let (runner, failed) = (self.run.runner, &self.executor.failed_at);
        if failed.lock().unwrap().is_some_and(|it| it.elapsed() < PAUSE) {
            return None;
        }
        let (label, has_stayed) = (errand.label.clone(), Cell::new(false));
        // It may well be running, so this is far longer than it should take.
        let silence = self.executor.client.timeout();
        let overdue = errand.last_time.map_or(10 * silence, |it| silence + 3 * it);
        let gives_up = |wait| {
            let is_late = match wait {
                Wait::Queued(time) => time > LONGEST_IN_QUEUE,
                Wait::Untold(time) => time > overdue,
            };
            has_stayed.set(has_stayed.get() || (is_late && stays()));
            has_stayed.get()
        };
        self.send(errand, &gives_up).unwrap_or_else(|error| {
            if has_stayed.get() {
                self.note(&label, "the executor's queue is long");
            } else if !runner.cancel.is_set() {
                let is_first =
                    failed.lock().unwrap().replace(Instant::now()).is_none_or(|it| it.elapsed() > PAUSE);
                if is_first {
                    runner.events.warn(Warning::StepsStay(Problem::of(&error)));
                }
            }
            None
        })
    }

    fn note_miss(&self, label: &str) {
        self.note(label, "it saw something else on the executor");
    }
}

impl Sent {
    pub(super) fn files(&self) -> Digest {
        self.snapshot.files
    }

    /// Makes the sandbox one that runs just this step. Gives the variables that are in no key.
    pub(in crate::run) fn set_up(
        &self,
        store: &Store,
        sandbox: &mut Sandbox,
        work: &Path,
    ) -> Result<BTreeMap<String, String>> {
        self.snapshot.restore(store, sandbox)?;
        (sandbox.start, sandbox.streams) =
            (Some(self.errand.start.clone()), Some(self.errand.streams(work)?));
        Ok(self.unkeyed.clone())
    }
}
