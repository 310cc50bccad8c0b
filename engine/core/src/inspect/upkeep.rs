//! What takes the store's space, and whether its results are whole.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use engine_base::Cancel;
use engine_store::{Census, Damage, Digest, Entry, Findings, Node, Store, decode_folder};

use crate::results::roots::{links, roots};
use crate::{cache, results};

const TOOLCHAIN_TABLES: [&str; 7] =
    ["host-tools-", "pinned-tools-", "conda-", "wheel-", "bytecode-", "sdk-", "patchelf-"];

/// The parts of the store, in the order in which a blob that several share is given to one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Toolchains,
    Sources,
    Results,
    Steps,
    Copies,
    Failures,
    Other,
}

impl Part {
    pub fn of(entry: &Entry) -> Self {
        let is = |starts: &[&str]| starts.iter().any(|start| entry.kind.starts_with(start));
        match () {
            () if entry.is_failure() => Self::Failures,
            () if entry.is_view() || entry.is_left_over() => Self::Copies,
            () if is(&["step-", "result-steps-"]) => Self::Steps,
            () if is(&["result-"]) => Self::Results,
            () if is(&["stat-"]) => Self::Sources,
            () if is(&TOOLCHAIN_TABLES) => Self::Toolchains,
            () => Self::Other,
        }
    }
}

/// In bytes on the disk.
#[derive(Default)]
pub struct Usage {
    pub parts: BTreeMap<Part, u64>,
    /// By a stage's name: how many results it has, and their size.
    pub stages: BTreeMap<String, (usize, u64)>,
    /// What each link keeps, alone or with others.
    pub links: BTreeMap<PathBuf, u64>,
    /// What no link keeps.
    pub loose: u64,
}

/// How many results, steps and toolchains are among these entries.
pub fn count(entries: &[Entry]) -> [usize; 3] {
    let tables: [&[&str]; 3] = [&["result-1"], &["step-1"], &["host-tools-", "pinned-tools-"]];
    tables.map(|starts| {
        entries.iter().filter(|it| starts.iter().any(|start| it.kind.starts_with(start))).count()
    })
}

pub fn usage(store: &Store) -> Usage {
    let (mut census, mut usage) = (Census::take(store), Usage::default());
    let mut all = census.unmarked();
    for (link, roots) in links(store) {
        let marked = census.mark_roots(&roots);
        usage.links.insert(link, census.bytes(&marked));
        census.unmark(&marked);
    }
    let marked = census.mark_roots(&roots(store));
    usage.loose = census.bytes(&census.unmarked());
    census.unmark(&marked);

    all.sort_by_key(|at| (Part::of(&census.entries[*at]), census.entries[*at].name));
    for at in all {
        let (part, key) = (Part::of(&census.entries[at]), census.entries[at].name);
        let result = (part == Part::Results).then(|| results::peek(store, key)).flatten();
        if let Some((name, output)) = result {
            let marked = census.mark(census.blob(output), &|_| false);
            let (stage, bytes) = (usage.stages.entry(name).or_default(), census.bytes(&marked));
            *stage = (stage.0 + 1, stage.1 + bytes);
            *usage.parts.entry(part).or_default() += bytes;
        }
        // Beside its output, a result keeps the sources that it was made from.
        let marked = census.mark([at], &|_| false);
        let part = if part == Part::Results { Part::Sources } else { part };
        *usage.parts.entry(part).or_default() += census.bytes(&marked);
    }
    usage
}

/// Hashes all that the store holds, and sees that no result lacks a file.
pub fn check_store(store: &Store, cancel: &Cancel, repair: bool) -> Result<Findings> {
    let mut findings = store.check(repair, &|| cancel.is_set())?;
    cancel.check()?;
    for key in store.keys(&results::RESULTS) {
        cancel.check()?;
        // The files of a downloaded result come when they are needed.
        let Some((_, output)) = results::peek(store, key).filter(|_| !cache::is_promised(store, key)) else {
            continue;
        };
        if !has_all(store, output) && results::peek(store, key).is_some() {
            let path = Path::new("records").join(results::RESULTS.name()).join(key.to_string());
            findings.damage.push(Damage { path, what: "is a result that has lost a file" });
            if repair {
                store.remove(&results::RESULTS, key)?;
            }
        }
    }
    Ok(findings)
}

/// Unlike the store's own walk, this removes no damaged folder.
fn has_all(store: &Store, folder: Digest) -> bool {
    let Ok(bytes) = std::fs::read(store.blob_path(folder)) else { return false };
    // A damaged folder has been reported as a blob.
    let entries = decode_folder(&bytes).filter(|_| Digest::of(&bytes) == folder).unwrap_or_default();
    entries.into_values().all(|node| match node {
        Node::File { digest, .. } => store.blob_path(digest).exists(),
        Node::Folder(inner) => has_all(store, inner),
        Node::Link(_) => true,
    })
}
