//! What keeps things in the store, what takes its space, and whether its results are whole.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsStr;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use bincode::{Decode, Encode};
use engine_base::Cancel;
use engine_store::{Census, Digest, Entry, Node, Roots, Store, Table, decode_folder};

use crate::model::{Outcome, Stage, Status};
use crate::{cache, results};
pub use engine_store::{Collected, Damage, Findings, Policy};

/// The paths of `result` links, by their hash. An output is in use while such a link points at it.
const LINKS: Table<Vec<u8>> = Table::new("link-1");
/// By the same hash: what the run that made the link used, so that the same run needs to build nothing.
const NEEDS: Table<Needs> = Table::new("link-needs-1");
/// Lists of keys, by their hash. The links of one run share one.
const KEYS: Table<Vec<Digest>> = Table::new("keys-1");
/// These name results that nothing may need any more.
const WEAK: [&str; 3] = ["latest-1", "step-last-1", "step-history-1"];

const TOOLCHAIN_TABLES: [&str; 7] =
    ["host-tools-", "pinned-tools-", "conda-", "wheel-", "bytecode-", "sdk-", "patchelf-"];

const MOST_OWN_KEYS: usize = 20_000;

#[derive(PartialEq, Encode, Decode)]
struct Needs {
    /// The keys of the stage and of those that it depends on.
    stages: Vec<Digest>,
    /// In `KEYS`: the records of sources, toolchains and the stages that the definition read.
    others: Digest,
}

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
            () if entry.is_view() => Self::Copies,
            () if entry.is_failure() => Self::Failures,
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

/// The links that still point into the store, and what each keeps.
fn links(store: &Store) -> BTreeMap<PathBuf, Roots> {
    const GONE: [ErrorKind; 3] = [ErrorKind::NotFound, ErrorKind::NotADirectory, ErrorKind::InvalidInput];
    let link = |key: Digest| {
        let path = PathBuf::from(OsStr::from_bytes(&store.peek(&LINKS, key)?));
        let output = match path.read_link() {
            Ok(target) => Some(store.shown_at(&target)?),
            Err(error) if GONE.contains(&error.kind()) => return None,
            // Another user's, or on a disk that does not answer.
            Err(_) => None,
        };
        Some((path, Roots { outputs: Vec::from_iter(output), keys: vec![key], weak: &WEAK }))
    };
    store.keys(&LINKS).into_iter().filter_map(link).collect()
}

fn roots(store: &Store) -> Roots {
    links(store).into_values().fold(Roots { weak: &WEAK, ..Roots::default() }, |mut all, one| {
        all.outputs.extend(one.outputs);
        all.keys.extend(one.keys);
        all
    })
}

/// Tells the store of a link to an output. `link` is absolute.
pub fn note_link(store: &Store, link: &Path) -> Result<()> {
    let path = link.as_os_str().as_bytes();
    if store.peek(&LINKS, Digest::of(path)).is_none() {
        store.put(&LINKS, Digest::of(path), &path.to_vec())?;
    }
    Ok(())
}

/// Makes these links keep, beside their outputs, all that this session used on the way to their stages.
pub fn note_needs(store: &Store, outcomes: &[Outcome], links: &[(&Arc<Stage>, PathBuf)]) -> Result<()> {
    let keys: HashMap<_, _> = outcomes.iter().filter_map(|it| Some((it.stage.identity, it.key?.0))).collect();
    let keys_of = |stage: &Arc<Stage>| -> Vec<_> {
        Stage::closure([stage]).iter().filter_map(|it| keys.get(&it.identity).copied()).collect()
    };
    // Many links along one chain would cost its length squared. They keep all of the run together instead.
    let (mut stages, mut total) = (Vec::new(), 0);
    for (stage, _) in links {
        stages.push(if total < MOST_OWN_KEYS { keys_of(stage) } else { Vec::new() });
        total += stages.last().map_or(0, Vec::len);
    }
    stages.iter_mut().filter(|_| total >= MOST_OWN_KEYS).for_each(Vec::clear);
    let (own, mut used) = (HashSet::<_>::from_iter(stages.iter().flatten()), store.used_keys());
    used.retain(|key| !own.contains(key));
    let others = Digest::of_fields("keys", &used);
    if !links.is_empty() && store.peek(&KEYS, others).is_none() {
        store.put(&KEYS, others, &used)?;
    }
    for ((_, link), stages) in links.iter().zip(stages) {
        let (key, needs) = (Digest::of(link.as_os_str().as_bytes()), Needs { stages, others });
        if store.peek(&NEEDS, key).as_ref() != Some(&needs) {
            store.put(&NEEDS, key, &needs)?;
        }
    }
    Ok(())
}

/// For a session that does nothing else.
pub fn collect(store: &Store, policy: Policy) -> Result<Collected> {
    store.step_aside();
    Ok(store.collect(policy, || roots(store))?)
}

/// Drops the folders of failed scripts that are of no more use, such as those of stages that now have a result.
pub fn drop_failures(store: &Store, outcomes: &[Outcome]) {
    let has_result =
        |it: &&Outcome| !matches!(it.status, Status::Failed(_) | Status::Skipped | Status::Missing);
    store.drop_failures(|place| outcomes.iter().filter(has_result).any(|it| it.stage.place() == place));
}

/// Collects if the store is over its size limit, down to nine tenths, so that the next run need not.
/// What this session has used stays.
pub fn keep_limit(store: &Store, limit: Option<u64>) -> Result<Option<Collected>> {
    let policy = Policy { max_size: limit.map(|it| it / 10 * 9), ..Policy::default() };
    Ok(store.has_outgrown(limit).then(|| store.collect(policy, || roots(store))).transpose()?)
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
