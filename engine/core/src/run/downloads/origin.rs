//! Gets the bytes of a download: from the store, a shared cache or the server, with the user's own settings.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use anyhow::{Result, bail};
use engine_base::{Cause, Problem, problem};
use engine_store::Digest;
use url::Url;

use crate::fetch::{Expected, Repository, Wanted};
use crate::model::{Answer, Event, GitRef, Item};
use crate::net::retry::{Fault, first_of};
use crate::net::{Client, Settings, address};
use crate::results::downloads;
use crate::run::Runner;

pub(super) struct Origin<'a> {
    runner: &'a Runner,
    stage: &'a str,
    repositories: BTreeMap<String, Repository<'a>>,
}

impl<'a> Origin<'a> {
    pub fn new(runner: &'a Runner, stage: &'a str) -> Self {
        Self { runner, stage, repositories: BTreeMap::new() }
    }

    /// The tree with the bytes of an item that is pinned and not in the store.
    pub fn get(&mut self, item: &Item, answers: &[Answer]) -> Result<Digest> {
        let (Runner { store, terms, .. }, name) = (self.runner, Answer::digest(answers));
        if let Some(tree) = terms.shared.as_ref().and_then(|it| it.download(store, name, &item.address)) {
            return downloads::keep(store, name, tree);
        }
        if terms.offline {
            bail!(
                problem!(
                    "engine.lock pins {}, but the store lacks it, and this run is offline",
                    item.address
                )
                .hint("run once without --offline; the store then keeps it")
            );
        }
        if let [Answer::File(sha256)] = answers {
            return self.file(&item.address, Expected::ByLock(sha256))?.1.ok_or_else(|| {
                problem!("{} is gone from its server, but engine.lock pins it", item.address)
                    .hint("set a mirror for it; or if the build can do without it, run `engine lock`")
                    .into()
            });
        }
        let refs: Vec<&GitRef> = answers.iter().filter_map(Answer::git_ref).collect();
        downloads::adopt(store, name, &self.repository(&item.address)?.pack(&refs)?)
    }

    /// What the server has there, and its tree. Only a clear "not found" counts as an answer.
    pub fn file(&self, address: &str, sha256: Expected) -> Result<(Answer, Option<Digest>)> {
        let Runner { store, host, cancel, events, .. } = self.runner;
        let (url, scratch) = (self.mirrored(address).parse::<Url>()?, store.scratch()?);
        let name = address::file_name(&url).unwrap_or_else(|| "a page".to_owned());
        let wanted = Wanted {
            name: &name,
            sha256,
            path: scratch.path().join("download"),
            log: &|line| events.emit(Event::Note(&format!("{}: {line}", self.stage))),
            progress: &|done, total| events.emit(Event::Progress(self.stage, done, total)),
        };
        let client = Client::new(host, &**cancel, false, Settings::default());
        let get = |url: &&Url| match wanted.get(&client, url) {
            Err(Fault::Lasting(Problem { cause: Some(Cause::Status(404 | 410)), .. })) => Ok(None),
            outcome => outcome.map(Some),
        };
        let Some(sha256) = first_of(&name, &[(address::shown(&url), &url)], cancel, wanted.log, get)? else {
            return Ok((Answer::NotFound, None));
        };
        let answer = [Answer::File(sha256)];
        let tree = downloads::adopt(store, Answer::digest(&answer), &wanted.path)?;
        Ok((answer[0].clone(), Some(tree)))
    }

    pub fn repository(&mut self, address: &str) -> Result<&Repository<'a>> {
        let (Runner { store, host, cancel, .. }, from) = (self.runner, self.mirrored(address));
        Ok(match self.repositories.entry(address.to_owned()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Repository::open(store, host, cancel, &from)?),
        })
    }

    /// Of the user's mirrors, that with the longest prefix counts.
    fn mirrored(&self, address: &str) -> String {
        let mut mirrors = self.runner.terms.mirrors.iter().rev();
        let found = mirrors
            .find_map(|(prefix, to)| Some(to.trim_end_matches('/').to_owned() + prefix.rest_of(address)?));
        found.unwrap_or_else(|| address.to_owned())
    }
}
