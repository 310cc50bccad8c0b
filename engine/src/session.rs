//! One run of the engine: a store, settings, and what has been resolved and realised so far.
//!
//! Each source and toolchain is read once in a session, so all of its stages see the same files.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};

use anyhow::{Result, anyhow, bail};
use engine_store::{Digest, Node, Store};
use rayon::prelude::*;

use crate::budget::Budget;
use crate::cache::{Caches, Sharing};
use crate::derivation::Identity;
use crate::event::Events;
use crate::execute::remote::{Cluster, Executor};
use crate::key::Ingredients;
use crate::packaging::record::Seen;
use crate::parallel::in_parallel;
use crate::realize::Task;
use crate::request::Resolver;
use crate::resources::Memory;
use crate::toolchain::pinned::Package;
use crate::toolchain::sdk::{Sdk, SdkPlace};
use crate::toolchain::{self, Toolchain, ToolchainSpec};
use crate::tree::Content;
use crate::{Cancel, Event, Host, Key, Outcome, Problem, Stage, Status, Tree, problem, schedule};

#[derive(Clone, Default)]
pub struct Settings {
    pub jobs: usize,
    pub keep_going: bool,
    pub offline: bool,
    /// Whether `engine.lock` must stay as it is.
    pub locked: bool,
    /// Whether a stage that the definition reads may be built.
    pub build: bool,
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
    pub(crate) seen: Mutex<Seen>,
    toolchains: Mutex<HashMap<Identity, Arc<Toolchain>>>,
    sdks: Mutex<HashMap<Identity, Arc<Sdk>>>,
    /// The outputs that later stages may use.
    pub(crate) outputs: Mutex<HashMap<Identity, Digest>>,
    outcomes: Mutex<Outcomes>,
    /// The stages that are being built on a guess.
    pub(crate) spare: Mutex<HashSet<Identity>>,
}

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
            // Not on rayon's pool, whose threads take up other work while they hold a view's claim.
            match targets.len() > 16 {
                true => in_parallel(targets, self.settings.jobs.min(8), show),
                false => targets.iter().map(|stage| show(0, stage)).collect(),
            }
        })
    }

    /// As [`Session::realize`], with no folder laid out.
    pub fn build(&self, targets: &[Arc<Stage>]) -> Result<()> {
        self.healing(|| schedule::run(self, targets, false))
    }

    /// Finds out which stages the store has, and builds none.
    pub fn dry_run(&self, targets: &[Arc<Stage>]) -> Result<()> {
        self.healing(|| schedule::run(self, targets, true))
    }

    /// The bytes of a tree that is one file.
    pub fn read(&self, tree: &Tree) -> Result<Vec<u8>> {
        const LIMIT: u64 = 64 << 20;
        self.with_content(tree, |content| {
            let node = match &content.file {
                Some(name) => self.store.tree(content.folder)?.get(name).cloned(),
                None => None,
            };
            match node {
                Some(Node::File { digest, size: ..=LIMIT, .. }) => Ok(self.store.read(digest)?),
                Some(_) => bail!(problem!("{} is larger than the 64 MiB that `read` takes", tree.describe())),
                None => bail!(
                    problem!("{} is a folder", tree.describe())
                        .hint("name a file in it: `read(tree, \"file\")`")
                ),
            }
        })
    }

    /// The sorted paths of a tree's files and links.
    pub fn files(&self, tree: &Tree) -> Result<Vec<String>> {
        self.with_content(tree, |content| {
            let leaves = self.store.leaves(content.folder)?;
            let mut paths: Vec<_> =
                leaves.iter().map(|(path, _)| path.to_string_lossy().into_owned()).collect();
            paths.sort_unstable();
            Ok(paths)
        })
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

    /// The digest of each source and toolchain that has been read, under a name that lasts for this process.
    pub fn inputs(&self) -> BTreeMap<String, Digest> {
        let named = |identity: &Identity, digest| (format!("{identity:?}"), digest);
        let (contents, toolchains) = (self.contents.lock().unwrap(), self.toolchains.lock().unwrap());
        let sources =
            self.seen.lock().unwrap().sources.clone().into_iter().map(|it| Identity::of(Tree::Source(it)));
        let sources = sources.filter_map(|it| Some(named(&it, contents.get(&it)?.folder)));
        let tools = toolchains.iter().map(|(it, tools)| named(it, Digest::of_fields("trees", tools.trees())));
        sources
            .chain(tools)
            .chain(self.sdks.lock().unwrap().iter().map(|(it, sdk)| named(it, sdk.content)))
            .collect()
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

    pub(crate) fn has_resolved(&self, spec: &ToolchainSpec) -> bool {
        self.toolchains.lock().unwrap().contains_key(&Identity::of(Some(spec)))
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

    /// Reads the sources and toolchains that these stages need, in parallel, before any is built.
    pub(crate) fn prepare<'a>(&self, stages: impl Iterator<Item = &'a Arc<Stage>>) -> Result<()> {
        enum Need<'a> {
            Source(&'a Tree),
            Toolchain(Option<&'a ToolchainSpec>),
        }
        let (mut needs, mut seen) = (Vec::new(), HashSet::new());
        for stage in stages {
            let sources = stage.trees().map(Tree::whole).filter(|tree| tree.stage().is_none());
            let mut all: Vec<_> = sources.map(|tree| (Identity::of(tree), Need::Source(tree))).collect();
            // Installing keeps rayon's threads busy, so none of them may wait for it.
            for spec in stage.toolchains().filter(|spec| spec.pinned().is_some()) {
                self.toolchain(Some(spec))?;
            }
            let base = stage.needs_host().then_some(None);
            let toolchains = stage
                .toolchains()
                .filter(|spec| spec.pinned().is_none())
                .map(|spec| Some(&**spec))
                .chain(base);
            all.extend(toolchains.map(|spec| (Identity::of(spec), Need::Toolchain(spec))));
            needs
                .extend(all.into_iter().filter(|(identity, _)| seen.insert(*identity)).map(|(_, need)| need));
        }
        let meet = |need: &Need| match need {
            Need::Source(tree) => self.content(tree).map(drop),
            Need::Toolchain(spec) => self.toolchain(*spec).map(drop),
        };
        // Starting threads costs more than one small source and the base tools do.
        let results: Vec<_> = if needs.len() > 2 {
            needs.par_iter().map(meet).collect()
        } else {
            needs.iter().map(meet).collect()
        };
        results.into_iter().collect()
    }

    fn with_content<T>(&self, tree: &Tree, work: impl Fn(Content) -> Result<T>) -> Result<T> {
        self.healing(|| {
            if let Some(stage) = tree.stage() {
                schedule::run(self, std::slice::from_ref(stage), !self.settings.build)?;
                self.output(stage).ok_or(StageFailed)?;
            }
            work(self.content(tree)?)
        })
    }

    /// Drops all that was resolved, so that it is looked at again.
    pub fn forget(&self) {
        self.contents.lock().unwrap().clear();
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

impl Resolver for Session {
    fn store(&self) -> &Store {
        &self.store
    }

    fn content(&self, tree: &Tree) -> Result<Content> {
        let identity = Identity::of(tree);
        match tree {
            Tree::Output(stage) => self
                .output(stage)
                .map(Content::folder)
                .ok_or_else(|| anyhow!("stage `{}` is not realised", stage.name)),
            Tree::Pick(pick) => {
                remember(&self.contents, identity, || pick.apply(&self.store, &self.content(&pick.of)?))
            }
            Tree::Source(source) => remember(&self.contents, identity, || {
                self.seen.lock().unwrap().sources.push(source.clone());
                source
                    .import(&self.store, &self.host)
                    .map_err(|error| Problem::of(&error).at(&source.origin).misuse().into())
            }),
        }
    }

    fn sdk(&self, place: &SdkPlace) -> Result<Arc<Sdk>> {
        remember(&self.sdks, Identity::of(place), || {
            Sdk::resolve(&self.store, &self.host, place).map(Arc::new)
        })
    }

    fn toolchain(&self, spec: Option<&ToolchainSpec>) -> Result<Arc<Toolchain>> {
        remember(&self.toolchains, Identity::of(spec), || toolchain::resolve(self, spec).map(Arc::new))
    }
}

pub(crate) fn remember<T: Clone>(
    known: &Mutex<HashMap<Identity, T>>,
    identity: Identity,
    make: impl FnOnce() -> Result<T>,
) -> Result<T> {
    if let Some(value) = known.lock().unwrap().get(&identity) {
        return Ok(value.clone());
    }
    let value = make()?;
    Ok(known.lock().unwrap().entry(identity).or_insert(value).clone())
}
