//! Files that are still in a cache.
//!
//! A result or a toolchain from a cache is recorded with a *promise* in place of its files, and the
//! store asks for them when a sandbox or the user needs them. If they cannot be had, the promise is
//! *broken*: the session starts another pass, in which that stage is built or that toolchain installed.

use std::collections::{HashMap, HashSet};
use std::sync::MutexGuard;

use anyhow::Result;
use bincode::{Decode, Encode};
use engine_base::parallel::in_parallel;
use engine_store::{Digest, Node, Store, Supplier, Table, decode_folder};

use super::listing::{Pack, Parcel};
use super::{AT_ONCE, Caches, PublicKey};
use crate::model::Event;

/// By a stage's key, or by the tree of a toolchain's packages.
const PROMISES: Table<Promise> = Table::new("promise-1");

#[derive(Clone, Encode, Decode)]
pub(super) struct Promise {
    /// The stage's or the toolchain's name.
    pub label: String,
    pub trees: Vec<Digest>,
    pub parcel: Parcel,
    pub cache: String,
    pub signer: PublicKey,
}

#[derive(Default)]
pub(super) struct Ledger {
    /// What this session relies on, and has not yet looked for a promise of.
    unread: Vec<Digest>,
    known: HashMap<Digest, Promise>,
    broken: HashSet<Digest>,
    /// Each is a reason for one more pass, once.
    ever_broken: HashSet<Digest>,
    has_news: bool,
}

/// A promise whose folders are in the store.
pub(super) struct Opened {
    packs: Vec<Pack>,
    /// Each blob that it names, with its place in `packs` if it has one.
    blobs: HashMap<Digest, Option<usize>>,
}

/// Whether the result or toolchain came from a cache.
pub(crate) fn is_promised(store: &Store, id: Digest) -> bool {
    store.peek(&PROMISES, id).is_some()
}

impl Caches {
    /// Call this before a result or a toolchain from the store is used. With `false`, it must be made again.
    pub fn may_rely_on(&self, id: Digest) -> bool {
        let mut ledger = self.ledger.lock().unwrap();
        ledger.unread.push(id);
        !ledger.broken.contains(&id)
    }

    pub(super) fn is_broken(&self, id: Digest) -> bool {
        self.ledger.lock().unwrap().ever_broken.contains(&id)
    }

    /// It was made on this machine.
    pub fn note_made(&self, id: Digest) {
        self.ledger.lock().unwrap().broken.remove(&id);
    }

    /// What a cache gave has been replaced.
    pub fn withdraw(&self, store: &Store, id: Digest) -> Result<()> {
        Ok(store.remove(&PROMISES, id)?)
    }

    /// Whether another pass could do without a piece that the store lacks.
    pub fn can_heal(&self, store: &Store) -> bool {
        !store.is_wary() || self.ledger.lock().unwrap().has_news
    }

    /// Whether a promise was broken since the last pass began.
    pub fn take_news(&self) -> bool {
        std::mem::take(&mut self.ledger.lock().unwrap().has_news)
    }

    pub(super) fn promise(&self, store: &Store, id: Digest, promise: Promise) -> Result<()> {
        store.set(&PROMISES, id, &promise)?;
        self.opened.lock().unwrap().remove(&id);
        self.ledger.lock().unwrap().known.insert(id, promise);
        Ok(())
    }

    fn known(&self, store: &Store) -> MutexGuard<'_, Ledger> {
        let mut ledger = self.ledger.lock().unwrap();
        for id in std::mem::take(&mut ledger.unread) {
            ledger.known.extend(store.get(&PROMISES, id).map(|promise| (id, promise)));
        }
        ledger
    }

    fn break_promise(&self, id: Digest, promise: &Promise, why: &str) {
        let mut ledger = self.ledger.lock().unwrap();
        if ledger.ever_broken.insert(id) {
            ledger.broken.insert(id);
            ledger.has_news = true;
            self.events.emit(Event::Note(&format!("{}: its files are needed, and {why}", promise.label)));
        }
    }

    fn open_promise(&self, store: &Store, promise: &Promise) -> Result<Opened> {
        let mut blobs = HashMap::new();
        let listing = self.folders(store, &promise.parcel, &promise.cache)?;
        for folder in &listing.folders {
            blobs.insert(Digest::of(folder), None);
            for node in decode_folder(folder).into_iter().flat_map(|it| it.into_values()) {
                if let Node::File { digest, .. } = node {
                    blobs.insert(digest, None);
                }
            }
        }
        for (at, pack) in listing.packs.iter().enumerate() {
            blobs.extend(pack.blobs.iter().map(|(digest, _)| (*digest, Some(at))));
        }
        Ok(Opened { packs: listing.packs, blobs })
    }
}

impl Supplier for Caches {
    fn has_any(&self, store: &Store) -> bool {
        !self.known(store).known.is_empty()
    }

    fn supply(&self, store: &Store, missing: &[Digest]) {
        let promises: Vec<_> = {
            let ledger = self.known(store);
            let whole = ledger.known.iter().filter(|(id, _)| !ledger.ever_broken.contains(id));
            whole.map(|(id, promise)| (*id, promise.clone())).collect()
        };
        let mut opened = self.opened.lock().unwrap();
        let mut missing: HashSet<_> = missing.iter().copied().filter(|it| !store.holds_blob(*it)).collect();
        let mut unopened = Vec::new();

        // The listings of inner stages are fetched only if those at hand do not name all that is missing.
        for is_last in [false, true] {
            let is_named = |blob: &Digest| opened.values().any(|it| it.blobs.contains_key(blob));
            let wanted = promises.iter().filter(|(id, promise)| {
                !opened.contains_key(id)
                    && !unopened.contains(id)
                    && (is_last || promise.trees.iter().any(|tree| missing.contains(tree)))
            });
            if !missing.iter().all(is_named) {
                let wanted: Vec<_> = wanted.collect();
                let open =
                    |_, (id, promise): &&(Digest, Promise)| Ok((*id, self.open_promise(store, promise)));
                for (id, outcome) in in_parallel(&wanted, AT_ONCE, open).unwrap_or_default() {
                    match outcome {
                        Ok(it) => drop(opened.insert(id, it)),
                        Err(_) => unopened.push(id),
                    }
                }
                missing.retain(|blob| !store.holds_blob(*blob));
            }
        }

        for (id, promise) in &promises {
            let Some(Opened { packs, blobs }) = opened.get(id) else { continue };
            let mut numbers: Vec<_> = missing.iter().filter_map(|blob| *blobs.get(blob)?).collect();
            numbers.sort_unstable();
            numbers.dedup();
            if !numbers.is_empty() {
                let packs: Vec<_> = numbers.into_iter().map(|at| &packs[at]).collect();
                match self.download(store, &packs, &promise.cache, &promise.label) {
                    Ok(()) => missing.retain(|blob| !matches!(blobs.get(blob), Some(Some(_)))),
                    Err(error) => self.break_promise(*id, promise, &format!("{error:#}")),
                }
            }
        }
        for (id, promise) in promises.iter().filter(|_| !missing.is_empty()) {
            if opened.get(id).is_none_or(|it| missing.iter().any(|blob| it.blobs.contains_key(blob))) {
                self.break_promise(*id, promise, "no cache has them");
            }
        }
    }
}
