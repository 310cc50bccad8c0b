//! The steps of a run that has no result yet. They are sent as they finish, so that another machine can go on from there.

use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::Result;
use engine_base::Problem;
use engine_sandbox::step::{self, StepName};
use engine_store::Store;

use super::entry::{self, Signed, StepsEntry};
use super::history::{self, History, Run};
use super::link::Cache;
use super::upload::{Sent, Upload};
use super::{Caches, Push, SecretKey, Shelf};
use crate::model::{Complaint, Events, Ingredients, Kind, Request};

/// A stage that succeeds sooner sends nothing twice.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(200);
/// The entry is written whole each time, so a longer one is written less often.
const PAUSE_PER_BATCH: Duration = Duration::from_millis(10);
const MOST_BATCHES: usize = 4096;

/// A run of a stage that is under way.
pub(crate) struct Unfinished<'a> {
    pub store: &'a Store,
    pub request: &'a Request,
    pub ingredients: &'a Ingredients,
    /// Whether its steps are to replace those of earlier runs.
    pub is_afresh: bool,
    /// Gives the steps that it has kept since the last call, and what they cost.
    pub new_steps: &'a (dyn Fn() -> (Vec<StepName>, step::History) + Sync),
}

impl Caches {
    /// Does the work, and meanwhile sends its steps to each cache that takes them.
    pub fn sending_steps<T>(&self, run: &Unfinished, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let is_wanted = self.push != Push::Never && run.request.command.steps.is_some();
        let Some(secret) = self.key.as_ref().filter(|_| is_wanted) else { return work() };
        std::thread::scope(|scope| {
            let (ended, end) = mpsc::channel();
            scope.spawn(move || self.keep_sending(run, secret, &end));
            work().inspect(|_| _ = ended.send(()))
        })
    }

    /// `end` hears of a success, whose own push has all steps. It is closed on a failure.
    fn keep_sending(&self, run: &Unfinished, secret: &SecretKey, end: &Receiver<()>) {
        let open = self.all.iter().zip(&self.pushed).filter(|(cache, _)| !cache.read_only);
        let mut senders: Vec<_> =
            open.map(|(cache, it)| Sender { run, secret, cache, sent: &it.sent, entry: None }).collect();
        let (mut pause, mut batches) = (FIRST_PAUSE, 0);
        while let Err(news) = end.recv_timeout(pause) {
            let (steps, costs) = (run.new_steps)();
            if !steps.is_empty() {
                batches += 1;
                senders.retain_mut(|sender| {
                    let Err(error) = sender.send(&steps, &costs, &self.events) else { return true };
                    let (stage, problem) = (&run.request.name, Problem::of(&error));
                    sender.cache.complain(Complaint::Refused { stage, problem });
                    false
                });
            }
            if news == RecvTimeoutError::Disconnected {
                return;
            }
            pause = PAUSE.max(PAUSE_PER_BATCH * batches);
        }
    }
}

struct Sender<'a> {
    run: &'a Unfinished<'a>,
    secret: &'a SecretKey,
    cache: &'a Cache,
    sent: &'a Mutex<Sent>,
    /// What it has published.
    entry: Option<StepsEntry>,
}

impl Sender<'_> {
    fn send(&mut self, steps: &[StepName], costs: &step::History, events: &Events) -> Result<()> {
        let Self {
            run: &Unfinished { store, request, ingredients, is_afresh, .. }, secret, cache, sent, ..
        } = *self;
        cache.check_open()?;
        let Some(tree) = step::bundle(store, steps, costs)? else { return Ok(()) };
        let label = &format!("steps of {}", request.name);
        let parcel = Upload { store, cache, sent, events, label, bytes: 0.into() }.trees(&[tree], &[])?;

        let (name, is_first) = (Shelf::Steps.path(ingredients.key().0), self.entry.is_none());
        let entries = cache.read(&name, |content| entry::parse(&name, &content))?.unwrap_or_default();
        let entry = self.entry.get_or_insert_with(|| {
            // This run may itself go on from an earlier one.
            let own = entries.iter().find(|it| it.signer == secret.public() && !is_afresh);
            let tools = ingredients.only(Kind::Toolchain).key();
            own.and_then(Signed::body).unwrap_or(StepsEntry { tools, batches: Vec::new() })
        });
        entry.batches.insert(0, (tree, parcel));
        entry.batches.truncate(MOST_BATCHES);
        entry::publish(cache, &name, Signed::new(secret, &name, None, entry), entries)?;
        if is_first {
            let history = cache.read(&history::name(request), History::parse)?.unwrap_or_default();
            history.add(cache, request, Run::of(store, ingredients))?;
        }
        Ok(())
    }
}
