//! What engine tells a worker, and what it hears back. Both ends are the same binary, and nothing
//! keeps these, so they need no version.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use bincode::{Decode, Encode};
use engine_sandbox::sought::Wants;
use engine_sandbox::step::{self, History, StepCounts};
use engine_store::{Digest, Node, Store};

use super::errands::Sent;
use crate::model::{Command, Downloads, Item, Platform, Request};

pub(super) const JOB: &str = "job";
pub(super) const PROGRAM: &str = "program";
pub(super) const TREES: &str = "trees";
pub(super) const RESULT: &str = "result";
pub(super) const REPORT: &str = "report";

/// A log has 24 MiB at most.
pub(super) const LARGEST_MESSAGE: usize = 256 << 20;

/// The part of a request that a script needs, and that can travel.
#[derive(Encode, Decode)]
pub(super) struct Job {
    name: String,
    platform: Platform,
    pub command: Command,
    build: Option<Digest>,
    mounts: BTreeMap<PathBuf, Digest>,
    pinned: Vec<PathBuf>,
    roots: Vec<Digest>,
    programs: BTreeMap<String, String>,
    variables: BTreeMap<String, String>,
    downloads: Option<Downloads>,
    /// The tree of each download, by the digest of its answers.
    pub downloaded: BTreeMap<Digest, Digest>,
    /// The steps that may be replayed, and the bundle of them.
    pub history: History,
    pub steps: Option<Digest>,
    /// If one step is to run in the place of the script.
    pub errand: Option<Sent>,
}

#[derive(Encode, Decode)]
pub(super) struct Report {
    pub ending: Ending,
    pub log: Vec<u8>,
    pub wants: Wants,
    pub unlisted: BTreeSet<Item>,
    /// The worker's processor, if the output may depend on it.
    pub tuned_to: Option<Digest>,
    /// The bundle of the steps that it kept.
    pub steps: Option<Digest>,
    pub history: History,
    pub counts: StepCounts,
    /// Whether the worker has a store that outlasts the action.
    pub keeps_trees: bool,
}

#[derive(Encode, Decode)]
pub(super) enum Ending {
    Output(Digest),
    Status(i32),
    TimedOut(Duration),
    /// The action ran as a root with no capabilities, whom Linux refuses a user namespace.
    BareRoot,
    /// The script asked for a download that the worker was not given.
    Unpinned,
    /// The job came without a tree that the worker does not have.
    LacksTree,
    Fault {
        message: String,
        hints: Vec<String>,
    },
}

impl Job {
    pub fn new(request: &Request, downloaded: BTreeMap<Digest, Digest>) -> Self {
        // Each field is named, so that a new one cannot be forgotten here.
        let Request {
            name,
            platform,
            command,
            build,
            mounts,
            pinned,
            roots,
            programs,
            variables,
            downloads,
            builtin: _,
            uses_host: _,
            sdks: _,
            gpu: _,
            weak: _,
        } = request.clone();
        Self {
            name,
            platform,
            command,
            build,
            mounts,
            pinned,
            roots,
            programs,
            variables,
            downloads,
            downloaded,
            history: History::default(),
            steps: None,
            errand: None,
        }
    }

    /// Lets the worker replay the steps of an earlier run.
    pub fn give(&mut self, store: &Store, history: History) -> Result<()> {
        (self.steps, self.history) = (step::bundle(store, &history.steps(), &History::default())?, history);
        Ok(())
    }

    pub fn open(self) -> Request {
        let Self {
            name,
            platform,
            command,
            build,
            mounts,
            pinned,
            roots,
            programs,
            variables,
            downloads,
            ..
        } = self;
        Request {
            command,
            build,
            mounts,
            pinned,
            roots,
            programs,
            variables,
            downloads,
            ..Request::new(name, platform)
        }
    }

    /// Those that are of use to this job alone.
    pub fn own_trees(&self) -> BTreeSet<Digest> {
        self.steps.into_iter().chain(self.errand.as_ref().map(Sent::files)).collect()
    }

    /// Those of the stage.
    pub fn trees(&self) -> BTreeSet<Digest> {
        self.build
            .iter()
            .chain(self.mounts.values())
            .chain(&self.roots)
            .chain(self.downloaded.values())
            .copied()
            .collect()
    }
}

impl Report {
    pub fn new(ending: Ending, keeps_trees: bool) -> Self {
        let (log, wants, unlisted, history, counts) = Default::default();
        Self { ending, log, wants, unlisted, tuned_to: None, steps: None, history, counts, keeps_trees }
    }

    /// Those that come back with it.
    pub fn trees(&self) -> Vec<Digest> {
        let output = if let Ending::Output(output) = self.ending { Some(output) } else { None };
        output.into_iter().chain(self.steps).collect()
    }
}

/// A blob of a tree.
#[derive(Clone, Copy, Encode, Decode)]
pub(super) enum Piece {
    Folder,
    File { size: u64, executable: bool },
}

pub(super) fn pieces(store: &Store, root: Digest) -> Result<BTreeMap<Digest, Piece>> {
    let (mut pieces, mut seen, mut pending) = (BTreeMap::new(), BTreeSet::new(), vec![root]);
    while let Some(folder) = pending.pop() {
        pieces.insert(folder, Piece::Folder);
        for node in store.tree(folder)?.values() {
            match *node {
                Node::File { digest, size, executable } => {
                    _ = pieces.insert(digest, Piece::File { size, executable })
                }
                Node::Folder(inner) if seen.insert(inner) => pending.push(inner),
                _ => {}
            }
        }
    }
    Ok(pieces)
}

pub(super) fn encode(value: &impl Encode) -> Result<Vec<u8>> {
    Ok(bincode::encode_to_vec(value, bincode::config::standard())?)
}

pub(super) fn decode<T: Decode<()>>(bytes: &[u8]) -> Result<T> {
    Ok(bincode::decode_from_slice(bytes, bincode::config::standard().with_limit::<LARGEST_MESSAGE>())?.0)
}
