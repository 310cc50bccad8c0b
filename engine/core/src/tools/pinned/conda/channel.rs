//! Reading conda-forge's files from the first mirror that has them.

use std::collections::HashMap;
use std::io::Write;
use std::sync::Mutex;

use anyhow::Result;
use engine_store::Digest;
use serde::Deserialize;
use url::Url;

use super::condarc::Condarc;
use crate::model::Event;
use crate::net::retry::{Fault, first_of};
use crate::net::{Client, Reply, address};
use crate::tools::pinned::Installer;

/// No package or listing comes near this.
const MOST_BYTES: u64 = 16 << 30;

pub(super) struct Channel<'a> {
    installer: &'a Installer<'a>,
    /// Each with its name for messages.
    mirrors: Vec<(String, Mirror<'a>)>,
}

pub(super) struct Mirror<'a> {
    url: Url,
    client: Client<'a>,
    /// By folder, the `base_url` of its listing.
    bases: Mutex<HashMap<String, Option<Url>>>,
}

impl<'a> Channel<'a> {
    pub fn open(installer: &'a Installer<'a>) -> Result<Self> {
        let settings = Condarc::load(installer.host)?;
        let mirror = |url: Url| {
            let connection = settings.connection(&url);
            let client = Client::new(installer.host, installer.cancel, installer.offline, connection);
            (shown(&url), Mirror { url, client, bases: Mutex::default() })
        };
        Ok(Self { installer, mirrors: settings.mirrors()?.into_iter().map(mirror).collect() })
    }

    /// Tells one set of mirrors from another, whatever the credentials.
    pub fn identity(&self) -> Digest {
        Digest::of_fields("channel", self.mirrors.iter().map(|(name, _)| name))
    }

    pub fn fetch<T>(&self, what: &str, attempt: impl FnMut(&Mirror<'a>) -> Result<T, Fault>) -> Result<T> {
        let log = |line: &str| self.installer.events.emit(Event::Note(line));
        first_of(what, &self.mirrors, self.installer.cancel, &log, attempt)
    }
}

impl Mirror<'_> {
    /// A folder's `repodata.json`. `progress` is given the bytes so far, and the length if the server tells it.
    pub fn listing(&self, folder: &str, progress: impl Fn(u64, Option<u64>)) -> Result<Vec<u8>, Fault> {
        let get = |file: &str| {
            let (mut reply, mut bytes) = (self.get(&self.url, [folder, file])?, Vec::new());
            let length = reply.length;
            let keep = |chunk: &[u8], done| {
                progress(done, length);
                Ok(bytes.write_all(chunk)?)
            };
            reply.pour(MOST_BYTES, keep).map(|_| bytes)
        };
        match get("repodata.json.zst").map(|packed| zstd::decode_all(&packed[..])) {
            Ok(Ok(json)) => Ok(json),
            Ok(Err(_)) | Err(Fault::Lasting(_)) => get("repodata.json"),
            Err(fault) => Err(fault),
        }
    }

    /// Hands each piece of the package at `FOLDER/FILE` to `keep`.
    pub fn package(&self, path: &str, mut keep: impl FnMut(&[u8]) -> Result<()>) -> Result<(), Fault> {
        let mut reply = match (self.get(&self.url, path.split('/')), path.split_once('/')) {
            // The listing is large, so a locked build reads it only when a package is not in the usual place.
            (Err(fault @ Fault::Lasting(_)), Some((folder, file))) => {
                self.get(&self.base(folder).ok_or(fault)?, [file])?
            }
            (reply, _) => reply?,
        };
        reply.pour(MOST_BYTES, |chunk, _| keep(chunk)).map(drop)
    }

    /// Where a listing says that its packages are, if not beside it (CEP 15).
    fn base(&self, folder: &str) -> Option<Url> {
        #[derive(Deserialize)]
        struct Repodata {
            info: serde_json::Value,
        }
        let read = || {
            let Repodata { info } = serde_json::from_slice(&self.listing(folder, |_, _| {}).ok()?).ok()?;
            address::follow(&below(&self.url, [folder, ""]), info["base_url"].as_str()?)
        };
        self.bases.lock().unwrap().entry(folder.to_owned()).or_insert_with(read).clone()
    }

    fn get<'a>(&self, base: &Url, path: impl IntoIterator<Item = &'a str>) -> Result<Reply<'_>, Fault> {
        self.client.get(&below(base, path), "*/*")
    }
}

fn below<'a>(base: &Url, path: impl IntoIterator<Item = &'a str>) -> Url {
    let mut url = base.clone();
    if let Ok(mut segments) = url.path_segments_mut() {
        segments.pop_if_empty().extend(path);
    }
    url
}

/// conda's servers also take a token in the path, as `/t/TOKEN/` or `/get/TOKEN/`.
fn shown(url: &Url) -> String {
    let shown = address::shown(url);
    let mut parts: Vec<_> = shown.split('/').collect();
    if let Some(at) = parts.iter().skip(3).position(|part| matches!(*part, "t" | "get"))
        && let Some(token) = parts.get_mut(at + 4).filter(|part| **part != super::condarc::CHANNEL)
    {
        *token = "TOKEN";
    }
    parts.join("/")
}
