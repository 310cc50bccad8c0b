//! Decides the answer to each of a script's downloads, and pins those that are new.
//!
//! A result is recorded under the pins as they are at the end. So it counts only if the script got just what any later
//! run would get, and [`Desk::settle`] has the script run again if it did not.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard};

use anyhow::{Result, bail};
use engine_base::{Problem, problem};
use engine_sandbox::step::Proxy;
use engine_store::Digest;
use url::form_urlencoded;

use super::origin::Origin;
use super::refs::Heard;
use crate::fetch::Expected;
use crate::model::{Answer, Downloads, GitRef, Item, Pin};
use crate::net::address::scrub;
use crate::results::downloads;
use crate::run::Runner;

/// A script may ask for so many addresses, and git for more refs than that.
const MOST_PINS: usize = 100_000;

/// Whether a run may add pins.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Pinning {
    Allowed,
    /// By this flag.
    Forbidden(&'static str),
    /// The run is no build, or is not on the machine that has the lock file.
    #[default]
    Elsewhere,
}

/// Among the causes of the error of a run that needed a new pin, and could not add it.
#[derive(Debug, thiserror::Error)]
#[error("engine.lock has no pin for {0}")]
pub(crate) struct Unpinned(String);

pub(in crate::run) struct Desk<'a> {
    runner: &'a Runner,
    pinning: Pinning,
    state: Mutex<State>,
    /// Held while a server is asked, so that two requests do not pin one address twice.
    origin: Mutex<Origin<'a>>,
}

#[derive(Default)]
struct State {
    downloads: Downloads,
    /// The refs and the default branch of each repository whose server has been asked.
    listings: BTreeMap<String, (Vec<GitRef>, Option<String>)>,
    /// How often something was got from elsewhere, which a client may not have waited for.
    delays: u64,
    run: ThisRun,
}

#[derive(Default)]
struct ThisRun {
    given: Vec<(Item, Digest)>,
    heard: Heard,
    refusals: u64,
    has_lost_a_client: bool,
    fault: Option<anyhow::Error>,
}

pub(super) enum Reply {
    NotFound,
    File(PathBuf),
    /// The refs, and their pack.
    Repository(Vec<GitRef>, PathBuf),
}

impl<'a> Desk<'a> {
    pub fn new(runner: &'a Runner, stage: &'a str, downloads: Downloads, pinning: Pinning) -> Self {
        let (state, origin) =
            (State { downloads, ..State::default() }.into(), Origin::new(runner, stage).into());
        Self { runner, pinning, state, origin }
    }

    pub fn downloads(&self) -> Downloads {
        self.state().downloads.clone()
    }

    /// What the latest run asked for outside its prefixes.
    pub fn unlisted(&self) -> BTreeSet<Item> {
        let state = self.state();
        state
            .run
            .given
            .iter()
            .map(|(item, _)| item)
            .filter(|it| !state.downloads.lists(&it.address))
            .cloned()
            .collect()
    }

    pub fn refusals(&self) -> u64 {
        self.state().run.refusals
    }

    pub(super) fn delays(&self) -> u64 {
        self.state().delays
    }

    pub(super) fn lose_a_client(&self) {
        self.state().run.has_lost_a_client = true;
    }

    /// The caller ends the script.
    pub(super) fn fail(&self, error: anyhow::Error) {
        self.state().run.fault.get_or_insert(error);
    }

    pub(super) fn reply(&self, item: &Item) -> Result<Reply> {
        let (answers, tree) = self.obtain(item)?;
        self.state().run.given.push((item.clone(), Answer::digest(&answers)));
        let Some(tree) = tree else {
            self.state().run.refusals += 1;
            return Ok(Reply::NotFound);
        };
        let path = self.runner.store.mountable(tree)?.join(downloads::FILE);
        let refs = answers.iter().filter_map(Answer::git_ref).cloned().collect();
        Ok(if item.is_git { Reply::Repository(refs, path) } else { Reply::File(path) })
    }

