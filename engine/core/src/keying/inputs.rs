//! Reads each source and toolchain once in a session, so that all of its stages see the same files.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::Hash;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use anyhow::{Result, anyhow};
use engine_base::{Cancel, Host, Problem};
use engine_store::{Digest, Selection, Store};
use rayon::prelude::*;

use super::{Resolver, pick};
use crate::model::{
    Content, Events, Identity, Package, Request, Sdk, SdkPlace, Source, Stage, Toolchain, ToolchainKind,
    ToolchainSpec, Tree,
};
use crate::source::record::History;
use crate::source::{self, git};
use crate::tools::pinned::{Builder, Index, Installer, Pinner, Shared};
use crate::tools::{gpu, host, sdk};

pub struct Inputs {
    pub store: Arc<Store>,
    pub host: Host,
    pub cancel: Arc<Cancel>,
    pub events: Events,
    policy: Policy,
    /// The outputs that later stages may use.
    outputs: Memo<Identity, Digest>,
    contents: Memo<Identity, Content>,
    listings: Memo<PathBuf, Arc<Listing>>,
    toolchains: Memo<Identity, Arc<Toolchain>>,
    /// Why a pinned toolchain cannot be had, for [`Inputs::try_pinned`].
    refusals: Memo<Identity, Problem>,
    sdks: Memo<Identity, Arc<Sdk>>,
    packages: Memo<Identity, Arc<Vec<Package>>>,
    seen: Mutex<Seen>,
}

/// What git lists in a folder. Many sources may share one, and ask at once.
type Listing = OnceLock<Result<Option<Arc<Selection>>, Problem>>;

/// How pinned toolchains are got.
pub(crate) struct Policy {
    pub shared: Arc<dyn Shared>,
    pub index: &'static dyn Index,
    pub builder: Box<dyn Builder>,
    pub locked: bool,
    pub offline: bool,
    pub jobs: usize,
}

/// What has been read of the user's folders.
#[derive(Clone, Default)]
pub struct Seen {
    pub sources: Vec<Arc<Source>>,
    pub histories: BTreeMap<PathBuf, History>,
}

impl Inputs {
    pub(crate) fn new(
        store: Arc<Store>,
        host: Host,
        cancel: Arc<Cancel>,
        events: Events,
        policy: Policy,
    ) -> Self {
        let (outputs, contents, listings, toolchains, refusals, sdks, packages, seen) = Default::default();
        Self {
            store,
            host,
            cancel,
            events,
            policy,
            outputs,
            contents,
            listings,
            toolchains,
            refusals,
            sdks,
            packages,
            seen,
        }
    }

    pub fn pinner(&self) -> Pinner<'_> {
        let Self { store, host, cancel, events, policy, .. } = self;
        let installer = Installer { store, host, cancel, events, offline: policy.offline, jobs: policy.jobs };
        Pinner {
            installer,
            shared: &*policy.shared,
            index: policy.index,
            builder: &*policy.builder,
            locked: policy.locked,
        }
    }

    /// Call this when the stage's dependencies have their outputs.
    pub(crate) fn request(&self, stage: &Stage) -> Result<Request> {
        let request = super::resolve(stage, self)?;
        let gpu = stage.script().filter(|it| it.gpu).map(|_| gpu::find(&self.host));
        let downloads =
            stage.script().and_then(|it| it.downloads.as_ref()).map(|it| self.pinner().downloads(stage, it));
        Ok(Request { gpu: gpu.transpose()?, downloads: downloads.transpose()?, ..request })
    }

    pub fn output(&self, stage: &Stage) -> Option<Digest> {
        self.outputs.lock().get(&stage.identity).copied()
    }

    pub(crate) fn note_output(&self, stage: &Stage, output: Digest) {
        self.outputs.lock().insert(stage.identity, output);
    }

    pub(crate) fn is_unblocked(&self, stage: &Stage) -> bool {
        stage.dependencies().iter().all(|it| self.output(it).is_some())
    }

    pub fn seen(&self) -> Seen {
        self.seen.lock().unwrap().clone()
    }

    pub fn note_history(&self, folder: &Path, history: History) {
        self.seen.lock().unwrap().histories.insert(folder.to_owned(), history);
    }

    /// Drops all that was read, so that it is looked at again. [`Inputs::seen`] still names it.
    pub fn forget(&self) {
        self.outputs.lock().clear();
        self.contents.lock().clear();
        self.listings.lock().clear();
        self.toolchains.lock().clear();
        self.refusals.lock().clear();
        self.sdks.lock().clear();
        self.packages.lock().clear();
    }

    /// `is_wanted` takes a path in the source, and whether that is a folder.
    pub fn import(
        &self,
        source: &Source,
        is_wanted: &(dyn Fn(&Path, bool) -> bool + Sync),
    ) -> Result<Content> {
        let tracked = |folder: &Path| {
            let cell = self.listings.lock().entry(folder.to_owned()).or_default().clone();
            let list = || {
                git::selection(&self.host, folder).map(|it| it.map(Arc::new)).map_err(|it| Problem::of(&it))
            };
            // A fault may pass, so it is not remembered.
            Ok(cell.get_or_init(list).clone().inspect_err(|_| drop(self.listings.lock().remove(folder)))?)
        };
        source::import(&self.store, source, tracked, is_wanted)
    }

    /// Those of the stage's pinned toolchains.
    pub(crate) fn packages_of(&self, stage: &Stage) -> Result<Vec<Package>> {
        let mut all = Vec::new();
        for tools in stage.toolchains().filter_map(|spec| spec.pinned()) {
            let list = || self.pinner().packages(tools).map(Arc::new);
            all.extend(self.packages.get_or(Identity::of(tools), list)?.iter().cloned());
        }
        Ok(all)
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
            for spec in stage.toolchains().filter(|spec| spec.locked_as().is_some()) {
                self.toolchain(Some(spec))?;
            }
            let base = stage.needs_host().then_some(None);
            let toolchains = stage
                .toolchains()
                .filter(|spec| spec.locked_as().is_none())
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

    /// Whether the stage's pinned toolchains can be had. If not, its request gives the error, with no second try.
    pub(crate) fn try_pinned(&self, stage: &Stage) -> bool {
        stage.toolchains().filter(|spec| spec.locked_as().is_some()).all(|spec| {
            let refuse = |error| self.refusals.lock().insert(Identity::of(spec), Problem::of(&error));
            self.toolchain(Some(spec)).map_err(refuse).is_ok()
        })
    }

    pub(crate) fn has_resolved(&self, spec: &ToolchainSpec) -> bool {
        self.toolchains.lock().contains_key(&Identity::of(Some(spec)))
    }

    /// The digest of each source and toolchain that has been read, under a name that lasts for this process.
    pub fn digests(&self) -> BTreeMap<String, Digest> {
        let named = |identity: &Identity, digest| (format!("{identity:?}"), digest);
        let (contents, toolchains) = (self.contents.lock(), self.toolchains.lock());
        let sources = self.seen().sources.into_iter().map(|it| Identity::of(Tree::Source(it)));
        let sources = sources.filter_map(|it| Some(named(&it, contents.get(&it)?.folder)));
        let tools = toolchains.iter().map(|(it, tools)| named(it, Digest::of_fields("trees", tools.trees())));
        sources.chain(tools).chain(self.sdks.lock().iter().map(|(it, sdk)| named(it, sdk.content))).collect()
    }
}

