//! Reads each source and toolchain once in a session, so that all of its stages see the same files.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::{Result, anyhow, bail};
use engine_store::{Digest, Node, Selection, Store};
use rayon::prelude::*;

use super::{Session, StageFailed};
use crate::derivation::Identity;
use crate::request::Resolver;
use crate::toolchain::sdk::{Sdk, SdkPlace};
use crate::toolchain::{self, Toolchain, ToolchainSpec};
use crate::tree::Content;
use crate::{Problem, Stage, Tree, problem, schedule};

impl Session {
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

    /// What git lists in a folder. Many sources may share one.
    pub(crate) fn tracked(&self, folder: &Path) -> Result<Option<Arc<Selection>>> {
        let cell = self.listings.lock().unwrap().entry(folder.to_owned()).or_default().clone();
        let mut listing = cell.lock().unwrap();
        Ok(match &*listing {
            Some(known) => known.clone(),
            None => listing.insert(crate::git::selection(&self.host, folder)?.map(Arc::new)).clone(),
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

    fn with_content<T>(&self, tree: &Tree, work: impl Fn(Content) -> Result<T>) -> Result<T> {
        self.healing(|| {
            if let Some(stage) = tree.stage() {
                schedule::run(self, std::slice::from_ref(stage), !self.settings.build)?;
                self.output(stage).ok_or(StageFailed)?;
            }
            work(self.content(tree)?)
        })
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

    pub(crate) fn has_resolved(&self, spec: &ToolchainSpec) -> bool {
        self.toolchains.lock().unwrap().contains_key(&Identity::of(Some(spec)))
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
                source.import(self).map_err(|error| Problem::of(&error).at(&source.origin).misuse().into())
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
