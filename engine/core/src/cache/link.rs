//! Asking one cache: compression, retries, and giving up on it with one warning.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::{Result, bail};
use engine_base::parallel::in_turn;
use engine_base::{Cancel, Host, Problem, problem};

use super::backend::{self, Backend, LARGEST_FILE};
use crate::model::{Complaint, Event, Events, Warning};
use crate::net::Endpoint;
use crate::net::retry::{Fault, retrying};

/// What one file may hold once it is decompressed.
pub(super) const LARGEST_CONTENT: usize = 16 << 20;
const LEVEL: i32 = 3;

pub(super) struct Cache {
    pub name: String,
    pub read_only: bool,
    pub backend: Box<dyn Backend>,
    interrupt: Arc<Cancel>,
    events: Events,
    /// Why it is asked no more.
    dead: OnceLock<Problem>,
    /// Why it is written to no more.
    closed: OnceLock<Problem>,
    has_warned: AtomicBool,
    /// Files that a push must replace, although they are there.
    damaged: Mutex<HashSet<String>>,
}

pub(super) fn compress(content: &[u8]) -> Result<Vec<u8>> {
    Ok(zstd::bulk::compress(content, LEVEL)?)
}

pub(super) fn decompress(bytes: &[u8]) -> Option<Vec<u8>> {
    let size = zstd::zstd_safe::get_frame_content_size(bytes).ok()??;
    zstd::bulk::decompress(bytes, usize::try_from(size).ok().filter(|size| *size <= LARGEST_CONTENT)?).ok()
}

impl Cache {
    pub fn open(endpoint: &Endpoint, host: &Host, interrupt: &Arc<Cancel>, events: &Events) -> Result<Self> {
        let (name, backend) = backend::open(endpoint, host, interrupt)?;
        let (dead, closed, has_warned, damaged) = Default::default();
        let (read_only, interrupt, events) = (endpoint.read_only, interrupt.clone(), events.clone());
        Ok(Self { name, read_only, backend, interrupt, events, dead, closed, has_warned, damaged })
    }

    pub fn is_alive(&self) -> bool {
        self.dead.get().is_none()
    }

    /// Only the first complaint about a cache is a warning.
    pub fn complain(&self, complaint: Complaint) {
        let warning = Warning::Cache(&self.name, complaint);
        match self.has_warned.swap(true, Ordering::Relaxed) {
            _ if self.interrupt.is_set() => {}
            false => self.events.warn(warning),
            true => self.events.emit(Event::Note(&warning.to_string())),
        }
    }

    /// What `parse` makes of the file's content. A file that it refuses is damaged, and counts as absent.
    pub fn read<T>(&self, name: &str, parse: impl FnOnce(Vec<u8>) -> Option<T>) -> Result<Option<T>> {
        let Some(bytes) = self.ask(&self.dead, || self.backend.get(name))? else {
            self.backend.doubt().into_iter().for_each(|it| self.complain(Complaint::Doubtful(it)));
            return Ok(None);
        };
        let value = in_turn(|| decompress(&bytes).and_then(parse));
        if value.is_none() {
            self.damaged.lock().unwrap().insert(name.to_owned());
            self.complain(Complaint::Damaged(name));
        }
        Ok(value)
    }

    /// As [`Cache::read`], for a build that goes on without the cache.
    pub fn look<T>(&self, name: &str, parse: impl FnOnce(Vec<u8>) -> Option<T>) -> Option<T> {
        self.read(name, parse).unwrap_or_else(|error| {
            self.complain(Complaint::Unusable(Problem::of(&error)));
            None
        })
    }

    /// Whether the file is there, with this size.
    pub fn holds(&self, name: &str, size: u64) -> Result<bool> {
        let is_damaged = self.damaged.lock().unwrap().contains(name);
        Ok(!is_damaged && self.ask(&self.dead, || self.backend.size(name))? == Some(size))
    }

    /// `bytes` come from [`compress`].
    pub fn write(&self, name: &str, bytes: &[u8]) -> Result<()> {
        if bytes.len() > LARGEST_FILE {
            bail!(problem!("{name} would be larger than the 3 MiB that a file of a cache may have"));
        }
        self.ask(&self.closed, || self.backend.put(name, bytes))?;
        self.damaged.lock().unwrap().remove(name);
        Ok(())
    }

    /// Fails if a write is known to be of no use.
    pub fn check_open(&self) -> Result<()> {
        self.dead.get().or(self.closed.get()).map_or(Ok(()), |problem| Err(problem.clone().into()))
    }

    fn ask<T>(&self, end: &OnceLock<Problem>, call: impl Fn() -> Result<T, Fault>) -> Result<T> {
        let outcome = retrying(&self.interrupt, || match self.dead.get().or(end.get()) {
            Some(problem) => Err(Fault::Lasting(problem.clone())),
            None => call(),
        });
        outcome.or_else(|error| {
            self.interrupt.check()?;
            bail!(end.get_or_init(|| Problem::of(&error)).clone())
        })
    }
}
