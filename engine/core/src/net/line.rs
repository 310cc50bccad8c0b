//! One request and its reply. Each ends, however the server behaves.

use std::fs::File;
use std::io::Read;
use std::time::{Duration, Instant};

use engine_base::problem;
use reqwest::header::{ACCEPT_ENCODING, AsHeaderName, CONTENT_LENGTH, HeaderMap};
use reqwest::{Body, Method, Response, StatusCode};
use url::Url;

use super::diagnosis::diagnose;
use super::retry::Fault;
use super::waiting::{Pulse, wait};
use super::{Client, address};

/// Bytes a second. A request to a cache may take one time-out, and what its bytes need at this rate.
const SLOWEST: f64 = 8192.0;
const CHUNK: usize = 64 << 10;

pub struct Reply<'a> {
    /// With the login that it had.
    pub url: Url,
    pub status: StatusCode,
    pub length: Option<u64>,
    /// What [`Reply::read`] has taken.
    pub body: Vec<u8>,
    headers: HeaderMap,
    source: Source<'a>,
}

enum Source<'a> {
    File(File, &'a Client<'a>),
    Server(Box<Response>, Watch<'a>),
}

/// Times one request.
struct Watch<'a> {
    client: &'a Client<'a>,
    began: Instant,
    pulse: Pulse,
    patience: Duration,
}

impl Client<'_> {
    /// With no login but what `headers` hold. It follows no redirect.
    pub fn send(
        &self,
        method: &Method,
        url: &Url,
        headers: HeaderMap,
        body: &[u8],
    ) -> Result<Reply<'_>, Fault> {
        let request = self.http(url)?.request(method.clone(), address::public(url));
        let mut request = request.header(ACCEPT_ENCODING, "identity").headers(headers);
        // The end of a large body waits in buffers, where its progress cannot be seen.
        let patience = self.stall_timeout() * (1 + (body.len() >> 18).min(3) as u32);
        let watch = Watch { client: self, began: Instant::now(), pulse: Pulse::new(), patience };
        if method == Method::PUT || method == Method::POST {
            request = request.header(CONTENT_LENGTH, body.len()).body(watched(body, watch.pulse.clone()));
        }
        let response = watch.over(async { request.send().await })?;
        let (status, length, headers) =
            (response.status(), response.content_length(), response.headers().clone());
        let source = Source::Server(response.into(), watch);
        let mut reply = Reply { url: url.clone(), status, length, body: Vec::new(), headers, source };
        if let Some(limit) = self.cache_limit {
            reply.read(limit)?;
            *self.last_answer.lock().unwrap() = Some(Instant::now());
        }
        Ok(reply)
    }

    pub(super) fn open_file(&self, url: Url) -> anyhow::Result<Reply<'_>> {
        let path = url.to_file_path().map_err(|()| problem!("it is not a path on this machine"))?;
        let metadata = path.metadata()?;
        anyhow::ensure!(metadata.is_file(), "it is not a regular file");
        let (length, source) = (Some(metadata.len()), Source::File(File::open(path)?, self));
        Ok(Reply { url, status: StatusCode::OK, length, body: Vec::new(), headers: HeaderMap::new(), source })
    }
}

impl Reply<'_> {
    pub fn header(&self, name: impl AsHeaderName) -> Option<&str> {
        str::from_utf8(self.headers.get(name)?.as_bytes()).ok().map(str::trim)
    }

    /// Fills `body`, but stops once that has passed `limit`.
    pub fn read(&mut self, limit: usize) -> Result<(), Fault> {
        while self.body.len() <= limit
            && let Some(chunk) = self.chunk()?
        {
            self.body.extend(chunk);
        }
        Ok(())
    }

    /// The next part of the body, or `None` at its end.
    pub(super) fn chunk(&mut self) -> Result<Option<Vec<u8>>, Fault> {
        match &mut self.source {
            Source::File(file, client) => {
                client.cancel.check()?;
                let mut chunk = Vec::with_capacity(CHUNK);
                let read = file.take(CHUNK as u64).read_to_end(&mut chunk);
                Ok((read.map_err(|error| Fault::Lasting(problem!("{error}")))? > 0).then_some(chunk))
            }
            Source::Server(response, watch) => {
                let chunk = watch.over(response.chunk())?;
                Ok(chunk.map(Vec::from).inspect(|chunk| watch.pulse.beat(chunk.len())))
            }
        }
    }
}

impl Watch<'_> {
    fn over<T>(&self, work: impl Future<Output = reqwest::Result<T>>) -> Result<T, Fault> {
        let Self { client, began, pulse, patience } = self;
        let (is_cache, last_answer) = (client.cache_limit.is_some(), || *client.last_answer.lock().unwrap());
        let is_slow =
            || began.elapsed() > *patience + Duration::from_secs_f64(pulse.bytes() as f64 / SLOWEST);
        // The caller's own time is no silence of the server's.
        pulse.beat(0);
        let is_late = || pulse.silence() > *patience || (is_cache && is_slow());
        if let Some(outcome) = wait(&client.cancel, work, is_late)? {
            // A cache that has answered may be restarting. One that was never there should not delay each run.
            return outcome.map_err(|error| diagnose(error, !is_cache || last_answer().is_some()));
        }
        let problem = match pulse.bytes() {
            moved @ 1.. if pulse.silence() <= *patience => {
                problem!("the server is too slow: {moved} bytes took {} s", began.elapsed().as_secs())
            }
            _ => problem!("the server sent nothing for {} s", patience.as_secs_f64()),
        };
        if !is_cache {
            return Err(Fault::Passing(problem, None));
        }
        let problem = problem.hint("if it is only slow, raise its `timeout` in the configuration file");
        // One stuck connection is worth another try. A cache that answers nobody is not worth another wait.
        Err(if last_answer() > Some(*began) {
            Fault::Passing(problem, None)
        } else {
            Fault::Lasting(problem)
        })
    }
}

/// A body that reports each chunk as the connection takes it.
fn watched(bytes: &[u8], pulse: Pulse) -> Body {
    if bytes.len() <= CHUNK {
        pulse.beat(bytes.len());
        return bytes.to_vec().into();
    }
    let chunks: Vec<_> = bytes.chunks(CHUNK).map(<[u8]>::to_vec).collect();
    let chunks = chunks.into_iter().inspect(move |chunk| pulse.beat(chunk.len()));
    Body::wrap_stream(futures_util::stream::iter(chunks.map(Ok::<_, std::io::Error>)))
}
