//! One run of the engine: a store, settings, and what has been resolved and realised so far.

mod resolve;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use engine_store::{Digest, Selection, Store};

pub(crate) use self::resolve::remember;
use crate::budget::Budget;
use crate::cache::{Caches, Sharing};
use crate::derivation::Identity;
use crate::event::Events;
use crate::execute::remote::{Cluster, Executor};
use crate::key::Ingredients;
use crate::packaging::record::Seen;
use crate::parallel::few_or_many;
use crate::realize::Task;
use crate::resources::Memory;
use crate::toolchain::Toolchain;
use crate::toolchain::pinned::Package;
use crate::toolchain::sdk::Sdk;
use crate::tree::Content;
use crate::{Cancel, Event, Host, Key, Outcome, Problem, Stage, Status, problem, schedule};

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
    /// Whether this process is an action on a cluster.
    pub is_on_worker: bool,
}

/// The error of a run in which a stage failed. [`Event::Finished`] has told how.
#[derive(Debug, thiserror::Error)]
#[error("a stage failed")]
pub struct StageFailed;

pub struct Session {
    /// Made when a stage first runs. It lies in the store, so it is dropped first.
    budget: Mutex<Option<Arc<Budget>>>,
    pub(crate) store: Store,
    pub(crate) caches: Arc<Caches>,
    pub(crate) executor: Option<Executor>,
    pub(crate) host: Host,
    pub(crate) settings: Settings,
    pub(crate) cancel: Arc<Cancel>,
    pub(crate) memory: Memory,
    /// How many stages are running or could be.
    pub(crate) runnable: AtomicUsize,
    pub(crate) events: Events,
    /// The value of each option that the definition has declared.
    pub(crate) options: Mutex<BTreeMap<String, String>>,
    pub(crate) packages: Mutex<HashMap<Identity, Arc<Vec<Package>>>>,
    contents: Mutex<HashMap<Identity, Content>>,
    listings: Mutex<HashMap<PathBuf, Listing>>,
    /// The keys of the stages in [`Settings::rebuild`] that have been built.
    pub(crate) rebuilt: Mutex<HashSet<Digest>>,
    pub(crate) seen: Mutex<Seen>,
    toolchains: Mutex<HashMap<Identity, Arc<Toolchain>>>,
    sdks: Mutex<HashMap<Identity, Arc<Sdk>>>,
    /// The outputs that later stages may use.
    pub(crate) outputs: Mutex<HashMap<Identity, Digest>>,
    outcomes: Mutex<Outcomes>,
    /// The stages that are being built on a guess.
    pub(crate) spare: Mutex<HashSet<Identity>>,
}

/// What git has said of a folder, once it has been asked.
type Listing = Arc<Mutex<Option<Option<Arc<Selection>>>>>;

#[derive(Default)]
struct Outcomes {
    in_order: Vec<Outcome>,
    index: HashMap<Identity, usize>,
}

impl Session {
    /// The caller sets both flags on Ctrl-C. A stage that fails sets only `cancel`.
    pub fn new(
        store: Store,
        host: Host,
        settings: Settings,
        [cancel, interrupt]: [Arc<Cancel>; 2],
        events: impl Fn(Event) + Send + Sync + 'static,
    ) -> Result<Self> {
        let events: Events = Arc::new(events);
        let caches =
            Arc::new(Caches::open(settings.sharing.clone(), &host, settings.offline, &interrupt, &events)?);
        store.set_supplier(caches.clone());
        let executor = settings.cluster.as_ref().map(|it| Executor::new(it, &host, &cancel)).transpose()?;
        let (contents, toolchains, outputs, outcomes) = Default::default();
        Ok(Self {
            caches,
            executor: executor.filter(|_| !settings.offline),
            budget: Mutex::default(),
            memory: Memory::default(),
            runnable: AtomicUsize::new(0),
            store,
            host,
            settings,
            cancel,
            events,
            contents,
            options: Mutex::default(),
            packages: Mutex::default(),
            listings: Mutex::default(),
            rebuilt: Mutex::default(),
            seen: Mutex::default(),
            toolchains,
            sdks: Mutex::default(),
            outputs,
            outcomes,
            spare: Mutex::default(),
        })
    }

    pub fn host(&self) -> &Host {
        &self.host
    }

    pub fn store_folder(&self) -> &std::path::Path {
        self.store.root()
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancel.is_set()
    }

    pub fn emit(&self, event: Event) {
        (self.events)(event);
    }

