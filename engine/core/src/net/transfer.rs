//! One try at reading one address.

use std::fs::File;
use std::io::{self, Read};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::Duration;

use anyhow::anyhow;
use engine_base::problem;
use reqwest::StatusCode;
use reqwest::blocking::RequestBuilder;
use reqwest::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_TYPE, HeaderMap, LOCATION, RETRY_AFTER};
use url::Url;

use super::diagnosis::{diagnose, refusal};
use super::retry::Fault;
use super::{Client, address, netrc};

const MOST_REDIRECTS: usize = 20;
const CHUNK: usize = 128 << 10;
const CANCEL_LATENCY: Duration = Duration::from_millis(50);

/// What the reading thread sends: a head, then chunks, of which the last is empty.
enum Piece {
    Head(StatusCode, HeaderMap, Option<u64>),
    Chunk(Vec<u8>),
    Broken(io::Error),
}

/// A successful answer, whose body is still to be read.
pub struct Download<'a> {
    /// Where the redirects ended.
    pub url: Url,
    pub length: Option<u64>,
    pub content_type: String,
    client: &'a Client<'a>,
    pieces: Receiver<Piece>,
}

impl Download<'_> {
    /// The next part of the body, or `None` at its end.
    pub fn chunk(&mut self) -> Result<Option<Vec<u8>>, Fault> {
        match self.client.receive(&self.url, &self.pieces)? {
            Piece::Chunk(bytes) if !bytes.is_empty() => Ok(Some(bytes)),
            _ => Ok(None),
        }
    }
}

impl Client<'_> {
    /// Asks for an address and follows its redirects. `accept` lists the media types wanted.
    pub fn get(&self, url: &Url, accept: &str) -> Result<Download<'_>, Fault> {
        if self.offline && url.scheme() != "file" {
            return Err(offline());
        }
        let began_secure = url.scheme() == "https";
        let mut url = url.clone();
        for _ in 0..=MOST_REDIRECTS {
            // A blocking call cannot be interrupted, so a thread makes it, and is abandoned on Ctrl-C.
            let (sender, pieces) = sync_channel(8);
            let thread = std::thread::Builder::new().name("download".into());
            if url.scheme() == "file" {
                let url = url.clone();
                thread.spawn(move || report(read_file(&url, &sender), &sender))?;
            } else {
                let downgraded = began_secure && url.scheme() == "http";
                let request = self.request(&url, !downgraded)?.header(ACCEPT, accept);
                thread.spawn(move || report(read_http(request, &sender), &sender))?;
            }
            let Piece::Head(status, headers, length) = self.receive(&url, &pieces)? else {
                return Err(anyhow!("a body came before its head").into());
            };
            let header = |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
            match (status.as_u16(), header(LOCATION)) {
                (200 | 203, _) => {
                    let content_type = header(CONTENT_TYPE).unwrap_or_default().into_owned();
                    return Ok(Download { url, length, content_type, client: self, pieces });
                }
                (301 | 302 | 303 | 307 | 308, Some(location)) => {
                    url = address::follow(&url, &location).ok_or_else(|| {
                        Fault::Lasting(problem!("it redirects to something that is not an http(s) address"))
                    })?;
                }
                _ => return Err(refusal(status, header(RETRY_AFTER).and_then(|time| time.parse().ok()))),
            }
        }
        Err(Fault::Lasting(problem!("it redirects more than {MOST_REDIRECTS} times")))
    }

    fn request(&self, url: &Url, use_netrc: bool) -> anyhow::Result<RequestBuilder> {
        let request = self.http(url)?.get(address::public(url)).header(ACCEPT_ENCODING, "identity");
        let login = if url.username().is_empty() && url.password().is_none() {
            url.host_str().filter(|_| use_netrc).and_then(|machine| netrc::login(self.host, machine))
        } else {
            Some((address::decode(url.username()), address::decode(url.password().unwrap_or_default())))
        };
        Ok(match login {
            Some((user, password)) => request.basic_auth(user, Some(password)),
            None => request,
        })
    }

    fn receive(&self, url: &Url, pieces: &Receiver<Piece>) -> Result<Piece, Fault> {
        loop {
            self.cancel.check()?;
            match pieces.recv_timeout(CANCEL_LATENCY) {
                Ok(Piece::Broken(error)) if url.scheme() == "file" => {
                    return Err(Fault::Lasting(problem!("{error}")));
                }
                Ok(Piece::Broken(error)) => return Err(diagnose(&error, self.stall_timeout())),
                Ok(piece) => return Ok(piece),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Err(anyhow!("the download was lost").into()),
            }
        }
    }
}

/// The fault of a source that `--offline` rules out.
pub fn offline() -> Fault {
    Fault::Lasting(
        problem!("it needs the network, and this run is offline")
            .hint("run once without --offline; the store then keeps the result"),
    )
}

fn report(result: io::Result<()>, sender: &SyncSender<Piece>) {
    if let Err(error) = result {
        let _ = sender.send(Piece::Broken(error));
    }
}

fn read_file(url: &Url, sender: &SyncSender<Piece>) -> io::Result<()> {
    let path = url.to_file_path().map_err(|()| io::Error::other("it is not a path on this machine"))?;
    let metadata = path.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let _ = sender.send(Piece::Head(StatusCode::OK, HeaderMap::new(), Some(metadata.len())));
    pump(File::open(path)?, sender)
}

fn read_http(request: RequestBuilder, sender: &SyncSender<Piece>) -> io::Result<()> {
    let response = request.send().map_err(|error| io::Error::other(error.without_url()))?;
    let _ =
        sender.send(Piece::Head(response.status(), response.headers().clone(), response.content_length()));
    pump(response, sender)
}

fn pump(mut body: impl Read, sender: &SyncSender<Piece>) -> io::Result<()> {
    let mut buffer = vec![0; CHUNK];
    loop {
        let length = body.read(&mut buffer)?;
        if sender.send(Piece::Chunk(buffer[..length].to_vec())).is_err() || length == 0 {
            return Ok(());
        }
    }
}
