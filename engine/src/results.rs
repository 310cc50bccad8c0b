//! What the store remembers of stages: each key's result, and each stage's latest run.

use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use anyhow::Result;
use bincode::{Decode, Encode};
use engine_store::{Digest, Store, Table};

use crate::key::Ingredients;
use crate::sought::Wants;
use crate::{Key, Session, Stage, processor};

/// By key. It is written last, after the output's blobs and trees.
const RESULTS: Table<Record> = Table::new("result-1");

#[derive(Encode, Decode)]
struct Record {
    output: Digest,
    log: Digest,
    ingredients: Ingredients,
}

/// What the run behind a result looked for in vain, if anything; by the same key, and written before it.
const WANTS: Table<Wants> = Table::new("sought-1");

/// By the defining file and the stage's name. It serves messages and `engine log`, never reuse.
const LATEST: Table<Latest> = Table::new("latest-1");

#[derive(Default, PartialEq, Encode, Decode)]
struct Latest {
    success: Option<Key>,
    /// The log of a failure since then.
    failure: Option<Digest>,
}

/// The paths of `result` links, by their hash. An output is in use while such a link points at it.
const LINKS: Table<Vec<u8>> = Table::new("link-1");

/// The output, and whether it is tuned to this machine's processor.
pub(crate) fn lookup(store: &Store, key: Key) -> Option<(Digest, bool)> {
    let (Record { output, .. }, is_native) = find(store, key)?;
    store.trusts_tree(output).then_some((output, is_native))
}

pub(crate) fn wants(store: &Store, key: Key, is_native: bool) -> Wants {
    store.get(&WANTS, shelf(key, is_native)).unwrap_or_default()
}

pub(crate) fn note_wants(store: &Store, key: Key, is_native: bool, now: &Wants) -> Result<()> {
    if *now != wants(store, key, is_native) {
        store.set(&WANTS, shelf(key, is_native), now)?;
    }
    Ok(())
}

fn find(store: &Store, key: Key) -> Option<(Record, bool)> {
    [false, true]
        .into_iter()
        .find_map(|is_native| Some((store.get(&RESULTS, shelf(key, is_native))?, is_native)))
}

/// That a stage depends on the processor is known only once it has run, so its key cannot say so.
fn shelf(key: Key, is_native: bool) -> Digest {
    if is_native { Digest::of_fields("native result", [key.0, *processor::IDENTITY]) } else { key.0 }
}

pub(crate) fn record(
    store: &Store,
    stage: &Stage,
    ingredients: &Ingredients,
    output: Digest,
    is_native: bool,
    log: &[u8],
) -> Result<()> {
    let key = ingredients.key();
    store.set(
        &RESULTS,
        shelf(key, is_native),
        &Record { output, log: store.put_bytes(log)?, ingredients: ingredients.clone() },
    )?;
    note_use(store, stage, key);
    Ok(())
}

pub(crate) fn note_use(store: &Store, stage: &Stage, key: Key) {
    let now = Latest { success: Some(key), failure: None };
    if store.get(&LATEST, place(stage)).as_ref() != Some(&now) {
        let _ = store.set(&LATEST, place(stage), &now);
    }
}

pub(crate) fn note_failure(store: &Store, stage: &Stage, log: &[u8]) {
    let before = store.get(&LATEST, place(stage)).unwrap_or_default();
    let _ = store.set(&LATEST, place(stage), &Latest { failure: store.put_bytes(log).ok(), ..before });
}

pub(crate) fn last_ingredients(store: &Store, stage: &Stage) -> Option<Ingredients> {
    Some(find(store, store.get(&LATEST, place(stage))?.success?)?.0.ingredients)
}

fn place(stage: &Stage) -> Digest {
    Digest::of_fields("stage", [stage.origin.path.as_os_str().as_bytes(), stage.name.as_bytes()])
}

impl Session {
    /// Tells the store of a link to an output. `link` is absolute.
    pub fn note_link(&self, link: &std::path::Path) -> Result<()> {
        let path = link.as_os_str().as_bytes();
        if self.store.get(&LINKS, Digest::of(path)).is_none() {
            self.store.set(&LINKS, Digest::of(path), &path.to_vec())?;
        }
        Ok(())
    }

    /// The log of the stage's latest failure; else of the run that gave its present result; else of its latest run.
    pub fn log(&self, stage: &Arc<Stage>) -> Option<Vec<u8>> {
        let latest = self.store.get(&LATEST, place(stage)).unwrap_or_default();
        let of = |key: Key| Some(find(&self.store, key)?.0.log);
        let present = || of(self.ingredients(stage).ok()??.0);
        self.store.read(latest.failure.or_else(present).or_else(|| of(latest.success?))?).ok()
    }
}