    /// Builds what is missing, and gives a read-only folder for each target. With `keep_going`,
    /// a target that failed has none; [`Session::outcomes`] tells of it.
    pub fn realize(&self, targets: &[Arc<Stage>]) -> Result<Vec<Option<PathBuf>>> {
        self.healing(|| {
            schedule::run(self, targets, false)?;
            let show =
                |_, stage: &Arc<Stage>| Ok(self.output(stage).map(|it| self.store.shown(it)).transpose()?);
            few_or_many(targets, self.settings.jobs, show)
        })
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

    /// As [`Session::realize`], with no folder laid out.
    pub fn build(&self, targets: &[Arc<Stage>]) -> Result<()> {
        self.healing(|| schedule::run(self, targets, false))
    }

    /// Finds out which stages the store has, and builds none.
    pub fn dry_run(&self, targets: &[Arc<Stage>]) -> Result<()> {
        self.healing(|| schedule::run(self, targets, true))
    }

    /// The stage's key and what it is made of, if all that the stage depends on is in the store.
    pub fn ingredients(&self, stage: &Arc<Stage>) -> Result<Option<(Key, Ingredients)>> {
        self.healing(|| {
            schedule::run(self, std::slice::from_ref(stage), true)?;
            if stage.dependencies().iter().any(|it| self.output(it).is_none()) {
                return Ok(None);
            }
            let ingredients = Task::new(self, stage)?.ingredients;
            Ok(Some((ingredients.key(), ingredients)))
        })
    }

    /// Every stage that this session has dealt with, once, each after those that it depends on.
    pub fn outcomes(&self) -> Vec<Outcome> {
        self.outcomes.lock().unwrap().in_order.clone()
    }

    pub(crate) fn budget(&self) -> Result<Arc<Budget>> {
        let mut budget = self.budget.lock().unwrap();
        Ok(match &*budget {
            Some(budget) => budget.clone(),
            None => budget.insert(Budget::new(&self.store, self.settings.jobs)?).clone(),
        })
    }

    pub(crate) fn output(&self, stage: &Stage) -> Option<Digest> {
        self.outputs.lock().unwrap().get(&stage.identity).copied()
    }

    pub(crate) fn has_outcome(&self, stage: &Stage) -> bool {
        self.outcomes.lock().unwrap().index.contains_key(&stage.identity)
    }

    pub(crate) fn key_of(&self, stage: &Stage) -> Option<Key> {
        let outcomes = self.outcomes.lock().unwrap();
        outcomes.in_order[*outcomes.index.get(&stage.identity)?].key
    }

    pub(crate) fn is_weak(&self, stage: &Stage) -> bool {
        let outcomes = self.outcomes.lock().unwrap();
        outcomes.index.get(&stage.identity).is_some_and(|at| outcomes.in_order[*at].is_weak)
    }

    /// Another session on this machine, with no shared cache.
    pub(crate) fn beside(
        &self,
        store: Store,
        settings: Settings,
        events: impl Fn(Event) + Send + Sync + 'static,
    ) -> Result<Self> {
        let settings = Settings { sharing: Sharing::default(), ..settings };
        Self::new(store, self.host.clone(), settings, [self.cancel.clone(), self.cancel.clone()], events)
    }

    pub(crate) fn finish(&self, outcome: Outcome) {
        let identity = outcome.stage.identity;
        self.outputs.lock().unwrap().extend(outcome.output().map(|output| (identity, output)));
        let mut outcomes = self.outcomes.lock().unwrap();
        let next = outcomes.in_order.len();
        let at = *outcomes.index.entry(identity).or_insert(next);
        // A second pass finds what the first one built or found.
        let is_repeat = |first: &Outcome| {
            first.output() == outcome.output()
                && matches!(outcome.status, Status::Reused(_) | Status::Downloaded(_))
        };
        if !outcomes.in_order.get(at).is_some_and(is_repeat) {
            self.emit(Event::Finished(&outcome));
            outcomes.in_order.splice(at..next.min(at + 1), [outcome]);
        }
    }

    /// Drops all that was resolved, so that it is looked at again.
    pub fn forget(&self) {
        self.contents.lock().unwrap().clear();
        self.listings.lock().unwrap().clear();
        self.toolchains.lock().unwrap().clear();
        self.sdks.lock().unwrap().clear();
        self.outputs.lock().unwrap().clear();
    }

    /// Whether another pass could do without a piece that the store lacks.
    pub(crate) fn can_heal(&self) -> bool {
        !self.store.is_wary() || self.caches.has_news()
    }

    /// Does the work. If a cache does not keep a promise, does it again without that promise. If the
    /// store turns out to have lost a piece, does it again, checking every piece.
    pub(crate) fn healing<T>(&self, work: impl Fn() -> Result<T>) -> Result<T> {
        loop {
            match work() {
                Err(error) if Problem::of(&error).is_damage && self.can_heal() => {
                    if !self.caches.take_news() {
                        self.emit(Event::Warning(&format!("{}; making it again", error.root_cause())));
                        self.store.grow_wary();
                    }
                    self.forget();
                }
                outcome => return outcome,
            }
        }
    }
}
