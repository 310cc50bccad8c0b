//! One run of the engine: the layers put together, and the passes over a graph of stages.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Result, bail};
use engine_base::parallel::few_or_many;
use engine_base::{Cancel, Host, Problem, problem};
use engine_sandbox::sought::Wants;
use engine_store::{Digest, Store};

use super::journal::Journal;
use super::schedule::{self, Goal};
use super::settle::Waits;
use super::sources::{DefineBuild, Sources};
use crate::cache::{Caches, Sharing};
use crate::keying::{Inputs, Policy, Resolver};
use crate::model::{
    Events, Outcome, Request, Script, Stage, ToolchainKind, ToolchainSpec, UrlPrefix, Warning,
};
use crate::run::remote::{Cluster, Executor};
use crate::run::{Pinning, Runner, Terms};
use crate::tools::pinned::Index;

#[derive(Clone, Default)]
pub struct Settings {
    pub jobs: usize,
    pub keep_going: bool,
    pub offline: bool,
    /// Whether `engine.lock` must stay as it is.
    pub locked: bool,
    /// Whether a stage that the definition reads may be built.
    pub build: bool,
    /// The names of the stages to build again, with nothing reused.
    pub rebuild: Vec<String>,
    pub sharing: Sharing,
    pub cluster: Option<Cluster>,
    /// The size to which the store keeps itself.
    pub max_size: Option<u64>,
    /// Whether scripts run in the weak sandbox.
    pub is_weak: bool,
    /// For downloads: the address that takes the place of each prefix.
    pub mirrors: BTreeMap<UrlPrefix, String>,
}

impl Settings {
    pub(super) fn pinning(&self) -> Pinning {
        match self {
            Self { locked: true, .. } => Pinning::Forbidden("--locked"),
            Self { offline: true, .. } => Pinning::Forbidden("--offline"),
            _ => Pinning::Allowed,
        }
    }
}

/// The error of a run in which a stage failed. [`Event::Finished`] has told how.
#[derive(Debug, thiserror::Error)]
#[error("a stage failed")]
pub struct StageFailed;

/// What a language's crate adds, beside its recipes.
#[derive(Clone, Copy)]
pub struct Plugins {
    pub index: &'static dyn Index,
    pub review: Review,
    /// For a script that has failed, given the last lines of its log.
    pub hint: fn(&[&str]) -> Option<String>,
}

/// Finds what a script's output may lack, given its request and its log.
type Review = fn(&dyn Resolver, &Script, &Request, Digest, &[u8]) -> Result<Wants>;

pub struct Session {
    pub inputs: Inputs,
    pub(crate) runner: Runner,
    pub(crate) caches: Arc<Caches>,
    pub(crate) journal: Journal,
    pub settings: Settings,
    pub(super) plugins: Plugins,
    pub(super) waits: Waits,
}

impl Session {
    /// The caller sets both flags on Ctrl-C. A stage that fails sets only `cancel`.
    pub fn new(
        store: Store,
        host: Host,
        settings: Settings,
        [cancel, interrupt]: [Arc<Cancel>; 2],
        events: Events,
        (plugins, define): (Plugins, DefineBuild),
    ) -> Result<Arc<Self>> {
        let Settings { jobs, offline, locked, .. } = settings;
        let store = Arc::new(store);
        let caches = Arc::new(Caches::open(settings.sharing.clone(), &host, offline, &interrupt, &events)?);
        store.set_supplier(caches.clone());
        let executor = settings.cluster.as_ref().map(|it| Executor::new(it, &host, &cancel)).transpose()?;
        let terms = Terms {
            jobs,
            offline,
            is_on_worker: false,
            executor: executor.filter(|_| !offline).map(Arc::new),
            // The weak sandbox has no steps.
            sends_steps: settings.cluster.as_ref().is_some_and(|it| it.takes_steps) && !settings.is_weak,
            mirrors: settings.mirrors.clone(),
            shared: Some(caches.clone()),
        };
        let runner = Runner::new(store.clone(), host.clone(), cancel.clone(), events.clone(), terms);
        Ok(Arc::new_cyclic(|session| {
            let builder = Box::new(Sources { session: session.clone(), define, defined: Default::default() });
            let policy =
                Policy { shared: caches.clone(), index: plugins.index, builder, locked, offline, jobs };
            let inputs = Inputs::new(store, host, cancel, events, policy);
            Self {
                inputs,
                runner,
                caches,
                journal: Journal::default(),
                settings,
                plugins,
                waits: Waits::default(),
            }
        }))
    }

