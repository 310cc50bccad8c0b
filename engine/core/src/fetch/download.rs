//! Saving one file, and checking it against its hash.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use engine_base::problem;
use sha2::{Digest, Sha256};
use url::Url;

use super::folder::MOST_BYTES;
use crate::model::Job;
use crate::net::retry::{Fault, first_of};
use crate::net::{Client, Settings, address};

/// A file to download, and where to put it.
pub struct Wanted<'a> {
    pub name: &'a str,
    pub sha256: Expected<'a>,
    pub path: PathBuf,
    pub log: &'a (dyn Fn(&str) + Sync),
    /// Reports the bytes done so far, and of how many.
    pub progress: &'a (dyn Fn(u64, Option<u64>) + Sync),
}

/// The sha256 that a file must have, and who says so.
#[derive(Clone, Copy)]
pub enum Expected<'a> {
    ByDefinition(&'a str),
    ByLock(&'a str),
    /// The file is about to be pinned.
    Any,
}

impl Wanted<'_> {
    pub(super) fn get_from_mirrors(&self, job: &Job, mirrors: &[Url]) -> Result<String> {
        let client = Client::new(job.host, job.cancel, job.offline, Settings::default());
        let mirrors: Vec<_> = mirrors.iter().map(|url| (address::shown(url), url)).collect();
        first_of(self.name, &mirrors, job.cancel, job.log, |url| self.get(&client, url))
    }

    /// Gives the file's sha256.
    pub fn get(&self, client: &Client, url: &Url) -> Result<String, Fault> {
        let cannot_write = || format!("cannot write {}", self.path.display());
        let mut download = client.get(url, "*/*")?;
        let mut file = File::create(&self.path).with_context(cannot_write)?;
        let (mut hasher, length) = (Sha256::new(), download.length);
        let done = download.pour(MOST_BYTES, |chunk, done| {
            hasher.update(chunk);
            (self.progress)(done, length);
            file.write_all(chunk).with_context(cannot_write)
        })?;
        let real = hex::encode(hasher.finalize());
        let (problem, remedy) = match self.sha256 {
            Expected::ByDefinition("") => {
                let problem = problem!("`sha256` is empty; {} has the sha256 {real}", self.name);
                return Err(problem
                    .hint(format!("if you trust this file, write sha256 = \"{real}\""))
                    .into());
            }
            Expected::ByDefinition(stated) if stated != real => (
                problem!("its sha256 is {real}, but the definition says {stated}"),
                format!("write sha256 = \"{real}\""),
            ),
            Expected::ByLock(stated) if stated != real => {
                (problem!("its sha256 is {real}, but engine.lock says {stated}"), "run `engine lock`".into())
            }
            _ => {
                (self.log)(&format!("fetched {} ({done} bytes)", address::shown(url)));
                return Ok(real);
            }
        };
        let is_page = download.header("content-type").is_some_and(|kind| kind.starts_with("text/html"));
        Err(Fault::Lasting(problem.hint(match is_page {
            true => "the server sent a web page, perhaps one that asks for a login; check the address".into(),
            false => format!("if the file was meant to change and you trust it, {remedy}"),
        })))
    }
}
