//! Signing a stage's result and sending it, with its steps, its downloads and the folders of its pinned tools.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use engine_base::Problem;
use engine_sandbox::layout::{BUILD, INPUTS};
use engine_sandbox::{processor, step};
use engine_store::{Digest, Store, Table};

use super::entry::{self, DownloadEntry, Signed, StageEntry, ToolsEntry};
use super::history::{self, History, Run};
use super::listing::Parcel;
use super::upload::{Sent, Upload};
use super::{Caches, Push, SecretKey, Shelf};
use crate::model::{Complaint, Event, Ingredients, Key, Kind, Outcome, Request, Status, Toolchain, Warning};
use crate::results::{self, Made};

/// By a cache, a signer and a key: the output that this store has pushed. `engine push` checks all the same.
const PUSHED: Table<Digest> = Table::new("pushed-1");

/// What this session has sent to one cache.
#[derive(Default)]
pub(super) struct Pushed {
    pub sent: Mutex<Sent>,
    /// The keys of stages and toolchains, with those that are under way.
    done: Mutex<HashSet<Digest>>,
    /// The parcels of trees without their files.
    folders: Mutex<HashMap<Digest, Arc<Mutex<Option<Parcel>>>>>,
}

/// Gives the pinned toolchains of a request, each with its name in a cache.
pub(crate) type Toolchains<'a> = &'a dyn Fn() -> Result<Vec<(Digest, Toolchain)>>;

impl Caches {
    /// The first fault of a push that had to succeed.
    pub fn check_pushes(&self) -> Result<()> {
        self.push_failure.get().map_or(Ok(()), |problem| Err(problem.clone().into()))
    }

    /// Whether a stage that ended so is to be pushed.
    pub fn wants_to_push(&self, store: &Store, outcome: &Outcome) -> bool {
        match (self.push, &outcome.status, outcome.key) {
            (Push::Never, ..) => false,
            _ if outcome.is_weak => {
                self.events.warn(Warning::WeakNotPushed);
                false
            }
            (Push::Must, ..) => outcome.output().is_some(),
            (Push::Try, Status::Built(_) | Status::Remote(_), _) => true,
            (Push::Try, Status::Reused(_), Some(key)) => !super::is_promised(store, key.0),
            _ => false,
        }
    }

    /// Sends a stage that is done to each cache that takes it. The error is the store's, which another pass may mend.
    pub fn push(
        &self,
        store: &Store,
        request: &Request,
        (key, place): (Key, Digest),
        toolchains: Toolchains,
    ) -> Result<()> {
        let Some(secret) = &self.key else { return Ok(()) };
        for (cache, pushed) in self.all.iter().zip(&self.pushed).filter(|(cache, _)| !cache.read_only) {
            let names = [cache.name.clone(), secret.public().to_string(), key.to_string()];
            let replaced = results::replaced(store, key).map(|time| time.to_string());
            let note = Digest::of_fields("pushed", names.into_iter().chain(replaced));
            let output = results::made(store, key).map(|made| made.output);
            if self.push == Push::Try && store.get(&PUSHED, note) == output {
                continue;
            }
            let (events, label) = (&self.events, &format!("push of {}", request.name));
            let upload = Upload { store, cache, sent: &pushed.sent, events, label, bytes: 0.into() };
            let pusher = Pusher { caches: self, secret, pushed, request, upload };
            let Err(error) = pusher.once(key.0, || {
                cache.check_open()?;
                pusher.toolchains(toolchains)?;
                pusher.downloads()?;
                pusher.result(key, place)
            }) else {
                output.iter().try_for_each(|output| store.set(&PUSHED, note, output))?;
                continue;
            };
            if Problem::of(&error).is_damage() && self.can_heal(store) {
                return Err(error);
            } else if self.push == Push::Must {
                let error = error.context(format!("cannot push stage `{}` to {}", request.name, cache.name));
                self.push_failure.get_or_init(|| Problem::of(&error));
            } else {
                cache.complain(Complaint::Refused { stage: &request.name, problem: Problem::of(&error) });
            }
        }
        Ok(())
    }
}

struct Pusher<'a> {
    caches: &'a Caches,
    secret: &'a SecretKey,
    pushed: &'a Pushed,
    request: &'a Request,
    upload: Upload<'a>,
}

