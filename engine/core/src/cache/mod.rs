//! Shared caches: results, steps and toolchain listings that travel between stores.
//!
//! A cache is a place for named files (`backend`), asked through `link`. An `entry` is a signed claim
//! that a key has an output, and names that output's `listing`, which says in which objects its
//! files lie. `pull` takes entries; their files are a `promise`, and are fetched when they are needed.
//! `push` does the reverse. On a miss, `history` leads to a similar run, for its steps and the reason.
//!
//! ```text
//! v1/results/ab/KEY     the entries for a stage's key, one for each signer
//! v1/tools/ab/KEY       the same for a pinned toolchain
//! v1/pinned/ab/NAME     the same for a pinned download
//! v1/steps/ab/KEY       the same for the steps of an `unfinished` run
//! v1/stages/ab/NAME     the latest keys of the stages that have one name
//! v1/objects/ab/DIGEST  at most 2 MiB of listings or files, named by their hash
//! ```
//!
//! Each file is one zstd frame, is written whole, and is written after all that it names.

pub(crate) mod backend;
mod download;
pub(crate) mod entry;
mod history;
mod link;
mod listing;
mod miss;
mod promise;
mod pull;
mod push;
mod sign;
mod trim;
mod unfinished;
mod upload;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::{Context, Result, bail};
use engine_base::{Cancel, Host, Problem, problem};
use engine_store::Digest;

use self::backend::PROBE;
use self::link::Cache;
pub(crate) use self::promise::is_promised;
use self::promise::{Ledger, Opened};
pub use self::sign::{PublicKey, SecretKey};
pub use self::trim::{Trimmed, trim};
pub(crate) use self::unfinished::Unfinished;
use crate::model::Events;
use crate::net::Endpoint;

/// How many requests one transfer has under way. Each holds two objects' worth of memory at most.
const AT_ONCE: usize = 16;

/// The user's settings for shared caches.
#[derive(Clone, Default)]
pub struct Sharing {
    /// In the order in which they are asked.
    pub caches: Vec<Endpoint>,
    pub trusted: Vec<PublicKey>,
    /// It is trusted too.
    pub key: Option<SecretKey>,
    pub push: Push,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Push {
    #[default]
    Never,
    /// A cache that cannot take a stage costs a warning.
    Try,
    /// It fails the command.
    Must,
}

pub(crate) struct Caches {
    all: Vec<Cache>,
    trusted: Vec<PublicKey>,
    key: Option<SecretKey>,
    pub push: Push,
    events: Events,
    ledger: Mutex<Ledger>,
    /// Held during a download, so that two stages do not fetch one pack.
    opened: Mutex<HashMap<Digest, Opened>>,
    /// One for each of `all`.
    pushed: Vec<push::Pushed>,
    /// The first fault of a push that had to succeed.
    push_failure: OnceLock<Problem>,
}

impl Caches {
    /// Nothing is asked of a server yet. `interrupt` is set by Ctrl-C alone: a failed stage stops no push.
    pub fn open(
        sharing: Sharing,
        host: &Host,
        offline: bool,
        interrupt: &Arc<Cancel>,
        events: &Events,
    ) -> Result<Self> {
        let Sharing { caches, mut trusted, key, push } = sharing;
        let open = |endpoint| Cache::open(endpoint, host, interrupt, events);
        let mut all = caches.iter().map(open).collect::<Result<Vec<_>>>()?;
        if push != Push::Never && key.is_none() {
            bail!(
                problem!("there is no key to sign with").hint(
                    "pass `--key FILE`, or set ENGINE_SECRET_KEY; `engine key generate FILE` makes one"
                )
            );
        }
        trusted.extend(key.as_ref().map(SecretKey::public));
        if let (Some(cache), []) = (all.first(), &trusted[..]) {
            bail!(
                problem!("the cache {} has no trusted key, so nothing in it could be used", cache.name).hint(
                    "pass `--trust PUBLIC_KEY`, with what `engine key generate` printed for its writer"
                )
            );
        }
        all.retain(|cache| cache.backend.is_local() || !offline);
        if push != Push::Never && all.iter().all(|cache| cache.read_only) {
            bail!(problem!("there is no cache to push to").hint(match caches.is_empty() {
                true => "pass `--cache URL`",
                false => "each one is marked `read_only`, or is ruled out by `--offline`",
            }));
        }
        let pushed = all.iter().map(|_| push::Pushed::default()).collect();
        let (ledger, opened, push_failure) = Default::default();
        Ok(Self { all, trusted, key, push, events: events.clone(), ledger, opened, pushed, push_failure })
    }

    /// Whether there is a cache that still answers.
    pub fn can_ask(&self) -> bool {
        self.living().next().is_some()
    }

    /// Reads from each cache, and writes to it if this session could push. Says what worked.
    pub fn try_each(&self) -> impl Iterator<Item = Result<String>> {
        self.all.iter().map(|cache| {
            let attempt = || {
                cache.read(PROBE, Some)?;
                if self.key.is_none() || cache.read_only {
                    cache.backend.doubt().map_or(Ok(()), Err)?;
                    return Ok(format!("{} answers", cache.name));
                }
                cache.write(PROBE, &backend::probe())?;
                cache.read(PROBE, Some)?.context("it does not give back what it was sent")?;
                anyhow::Ok(format!("{} took a file and gave it back", cache.name))
            };
            attempt().with_context(|| cache.name.clone())
        })
    }

    fn living(&self) -> impl Iterator<Item = &Cache> {
        self.all.iter().filter(|cache| cache.is_alive())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Shelf {
    Results,
    Tools,
    Downloads,
    Steps,
    Stages,
    Objects,
}

impl Shelf {
    const ALL: [Self; 6] =
        [Self::Results, Self::Tools, Self::Downloads, Self::Steps, Self::Stages, Self::Objects];

    fn path(self, name: Digest) -> String {
        format!("v1/{}/{name:.2}/{name}", self.folder())
    }

    fn folder(self) -> &'static str {
        match self {
            Self::Results => "results",
            Self::Tools => "tools",
            Self::Downloads => "pinned",
            Self::Steps => "steps",
            Self::Stages => "stages",
            Self::Objects => "objects",
        }
    }
}

fn encode(value: &impl bincode::Encode) -> Vec<u8> {
    bincode::encode_to_vec(value, bincode::config::standard()).expect("writing to memory cannot fail")
}

/// `LIMIT` bounds the memory that the value may claim.
fn decode<T: bincode::Decode<()>, const LIMIT: usize>(bytes: &[u8]) -> Option<T> {
    let encoding = bincode::config::standard().with_limit::<LIMIT>();
    let (value, length) = bincode::decode_from_slice(bytes, encoding).ok()?;
    (length == bytes.len()).then_some(value)
}
