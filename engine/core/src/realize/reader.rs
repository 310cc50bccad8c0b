//! What a definition may ask while it is evaluated. Reading a stage's output realises that stage.

use std::path::PathBuf;
use std::slice;
use std::sync::Arc;

use anyhow::{Result, bail};
use engine_base::problem;
use engine_store::{Costless, Digest, Node};

use super::schedule::{self, Goal};
use super::settle::{Effort, Outdated, next_in_line};
use super::task::Task;
use super::{Session, StageFailed};
use crate::keying::{Inputs, Resolver};
use crate::model::{Content, Stage, ToolchainKind, Tree};

#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub inputs: &'a Inputs,
    session: &'a Session,
}

impl<'a> Reader<'a> {
    pub fn new(session: &'a Session) -> Self {
        Self { inputs: &session.inputs, session }
    }

    /// Each option's value is kept with the stages that are built.
    pub fn note_option(&self, name: &str, value: String) {
        self.session.journal.options.lock().unwrap().insert(name.to_owned(), value);
    }

    /// Whether the definition may give the real stage in place of this stand-in.
    pub fn may_go_on(&self, stand_in: &Stage) -> bool {
        self.session.waits.is_over(stand_in)
    }

    /// Whether neither this stage nor any that it needs is a stand-in.
    pub fn is_defined(&self, stage: &Arc<Stage>) -> bool {
        next_in_line(slice::from_ref(stage)).is_empty()
    }

    /// As [`Session::settle`], for a stage that is about to be built.
    pub fn settle(&self, stage: &Arc<Stage>) -> Result<bool> {
        self.session.settle(slice::from_ref(stage), Effort::All)
    }

    fn require_defined(&self, stage: &Arc<Stage>) -> Result<()> {
        match self.inputs.output(stage).is_none() && self.settle(stage)? {
            true => Err(anyhow::Error::new(StageFailed).context(Outdated)),
            false => Ok(()),
        }
    }

    /// The bytes of a tree that is one file.
    pub fn read(&self, tree: &Tree) -> Result<Vec<u8>> {
        const LIMIT: u64 = 64 << 20;
        self.with_content(tree, |content| {
            let node = match &content.file {
                Some(name) => self.inputs.store.tree(content.folder)?.get(name).cloned(),
                None => None,
            };
            match node {
                Some(Node::File { digest, size: ..=LIMIT, .. }) => Ok(self.inputs.store.read(digest)?),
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
            let leaves = self.inputs.store.leaves(content.folder)?;
            let mut paths: Vec<_> =
                leaves.iter().map(|(path, _)| path.to_string_lossy().into_owned()).collect();
            paths.sort_unstable();
            Ok(paths)
        })
    }

    /// The folder that holds a tree's files.
    pub fn folder(&self, tree: &Tree) -> Result<Digest> {
        // A cache may only have promised it.
        self.with_content(tree, |content| {
            Ok(self.inputs.store.leaves(content.folder).map(|_| content.folder)?)
        })
    }

    /// One tree with each of these in its folder.
    pub fn together(&self, trees: &[(PathBuf, Tree)]) -> Result<Digest> {
        let store = &self.inputs.store;
        let nest = |(at, tree): &(PathBuf, Tree)| Ok(store.nest(at, Node::Folder(self.folder(tree)?))?);
        Ok(store.overlay(&trees.iter().map(nest).collect::<Result<Vec<_>>>()?)?)
    }

    fn with_content<T>(&self, tree: &Tree, work: impl Fn(Content) -> Result<T>) -> Result<T> {
        tree.stage().map_or(Ok(()), |stage| self.require_defined(stage))?;
        self.session.healing(|| {
            if let Some(stage) = tree.stage() {
                let (targets, is_dry) = (slice::from_ref(stage), !self.session.settings.build);
                schedule::run(self.session, Goal { targets, spare: &[], is_dry })?;
                self.inputs.output(stage).ok_or(StageFailed)?;
            }
            work(self.inputs.content(tree)?)
        })
    }

    /// Realises `stage`. A definition reads its probes one after another, so if it has to be built, those of
    /// `others` that can start at once are built with it.
    pub fn realize_among(&self, stage: &Arc<Stage>, others: &[Arc<Stage>]) -> Result<()> {
        let Self { inputs, session } = *self;
        if !session.settings.build || inputs.output(stage).is_some() {
            return Ok(());
        }
        self.require_defined(stage)?;
        session.healing(|| {
            session.pass(&Vec::from_iter(stage.dependencies().into_iter().cloned()))?;
            inputs.prepare([stage].into_iter())?;
            if !inputs.is_unblocked(stage) {
                return Ok(());
            }
            // The pass reports the fault.
            let is_stored =
                Task::new(session, stage, true).or_miss().and_then(|task| task.stored()).is_some();
            let spare =
                others.iter().filter(|other| !is_stored && !other.is_same(stage) && self.can_start(other));
            let spare = &Vec::from_iter(spare.cloned());
            schedule::run(session, Goal { targets: slice::from_ref(stage), spare, is_dry: false })
        })?;
        Ok(inputs.output(stage).map(drop).ok_or(StageFailed)?)
    }

    /// A guess is not worth building another stage, a download, or a change to the lock file.
    fn can_start(&self, stage: &Arc<Stage>) -> bool {
        self.session.journal.outcome(stage).is_none()
            && self.inputs.is_unblocked(stage)
            && stage
                .toolchains()
                .all(|it| matches!(it.kind, ToolchainKind::Host(_)) || self.inputs.has_resolved(it))
            && self.inputs.prepare([stage].into_iter()).is_ok()
    }
}