    /// Builds what is missing, and gives a read-only folder for each target. With `keep_going`,
    /// a target that failed has none; [`Session::outcomes`] tells of it.
    pub fn realize(&self, targets: &[Arc<Stage>]) -> Result<Vec<Option<PathBuf>>> {
        self.healing(|| {
            self.pass(targets)?;
            let (inputs, store) = (&self.inputs, &self.inputs.store);
            let show = |_, stage: &Arc<Stage>| {
                Ok(inputs.output(stage).map(|it| store.shown_as(it, stage.place())).transpose()?)
            };
            few_or_many(targets, self.settings.jobs, show)
        })
    }

    /// As [`Session::realize`], with no folder laid out.
    pub fn build(&self, targets: &[Arc<Stage>]) -> Result<()> {
        self.healing(|| self.pass(targets))
    }

    /// Finds out which stages the store has, and builds none.
    pub fn dry_run(&self, targets: &[Arc<Stage>]) -> Result<()> {
        self.healing(|| schedule::run(self, Goal { targets, spare: &[], is_dry: true }))
    }

    /// Fails unless each stage to be built again is one that the targets or their definition need.
    pub fn check_rebuilds(&self, targets: &[Arc<Stage>]) -> Result<()> {
        if self.settings.rebuild.is_empty() {
            return Ok(());
        }
        let read: Vec<_> = self.outcomes().into_iter().map(|it| it.stage).collect();
        let known: Vec<_> =
            Stage::closure(targets.iter().chain(&read)).into_iter().map(|it| &it.name).collect();
        let Some(name) = self.settings.rebuild.iter().find(|name| !known.contains(name)) else {
            return Ok(());
        };
        let problem = problem!("`--rebuild {name}` names no stage of this build").suggest(name, known);
        Err(problem.hint("it takes a stage's own `name`; `engine graph` shows them").misuse().into())
    }

    /// The first fault of a push that had to succeed.
    pub fn check_pushes(&self) -> Result<()> {
        self.caches.check_pushes()
    }

    /// Every stage that this session has dealt with, once, each after those that it depends on.
    pub fn outcomes(&self) -> Vec<Outcome> {
        self.journal.outcomes()
    }

    /// Pins what the lock file lacks for these toolchains. With `is_afresh`, they get the newest packages that fit.
    pub fn lock(&self, toolchains: &[&ToolchainSpec], is_afresh: bool) -> Result<()> {
        let (pinner, since, mut base) = (self.inputs.pinner(), SystemTime::now(), Vec::new());
        for spec in toolchains {
            let pin = || match &spec.kind {
                ToolchainKind::Pinned(tools) if is_afresh => pinner.renew(tools, &mut base, since),
                ToolchainKind::Pinned(tools) => pinner.fill_in(tools),
                ToolchainKind::Image(image) => pinner.pin_image(image, is_afresh).map(drop),
                ToolchainKind::Host(_) | ToolchainKind::Sdk(_) => Ok(()),
            };
            self.healing(pin).map_err(|error| Problem::of(&error).at(&spec.origin))?;
        }
        Ok(())
    }

    pub(super) fn keeps_going(&self) -> bool {
        self.settings.keep_going || self.waits.is_release()
    }

    /// One pass, which damage to the store ends.
    pub(crate) fn pass(&self, targets: &[Arc<Stage>]) -> Result<()> {
        schedule::run(self, Goal { targets, spare: &[], is_dry: false })
    }

    /// The stage's request, after a pass that realises all that it needs.
    pub(crate) fn prepared(&self, stage: &Arc<Stage>) -> Result<Request> {
        self.pass(&Vec::from_iter(stage.dependencies().into_iter().cloned()))?;
        if !self.inputs.is_unblocked(stage) {
            bail!(StageFailed);
        }
        self.inputs.prepare([stage].into_iter())?;
        self.inputs.request(stage)
    }

    /// Does the work. If a cache does not keep a promise, does it again without that promise. If the
    /// store turns out to have lost a piece, does it again, checking every piece.
    pub(crate) fn healing<T>(&self, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        let Inputs { store, events, .. } = &self.inputs;
        loop {
            match work() {
                Err(error) if Problem::of(&error).is_damage() && self.caches.can_heal(store) => {
                    if !self.caches.take_news() {
                        events.warn(Warning::Damage(error.root_cause().to_string()));
                        store.grow_wary();
                    }
                    self.inputs.forget();
                }
                outcome => return outcome,
            }
        }
    }
}
