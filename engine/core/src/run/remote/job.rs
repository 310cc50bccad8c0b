//! What engine tells a worker, and what it hears back. Both ends are the same binary, and nothing
//! keeps these, so they need no version.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use bincode::{Decode, Encode};
use engine_sandbox::sought::Wants;
use engine_store::{Digest, Node, Store};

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
    command: Command,
    build: Option<Digest>,
    mounts: BTreeMap<PathBuf, Digest>,
    pinned: Vec<PathBuf>,
    roots: Vec<Digest>,
    programs: BTreeMap<String, String>,
    variables: BTreeMap<String, String>,
    downloads: Option<Downloads>,
    /// The tree of each download, by the digest of its answers.
    pub downloaded: BTreeMap<Digest, Digest>,
}

#[derive(Encode, Decode)]
pub(super) struct Report {
    pub ending: Ending,
    pub log: Vec<u8>,
    pub wants: Wants,
    pub unlisted: BTreeSet<Item>,
    /// The worker's processor, if the output may depend on it.
    pub tuned_to: Option<Digest>,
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
        }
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
