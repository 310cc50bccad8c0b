//! What the engine reports: one stream for progress, logs and JSON.

use std::sync::Arc;
use std::time::{Duration, Instant};

use engine_base::Problem;
use engine_sandbox::step::{Progress, StepCounts};
use engine_store::Digest;

use super::{Key, Stage, Warns};

/// Where events go.
#[derive(Clone)]
pub struct Events(pub Arc<dyn Fn(Event) + Send + Sync>);

impl Events {
    pub fn emit(&self, event: Event) {
        self.0(event);
    }

    pub fn warn(&self, warning: impl Warns) {
        self.emit(Event::Warning(&warning));
    }
}

pub enum Event<'a> {
    /// Another process is building the stage.
    Waiting(&'a Stage),
    Started(&'a Stage),
    /// A line of the stage's log.
    Output(&'a Stage, &'a str),
    /// Bytes done, and of how many. The label is a stage's or a toolchain's name.
    Progress(&'a str, u64, Option<u64>),
    /// Ends the `Progress` of that label.
    Transferred(&'a str),
    /// With no `bytes`, the cache had all of it.
    Pushed {
        stage: &'a str,
        cache: &'a str,
        bytes: Option<u64>,
    },
    /// What is being done for a pinned toolchain, or to check a stage. This ends its `Progress` so far.
    Tools {
        verb: &'a str,
        name: &'a str,
        detail: &'a str,
    },
    Steps(&'a Stage, Progress),
    /// A step has ended.
    Step {
        stage: &'a Stage,
        label: &'a str,
        began: Instant,
        is_reused: bool,
    },
    Finished(&'a Outcome),
    Warning(&'a dyn Warns),
    /// What a definition printed.
    Printed(&'a str),
    /// A detail for those who ask.
    Note(&'a str),
}

#[derive(Clone, Debug)]
pub enum Status {
    Built(Digest),
    Reused(Digest),
    /// From a shared cache. Its files come when they are needed.
    Downloaded(Digest),
    /// Built by an executor.
    Remote(Digest),
    Failed(Box<Problem>),
    /// Not run, because another stage failed or the run was cancelled.
    Skipped,
    /// Not run, because this is a dry run. With no key, it waits on another stage and may yet be reused.
    Missing,
}

/// What became of a stage.
#[derive(Clone, Debug)]
pub struct Outcome {
    pub stage: Arc<Stage>,
    pub status: Status,
    pub key: Option<Key>,
    pub time: Duration,
    pub steps: StepCounts,
    /// What changed since the stage was last realised from this definition.
    pub reason: Option<String>,
    /// Whether it, or a stage that it depends on, was built in the weak sandbox.
    pub is_weak: bool,
}

impl Outcome {
    pub fn new(stage: &Arc<Stage>, key: Option<Key>, status: Status) -> Self {
        Self {
            stage: stage.clone(),
            status,
            key,
            time: Duration::ZERO,
            steps: StepCounts::default(),
            reason: None,
            is_weak: false,
        }
    }

    pub fn output(&self) -> Option<Digest> {
        match self.status {
            Status::Built(it) | Status::Reused(it) | Status::Downloaded(it) | Status::Remote(it) => Some(it),
            _ => None,
        }
    }
}
