//! What the store remembers of stages: each key's result, and each stage's latest run.

#![deny(clippy::disallowed_methods, clippy::let_underscore_must_use)]

#[expect(clippy::disallowed_methods, reason = "it only serves messages")]
pub mod changes;
pub(crate) mod downloads;
pub mod roots;

use anyhow::Result;
use bincode::{Decode, Encode};
use engine_sandbox::processor;
use engine_sandbox::sought::Wants;
use engine_sandbox::step::StepName;
use engine_store::{Costless, Digest, Store, Table};

use crate::model::{Ingredients, Key, Kind};

/// By key. It is written last, after the output's blobs and trees.
pub(crate) const RESULTS: Table<Record> = Table::new("result-1");

#[derive(Encode, Decode)]
pub(crate) struct Record {
    output: Digest,
    log: Digest,
    ingredients: Ingredients,
}

/// The same records, read no further than their first two fields.
const HEADS: Table<(Digest, Digest)> = Table::new(RESULTS.name());

/// What the run behind a result looked for in vain, if anything; by the same key, and written before it.
const WANTS: Table<Wants> = Table::new("sought-1");

/// The steps that the run behind a result took, if any; by the key alone, for a push.
const STEPS: Table<Vec<StepName>> = Table::new("result-steps-1");

/// By the key of a result that `--rebuild` has replaced: when that was, in nanoseconds.
const REPLACED: Table<u128> = Table::new("result-replaced-1");

/// A result, wherever it was made.
pub(crate) struct Made {
    pub output: Digest,
    pub log: Digest,
    /// Whether it is tuned to this machine's processor.
    pub is_native: bool,
    pub wants: Wants,
}

/// By the stage's place. It serves messages and `engine log`, never reuse.
const LATEST: Table<Latest> = Table::new("latest-1");

#[derive(Default, PartialEq, Encode, Decode)]
struct Latest {
    success: Option<Key>,
    /// The log of a failure since then.
    failure: Option<Digest>,
}

pub(crate) fn made(store: &Store, key: Key) -> Option<Made> {
    let head = |is_native| Some((store.get(&HEADS, shelf(key, is_native))?, is_native));
    let ((output, log), is_native) = head(false).or_else(|| head(true))?;
    Some(Made { output, log, is_native, wants: wants(store, key, is_native) })
}

/// It does not count as a use of the result.
pub(crate) fn ingredients(store: &Store, key: Key) -> Option<Ingredients> {
    [false, true]
        .into_iter()
        .find_map(|is_native| store.peek(&RESULTS, shelf(key, is_native)))
        .map(|it| it.ingredients)
}

/// The stage's name and its output, for a record's key. It does not count as a use.
pub(crate) fn peek(store: &Store, key: Digest) -> Option<(String, Digest)> {
    let Record { output, mut ingredients, .. } = store.peek(&RESULTS, key)?;
    Some((ingredients.0.remove(&(Kind::Setting, "name".to_owned()))?, output))
}

fn wants(store: &Store, key: Key, is_native: bool) -> Wants {
    store.get(&WANTS, shelf(key, is_native)).unwrap_or_default()
}

pub(crate) fn steps(store: &Store, key: Key) -> Vec<StepName> {
    store.get(&STEPS, key.0).unwrap_or_default()
}

pub(crate) fn note_steps(store: &Store, key: Key, mut steps: Vec<StepName>) -> Result<()> {
    steps.sort_unstable();
    steps.dedup();
    if !steps.is_empty() {
        store.set(&STEPS, key.0, &steps)?;
    }
    Ok(())
}

/// Drops a result and its list of steps, for the one that is to replace it.
pub(crate) fn make_way(store: &Store, key: Key) -> Result<()> {
    store.set(&REPLACED, key.0, &std::time::UNIX_EPOCH.elapsed()?.as_nanos())?;
    [false, true].into_iter().try_for_each(|is_native| store.remove(&RESULTS, shelf(key, is_native)))?;
    Ok(store.remove(&STEPS, key.0)?)
}

pub(crate) fn replaced(store: &Store, key: Key) -> Option<u128> {
    store.get(&REPLACED, key.0)
}

/// That a stage depends on the processor is known only once it has run, so its key cannot say so.
fn shelf(key: Key, is_native: bool) -> Digest {
    if is_native { Digest::of_fields("native result", [key.0, *processor::IDENTITY]) } else { key.0 }
}

pub(crate) fn record(store: &Store, place: Digest, ingredients: &Ingredients, made: &Made) -> Result<()> {
    let (key, &Made { output, log, is_native, .. }) = (ingredients.key(), made);
    if made.wants != wants(store, key, is_native) {
        store.set(&WANTS, shelf(key, is_native), &made.wants)?;
    }
    store.set(&RESULTS, shelf(key, is_native), &Record { output, log, ingredients: ingredients.clone() })?;
    note_use(store, place, key);
    Ok(())
}

pub(crate) fn note_use(store: &Store, place: Digest, key: Key) {
    let now = Latest { success: Some(key), failure: None };
    if store.get(&LATEST, place).as_ref() != Some(&now) {
        store.set(&LATEST, place, &now).or_do_without();
    }
}

pub(crate) fn note_failure(store: &Store, place: Digest, log: &[u8]) {
    let before = store.get(&LATEST, place).unwrap_or_default();
    store.set(&LATEST, place, &Latest { failure: store.put_bytes(log).or_miss(), ..before }).or_do_without();
}

pub(crate) fn last_ingredients(store: &Store, place: Digest) -> Option<Ingredients> {
    ingredients(store, store.peek(&LATEST, place)?.success?)
}

/// The log of the latest failure in that place; else of the run that gave the `present` key its result; else of
/// the latest run.
pub(crate) fn log(store: &Store, place: Digest, present: impl FnOnce() -> Option<Key>) -> Option<Vec<u8>> {
    let latest = store.get(&LATEST, place).unwrap_or_default();
    let of = |key: Option<Key>| Some(made(store, key?)?.log);
    store.read(latest.failure.or_else(|| of(present())).or_else(|| of(latest.success))?).or_miss()
}