    /// The tree of each pinned item that can be had, by the digest of its answers.
    pub fn gather(&self) -> Result<BTreeMap<Digest, Digest>> {
        let mut all = BTreeMap::new();
        for item in self.downloads().items() {
            match self.obtain(&item) {
                Ok((answers, tree)) => all.extend(tree.map(|tree| (Answer::digest(&answers), tree))),
                // The script may no longer ask for it. If it does, it runs here, and the fault is told then.
                Err(_) => self.runner.cancel.check()?,
            }
        }
        Ok(all)
    }

    /// Call this when the script has ended. With `true` it must run again, since it may have missed something.
    pub fn settle(&self, has_failed: bool) -> Result<bool> {
        if let Some(fault) = self.state().run.fault.take() {
            return Err(fault);
        }
        self.settle_refs(has_failed)?;
        let state = &mut *self.state();
        let has_changed = |(item, given): &(Item, Digest)| state.downloads.digest(item) != Some(*given);
        let must_repeat = state.run.has_lost_a_client || state.run.given.iter().any(has_changed);
        if must_repeat {
            state.run = ThisRun { heard: std::mem::take(&mut state.run.heard), ..ThisRun::default() };
            state.run.heard.failed.clear();
        }
        Ok(must_repeat)
    }

    /// Pins the refs that git commands named after they had been answered. A command that has failed may have missed
    /// one, so the servers are asked, unless a pin says that it was to fail.
    fn settle_refs(&self, has_failed: bool) -> Result<()> {
        let (before, state) = (self.downloads(), self.state());
        let (mut repositories, mut seen) = (Vec::new(), BTreeSet::new());
        for (item, _) in state.run.given.iter().rev().filter(|(it, _)| it.is_git && before.lists(&it.address))
        {
            repositories.extend(seen.insert(item.address.clone()).then(|| item.address.clone()));
        }
        let Some(first) = seen.first() else { return Ok(()) };
        let pin_of = |command: &String| Pin {
            address: format!(
                "{first}?git={}",
                String::from_iter(form_urlencoded::byte_serialize(command.as_bytes()))
            ),
            answer: Answer::NotFound,
        };
        let mut failed =
            state.run.heard.failed.iter().map(|it| scrub(it.join(" ").trim())).collect::<Vec<_>>();
        let mut commits = state.run.heard.missed_commits();
        drop(state);
        failed.retain(|command| !before.pins.contains(&pin_of(command)));
        if self.pinning != Pinning::Allowed {
            return match failed.last().filter(|_| !has_failed || self.unlisted().is_empty()) {
                Some(command) => {
                    Err(self.unpinned(format!("what `git {command}` wants of {}", repositories[0])))
                }
                None => Ok(()),
            };
        }
        let mut origin = self.origin.lock().unwrap();
        for address in &repositories {
            if !failed.is_empty() || self.state().listings.contains_key(address) {
                self.pin_refs(&mut origin, address)?;
            }
            for start in commits.clone().into_iter().filter(|_| !failed.is_empty()) {
                if let Some(commit) = origin.repository(address)?.commit(&start)? {
                    self.pin(address, Answer::Ref(GitRef { name: None, commit, tag: None }))?;
                    commits.remove(&start);
                }
            }
        }
        let is_in_vain = !has_failed && self.downloads() == before;
        let missing = failed.iter().filter(|_| is_in_vain).map(pin_of);
        missing.into_iter().try_for_each(|Pin { address, answer }| self.pin(&address, answer))
    }

