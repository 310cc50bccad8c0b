//! Reading conda-forge's files from the first mirror that has them.

use std::io::Write;

use anyhow::{Context, Result};
use engine_store::Digest;
use url::Url;

use super::condarc::Condarc;
use crate::net::retry::{Fault, first_of};
use crate::net::{Client, address};
use crate::{Event, Session, problem};

/// No package or listing comes near this.
const MOST_BYTES: u64 = 16 << 30;

pub(super) struct Channel<'a> {
    session: &'a Session,
    /// Each with its name for messages.
    mirrors: Vec<(String, Mirror<'a>)>,
}

pub(super) struct Mirror<'a> {
    url: Url,
    client: Client<'a>,
}

impl<'a> Channel<'a> {
    pub fn open(session: &'a Session) -> Result<Self> {
        let settings = Condarc::load(&session.host)?;
        let mirror = |url: Url| {
            let connection = settings.connection(&url);
            let client = Client::new(&session.host, &session.cancel, session.settings.offline, connection);
            (shown(&url), Mirror { url, client })
        };
        Ok(Self { session, mirrors: settings.mirrors()?.into_iter().map(mirror).collect() })
    }

    /// Tells one set of mirrors from another, whatever the credentials.
    pub fn identity(&self) -> Digest {
        Digest::of_fields("channel", self.mirrors.iter().map(|(name, _)| name))
    }

    pub fn fetch<T>(&self, what: &str, attempt: impl FnMut(&Mirror<'a>) -> Result<T, Fault>) -> Result<T> {
        let log = |line: &str| self.session.emit(Event::Note(line));
        first_of(what, &self.mirrors, &self.session.cancel, &log, attempt)
    }
}

impl Mirror<'_> {
    /// `seen` is given each piece, and the length of the whole if the server tells it.
    pub fn copy(
        &self,
        path: &str,
        to: &mut impl Write,
        mut seen: impl FnMut(&[u8], Option<u64>),
    ) -> Result<(), Fault> {
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path.split('/'));
        }
        let (mut download, mut done) = (self.client.get(&url, "*/*")?, 0);
        while let Some(chunk) = download.chunk()? {
            done += chunk.len() as u64;
            if done > MOST_BYTES {
                return Err(Fault::Lasting(problem!("it passes the limit of {} GiB", MOST_BYTES >> 30)));
            }
            to.write_all(&chunk).with_context(|| format!("cannot keep {path}"))?;
            seen(&chunk, download.length);
        }
        Ok(())
    }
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