impl Pusher<'_> {
    fn once(&self, key: Digest, work: impl FnOnce() -> Result<()>) -> Result<()> {
        if !self.pushed.done.lock().unwrap().insert(key) {
            return Ok(());
        }
        work().inspect_err(|_| _ = self.pushed.done.lock().unwrap().remove(&key))
    }

    fn entries(&self, name: &str) -> Result<Vec<Signed>> {
        Ok(self.upload.cache.read(name, |content| entry::parse(name, &content))?.unwrap_or_default())
    }

    fn result(&self, key: Key, place: Digest) -> Result<()> {
        let Self { request, upload: Upload { store, cache, .. }, .. } = *self;
        let (made, ingredients) = results::made(store, key)
            .zip(results::ingredients(store, key))
            .context("the store has lost its record")?;
        let name = Shelf::Results.path(key.0);
        let mut entries = self.entries(&name)?;
        let history = cache.read(&history::name(request), History::parse)?.unwrap_or_default();
        let run = Run::of(store, &ingredients);
        let processor = made.is_native.then(|| *processor::IDENTITY);

        // A result that replaces another takes the place of its steps too, whichever processor that was for.
        let is_replacement = results::replaced(store, key).is_some();
        let bundle = || step::bundle(store, &results::steps(store, key), &step::History::load(store, place));
        let steps = is_replacement.then(bundle).transpose()?;
        let is_stale = |it: &Signed| {
            it.processor != processor && it.processor.is_none_or(|it| it == *processor::IDENTITY)
        };
        entries.retain(|it| !(is_replacement && it.signer == self.secret.public() && is_stale(it)));
        let has_steps =
            |entry: &StageEntry| steps.is_none_or(|it| it == entry.steps.as_ref().map(|(tree, _)| *tree));

        let trusted = entries.iter().filter(|it| self.caches.trusted.contains(&it.signer));
        let mut bodies = trusted.filter(|it| it.processor == processor).filter_map(Signed::body);
        let same = bodies.find(|entry: &StageEntry| entry.output == made.output && has_steps(entry));
        let body = match same {
            // Signed again as it is, so that a new key takes over with no upload.
            Some(entry) if self.is_whole(&entry)? => entry,
            same => {
                if same.is_none()
                    && let Some(near) = history.nearest(&run).first()
                    && let Ok((_, entry)) =
                        self.caches.trusted_in(cache, &Shelf::Results.path(near.0), |_| true)
                {
                    self.learn(&entry);
                }
                self.send(made, ingredients, steps.map_or_else(bundle, Ok)?)?
            }
        };
        let signed = Signed::new(self.secret, &name, processor, &body);
        let is_new = !entries.contains(&signed);
        entry::publish(cache, &name, signed, entries)?;
        history.add(cache, request, run)?;
        let bytes = self.upload.bytes.load(Ordering::Relaxed);
        if is_new || bytes > 0 || self.caches.push == Push::Must {
            let bytes = (is_new || bytes > 0).then_some(bytes);
            self.caches.events.emit(Event::Pushed { stage: &request.name, cache: &cache.name, bytes });
        }
        Ok(())
    }

    /// Notes the packs of an entry, and gives all its objects if its listings can be read.
    fn learn(&self, entry: &StageEntry) -> Option<Vec<super::listing::Object>> {
        let parcels = [&entry.parcel].into_iter().chain(entry.steps.iter().map(|(_, parcel)| parcel));
        Some(parcels.map(|parcel| self.learn_parcel(parcel)).collect::<Option<Vec<_>>>()?.concat())
    }

    fn learn_parcel(&self, parcel: &Parcel) -> Option<Vec<super::listing::Object>> {
        self.upload.holds_all(&parcel.0).ok().filter(|it| *it)?;
        let listing = self.caches.listing(self.upload.store, parcel, &self.upload.cache.name).ok()?;
        let objects = listing.packs.iter().flat_map(|pack| pack.objects.iter().copied()).collect();
        self.upload.sent.lock().unwrap().learn(listing.packs);
        Some(objects)
    }

    fn is_whole(&self, entry: &StageEntry) -> Result<bool> {
        self.learn(entry).map_or(Ok(false), |objects| self.upload.holds_all(&objects))
    }

    fn send(&self, made: Made, ingredients: Ingredients, steps: Option<Digest>) -> Result<StageEntry> {
        let (store, Made { output, log, wants, .. }) = (self.upload.store, made);
        let loose = [(log, store.read(log)?.len() as u64)];
        let parcel = self.upload.trees(&[output], &loose)?;
        let steps = steps.map(|tree| anyhow::Ok((tree, self.upload.trees(&[tree], &[])?))).transpose()?;
        let is_own = |(kind, name, _): &(Kind, &str, &str)| match kind {
            Kind::Tree => *name == BUILD || name.starts_with(INPUTS),
            kind => *kind == Kind::Toolchain && self.request.uses_host,
        };
        let trees = ingredients.iter().filter(is_own).filter_map(|(_, _, value)| value.parse().ok());
        let seen = trees.map(|tree| Ok((tree, self.folders(tree)?))).collect::<Result<_>>()?;
        Ok(StageEntry { output, log, parcel, steps, wants, ingredients, seen })
    }

    fn folders(&self, tree: Digest) -> Result<Parcel> {
        let cell = self.pushed.folders.lock().unwrap().entry(tree).or_default().clone();
        let mut parcel = cell.lock().unwrap();
        Ok(match &*parcel {
            Some(parcel) => parcel.clone(),
            None => parcel.insert(self.upload.folders(&[tree])?).clone(),
        })
    }

    /// Those that this store has.
    fn downloads(&self) -> Result<()> {
        let Some(downloads) = &self.request.downloads else { return Ok(()) };
        for answers in downloads.items().iter().filter_map(|item| downloads.digest(item)) {
            let Some(tree) = results::downloads::find(self.upload.store, answers) else { continue };
            self.once(answers, || {
                let name = Shelf::Downloads.path(answers);
                if let Ok((_, DownloadEntry { parcel, .. })) =
                    self.caches.trusted_in(self.upload.cache, &name, |_| true)
                {
                    self.learn_parcel(&parcel);
                }
                let body = DownloadEntry { tree, parcel: self.upload.trees(&[tree], &[])? };
                let signed = Signed::new(self.secret, &name, None, &body);
                entry::publish(self.upload.cache, &name, signed, self.entries(&name)?)
            })?;
        }
        Ok(())
    }

    fn toolchains(&self, all: Toolchains) -> Result<()> {
        for (key, toolchain) in all()? {
            self.once(key, || {
                let name = Shelf::Tools.path(key);
                let body = ToolsEntry { parcel: self.upload.folders(&toolchain.trees())?, toolchain };
                let signed = Signed::new(self.secret, &name, None, &body);
                entry::publish(self.upload.cache, &name, signed, self.entries(&name)?)
            })?;
        }
        Ok(())
    }
}
