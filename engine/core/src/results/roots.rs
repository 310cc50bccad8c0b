//! What keeps things in the store, and collecting the rest.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsStr;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use bincode::{Decode, Encode};
use engine_store::{Collected, Digest, Policy, Roots, Store, Table};

use crate::model::{Outcome, Stage, Status};

/// The paths of `result` links, by their hash. An output is in use while such a link points at it.
const LINKS: Table<Vec<u8>> = Table::new("link-1");
/// By the same hash: what the run that made the link used, so that the same run needs to build nothing.
const NEEDS: Table<Needs> = Table::new("link-needs-1");
/// Lists of keys, by their hash. The links of one run share one.
const KEYS: Table<Vec<Digest>> = Table::new("keys-1");
/// These name results that nothing may need any more.
const WEAK: [&str; 3] = ["latest-1", "step-last-1", "step-history-1"];

const MOST_OWN_KEYS: usize = 20_000;

#[derive(PartialEq, Encode, Decode)]
struct Needs {
    /// The keys of the stage and of those that it depends on.
    stages: Vec<Digest>,
    /// In `KEYS`: the records of sources, toolchains and the stages that the definition read.
    others: Digest,
}

/// The links that still point into the store, and what each keeps.
pub(crate) fn links(store: &Store) -> BTreeMap<PathBuf, Roots> {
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

pub(crate) fn roots(store: &Store) -> Roots {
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
