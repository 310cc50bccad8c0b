//! What a cache can still give for a stage that it lacks: the steps of a similar run, and what differs.

use anyhow::Result;
use engine_base::Origin;
use engine_base::parallel::in_parallel;
use engine_sandbox::step;
use engine_store::{Digest, Store, Table};

use super::entry::{StageEntry, StepsEntry};
use super::history::{self, History, Run};
use super::link::Cache;
use super::listing::{Listing, Pack, Parcel};
use super::{AT_ONCE, Caches, Shelf};
use crate::model::{Complaint, Event, Ingredients, Key, Kind, Request};
use crate::results::changes;

/// The trees of steps that have been taken from a cache.
const TAKEN: Table<()> = Table::new("steps-taken-1");

/// How many runs are tried for one that has ended, and that a trusted key has signed.
const TRIES: usize = 8;

/// A stage's name and place.
type Named<'a> = (&'a str, Digest);

impl Caches {
    /// Takes the steps, and says how the stage differs from the most similar run.
    pub fn near_miss(
        &self,
        store: &Store,
        request: &Request,
        place: Digest,
        origin: &Origin,
        dry: bool,
    ) -> Option<String> {
        let (now, stage) = (&request.ingredients(), (&*request.name, place));
        let run = Run::of(store, now);
        let wants_steps = !dry && request.command.steps.is_some();
        let (cache, entry) = self.living().find_map(|cache| {
            let history = cache.look(&history::name(request), History::parse)?;
            let go_on_from = |key| {
                if wants_steps {
                    self.take_unfinished(store, cache, stage, now, key)
                }
            };
            if history.has(run.key) {
                go_on_from(run.key);
            }
            history.nearest(&run).into_iter().take(TRIES).find_map(|key| {
                let finished = self.trusted_in::<StageEntry>(cache, &Shelf::Results.path(key.0), |_| true);
                Some((cache, finished.inspect_err(|_| go_on_from(key)).ok()?.1))
            })
        })?;
        let theirs = &entry.ingredients;
        let differing: Vec<_> =
            theirs.0.iter().filter(|(name, value)| now.0.get(name) != Some(value)).collect();
        for (tree, parcel) in &entry.seen {
            if differing.iter().any(|(_, value)| **value == tree.to_string()) && !store.holds_blob(*tree) {
                let _ = self.folders(store, parcel, &cache.name);
            }
        }

        // A step hardly ever holds under another compiler.
        let has_other_tools = theirs.only(Kind::Toolchain) != now.only(Kind::Toolchain);
        if wants_steps && !has_other_tools {
            self.take_steps(store, cache, stage, entry.steps.as_slice());
        }
        let summary = |old: &_, new: &_| changes::summary(&changes::between(store, None, old, new));
        let but_tools = |all: &Ingredients| [Kind::Tree, Kind::Variable].map(|kind| all.only(kind));
        let script = (Kind::Setting, "script".to_owned());
        let is_kin = theirs.0.get(&script) == now.0.get(&script) || but_tools(theirs) == but_tools(now);
        if has_other_tools && is_kin && request.uses_host {
            let tools = summary(&theirs.only(Kind::Toolchain), &now.only(Kind::Toolchain));
            cache.complain(Complaint::OtherTools {
                stage: &request.name,
                origin,
                tools: tools.unwrap_or_default(),
            });
        }
        Some(format!("since the cache's build, {}", summary(theirs, now)?))
    }

    fn take_unfinished(&self, store: &Store, cache: &Cache, stage: Named, now: &Ingredients, key: Key) {
        if let Ok((_, StepsEntry { tools, batches })) =
            self.trusted_in(cache, &Shelf::Steps.path(key.0), |_| true)
            && tools == now.only(Kind::Toolchain).key()
        {
            self.take_steps(store, cache, stage, &batches);
        }
    }

    /// A batch that cannot be had costs only its own steps.
    fn take_steps(&self, store: &Store, cache: &Cache, (name, place): Named, batches: &[(Digest, Parcel)]) {
        let mut history = step::History::load(store, place);
        let taken = in_parallel(batches, AT_ONCE, |_, batch| Ok(self.take_batch(store, cache, name, batch)));
        for batch in taken.unwrap_or_else(|error| vec![Err(error)]) {
            match batch {
                Ok(theirs) => history.fill(theirs),
                Err(error) => self
                    .events
                    .emit(Event::Note(&format!("{name}: steps do not come from the cache: {error:#}"))),
            }
        }
        history.save(store, place);
    }

    fn take_batch(
        &self,
        store: &Store,
        cache: &Cache,
        stage: &str,
        steps: &(Digest, Parcel),
    ) -> Result<step::History> {
        let (tree, ref parcel) = *steps;
        if store.get(&TAKEN, tree).is_some() && !store.is_wary() {
            return Ok(Default::default());
        }
        let Listing { packs, .. } = self.folders(store, parcel, &cache.name)?;
        let is_lacking = |pack: &&Pack| !pack.blobs.iter().all(|(blob, size)| store.has(*blob, *size));
        let lacking: Vec<_> = packs.iter().filter(is_lacking).collect();
        self.download(store, &lacking, &cache.name, &format!("{stage} steps"))?;
        let history = step::unbundle(store, tree, false)?;
        store.set(&TAKEN, tree, &())?;
        Ok(history)
    }
}