impl Resolver for Inputs {
    fn store(&self) -> &Store {
        &self.store
    }

    fn content(&self, tree: &Tree) -> Result<Content> {
        match tree {
            Tree::Output(stage) => self
                .output(stage)
                .map(Content::folder)
                .ok_or_else(|| anyhow!("stage `{}` is not realised", stage.name)),
            Tree::Pick(part) => self
                .contents
                .get_or(Identity::of(tree), || pick::apply(part, &self.store, &self.content(&part.of)?)),
            Tree::Source(source) => self.contents.get_or(Identity::of(tree), || {
                self.seen.lock().unwrap().sources.push(source.clone());
                let content = self.import(source, &|_, _| true);
                content.map_err(|error| Problem::of(&error).at(&source.origin).misuse().into())
            }),
        }
    }

    fn sdk(&self, place: &SdkPlace) -> Result<Arc<Sdk>> {
        self.sdks.get_or(Identity::of(place), || sdk::resolve(&self.store, &self.host, place).map(Arc::new))
    }

    fn toolchain(&self, spec: Option<&ToolchainSpec>) -> Result<Arc<Toolchain>> {
        self.toolchains.get_or(Identity::of(spec), || {
            let Some(spec) = spec else { return host::base(&self.store, &self.host).map(Arc::new) };
            if let Some(refusal) = self.refusals.lock().get(&Identity::of(spec)) {
                return Err(refusal.clone().into());
            }
            let resolved = match &spec.kind {
                ToolchainKind::Host(tools) => host::resolve(&self.store, &self.host, tools),
                ToolchainKind::Pinned(tools) => self.pinner().resolve(tools),
                ToolchainKind::Image(image) => self.pinner().image(image),
                ToolchainKind::Sdk(place) => self.sdk(place).map(|sdk| sdk.toolchain.clone()),
            };
            let placed = resolved.map(Arc::new).map_err(|error| Problem::of(&error).at(&spec.origin));
            // The faults of a pinned one include the network's, which are no misuse.
            Ok(placed.map_err(|it| if spec.locked_as().is_some() { it } else { it.misuse() })?)
        })
    }

    fn check_together(&self, toolchains: &[Arc<Toolchain>], request: &Request) -> Result<()> {
        self.policy.index.check_together(toolchains, &request.programs)
    }
}

/// Of two values that are made for one key at once, the first stays.
struct Memo<K, V>(Mutex<HashMap<K, V>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V: Clone> Memo<K, V> {
    fn lock(&self) -> MutexGuard<'_, HashMap<K, V>> {
        self.0.lock().unwrap()
    }

    fn get_or(&self, key: K, make: impl FnOnce() -> Result<V>) -> Result<V> {
        if let Some(value) = self.lock().get(&key) {
            return Ok(value.clone());
        }
        let value = make()?;
        Ok(self.lock().entry(key).or_insert(value).clone())
    }
}