    /// An item's answers, and the tree with its bytes unless it is not found.
    fn obtain(&self, item: &Item) -> Result<(Vec<Answer>, Option<Digest>)> {
        if !self.state().downloads.lists(&item.address) {
            return Ok((vec![Answer::NotFound], None));
        }
        let (mut origin, answers) = (self.origin.lock().unwrap(), || self.state().downloads.answers(item));
        let is_new = answers().is_empty();
        if is_new && self.pinning != Pinning::Allowed {
            return Err(self.unpinned(item.address.clone()));
        }
        let mut is_delayed = is_new;
        if item.is_git && (is_new || self.state().listings.contains_key(&item.address)) {
            self.pin_refs(&mut origin, &item.address)?;
        } else if is_new {
            self.pin(&item.address, origin.file(&item.address, Expected::Any).map_err(or_unlist)?.0)?;
        }
        let answers = answers();
        let tree = match (&answers[..], downloads::find(&self.runner.store, Answer::digest(&answers))) {
            ([], _) => bail!(problem!("the repository {} is empty", item.address).hint("check the address")),
            ([Answer::NotFound], _) => None,
            (_, Some(tree)) => Some(tree),
            _ if self.runner.terms.is_on_worker => return Err(self.unpinned(item.address.clone())),
            _ => {
                is_delayed = true;
                Some(origin.get(item, &answers)?)
            }
        };
        self.state().delays += u64::from(is_delayed);
        Ok((answers, tree))
    }

    /// Adds the refs that the script has named so far. One that has a pin keeps it.
    fn pin_refs(&self, origin: &mut Origin, address: &str) -> Result<()> {
        if !self.state().listings.contains_key(address) {
            let listing = origin.repository(address)?.refs().map_err(or_unlist)?;
            self.state().listings.insert(address.to_owned(), listing);
        }
        let state = self.state();
        let pinned = state.downloads.answers(&Item { address: address.to_owned(), is_git: true });
        let pinned: BTreeSet<_> = pinned.iter().filter_map(|it| it.git_ref()?.name.as_ref()).collect();
        let (refs, default) = &state.listings[address];
        let chosen = state.run.heard.choose(refs, default.as_deref());
        let new: Vec<_> =
            chosen.filter(|it| it.name.iter().all(|name| !pinned.contains(name))).cloned().collect();
        drop(state);
        new.into_iter().try_for_each(|it| self.pin(address, Answer::Ref(it)))
    }

    fn pin(&self, address: &str, answer: Answer) -> Result<()> {
        let pins = &mut self.state().downloads.pins;
        if pins.len() == MOST_PINS {
            bail!(
                problem!("a stage can have {MOST_PINS} pins at most")
                    .hint("`engine lock` drops the old ones")
            );
        }
        pins.insert(Pin { address: address.to_owned(), answer });
        Ok(())
    }

    fn unpinned(&self, what: String) -> anyhow::Error {
        let problem = match self.pinning {
            Pinning::Forbidden(flag) => problem!("{}, and {flag} forbids adding one", Unpinned(what))
                .hint(format!("run once without {flag}, and commit engine.lock"))
                .misuse(),
            _ => return Unpinned(what).into(),
        };
        problem.into()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

/// For the fault of a server that is asked for a new pin. The script must not go on, since no pin would explain its result.
fn or_unlist(error: anyhow::Error) -> anyhow::Error {
    let hint =
        "nothing is pinned for it; if the build can do without it, narrow `downloads`, and it gets a 404";
    Problem::of(&error).hint(hint).into()
}

/// A step's facts name an item so.
fn question(Item { address, is_git }: &Item) -> String {
    format!("{}{address}", if *is_git { "git+" } else { "" })
}

impl Proxy for Desk<'_> {
    fn answered(&self) -> Vec<(String, Digest)> {
        self.state().run.given.iter().map(|(item, answer)| (question(item), *answer)).collect()
    }

    fn answer(&self, question: &str) -> Option<Digest> {
        let address = question.strip_prefix("git+");
        let item = Item { address: address.unwrap_or(question).to_owned(), is_git: address.is_some() };
        self.state().downloads.digest(&item)
    }

    fn hear_git(&self, arguments: &[String], has_failed: bool) {
        self.state().run.heard.hear(arguments, has_failed);
    }
}
