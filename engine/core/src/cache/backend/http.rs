//! A cache on a web server that takes PUT.

use std::io::Read;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use anyhow::{Result, bail};
use engine_base::{Cancel, Host, problem, text};
use reqwest::Method;
use reqwest::header::{
    AUTHORIZATION, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, HeaderName,
    HeaderValue,
};
use url::Url;

use super::{Backend, LARGEST_FILE, Opened};
use crate::net::retry::Fault;
use crate::net::{self, Client, Endpoint, Reply, Settings, address, netrc};

static MKCOL: LazyLock<Method> = LazyLock::new(|| Method::from_bytes(b"MKCOL").expect("it is a valid name"));

struct Http {
    client: Client<'static>,
    /// Its path ends with a slash.
    base: Url,
    /// The user's headers and login, which only the server at `base` gets.
    private: HeaderMap,
    refuses_head: AtomicBool,
}

pub(super) fn open(url: Url, endpoint: &Endpoint, host: &Host, interrupt: &Arc<Cancel>) -> Result<Opened> {
    // Such a password ends the host's part early, and would be shown as a part of the path.
    if url.password().is_none() && url.port().is_some() && url[url::Position::BeforePath..].contains('@') {
        bail!(
            problem!("a cache's address has an @ after its host")
                .hint("in a password write / as %2F, ? as %3F and # as %23; in a path write @ as %40")
        );
    }
    let name = address::shown(&url).trim_end_matches('/').to_owned();
    let mut private = own_headers(endpoint, &name)?;
    if !private.contains_key(AUTHORIZATION)
        && let Some(login) = login(&url, endpoint, host)
    {
        private.insert(AUTHORIZATION, secret(&login, &format!("the token for the cache {name}"))?);
    }
    let mut base = address::public(&url);
    base.set_path(&format!("{}/", url.path().trim_end_matches('/')));
    let client = Client::new(host, interrupt.clone(), false, settings(endpoint)).for_cache(LARGEST_FILE);
    Ok((name, Box::new(Http { client, base, private, refuses_head: false.into() })))
}

fn login(url: &Url, endpoint: &Endpoint, host: &Host) -> Option<String> {
    match &endpoint.token {
        Some(token) if address::login(url).is_none() => Some(format!("Bearer {token}")),
        _ => netrc::login(host, url).as_ref().map(address::basic),
    }
}

fn secret(text: &str, what: &str) -> Result<HeaderValue> {
    let problem = || problem!("{what} holds a line end or a control character").hint("write it on one line");
    Ok(net::secret(text).ok_or_else(problem)?)
}

pub(super) fn own_headers(endpoint: &Endpoint, cache: &str) -> Result<HeaderMap> {
    let header = |(name, value): &(String, String)| {
        // It is not shown, since a whole header may have been put in its place.
        let Ok(name) = name.parse::<HeaderName>() else {
            bail!(
                problem!("a header for the cache {cache} has no valid name")
                    .hint("write headers = { NAME = \"VALUE\" }")
            );
        };
        let value = secret(value, &format!("the header {name} for the cache {cache}"))?;
        Ok((name, value))
    };
    endpoint.headers.iter().map(header).collect()
}

pub(super) fn settings(endpoint: &Endpoint) -> Settings {
    Settings {
        roots: endpoint.roots.clone(),
        roots_setting: Some("the cache's `roots`"),
        identity: endpoint.client_certificate.clone(),
        identity_key: endpoint.client_key.clone(),
        timeout: Some(endpoint.timeout),
        ..Settings::default()
    }
}

/// A proxy's copy will do only to read an object, which never changes. S3 keeps these with a file, for a CDN.
pub(super) fn common_headers(method: &Method, name: &str) -> HeaderMap {
    let mut headers = HeaderMap::new();
    if method == Method::HEAD || !name.contains("/objects/") {
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    }
    if method == Method::PUT {
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/octet-stream"));
    }
    headers
}

/// A login page, or a site that has one page for every path.
pub(super) fn refuse_page(reply: &Reply) -> Result<(), Fault> {
    let is_html = reply.header(CONTENT_TYPE).is_some_and(|kind| kind.contains("html"));
    if is_html && text::lossy(reply.body.trim_ascii_start()).starts_with('<') {
        let problem = problem!("the server answered with a web page");
        return Err(Fault::Lasting(
            problem.hint("check the address, and whether the server or a proxy wants a login"),
        ));
    }
    Ok(())
}

/// The file in a successful reply. One that is too large or badly encoded is left for the caller to find damaged.
pub(super) fn content(mut reply: Reply) -> Result<Vec<u8>, Fault> {
    // Some servers compress although they were asked not to.
    if reply.header(CONTENT_ENCODING).is_some_and(|name| name.to_ascii_lowercase().ends_with("gzip")) {
        let mut plain = Vec::new();
        let mut decoder = flate2::read::GzDecoder::new(&reply.body[..]).take(LARGEST_FILE as u64 + 1);
        if decoder.read_to_end(&mut plain).is_ok() {
            reply.body = plain;
        }
    }
    refuse_page(&reply)?;
    Ok(reply.body)
}

/// The file's size, if a successful reply to HEAD tells it. No file of a cache is empty.
pub(super) fn length(reply: &Reply) -> Option<u64> {
    let is_plain = reply.header(CONTENT_ENCODING).is_none_or(|name| name == "identity");
    reply.header(CONTENT_LENGTH)?.parse().ok().filter(|size| is_plain && *size > 0)
}

impl Http {
    fn send(&self, method: &Method, name: &str, body: &[u8]) -> Result<Reply<'_>, Fault> {
        let mut url = self.base.clone();
        url.set_path(&format!("{}{name}", self.base.path()));
        self.client.follow(method, url, body, |hop| {
            let mut headers = common_headers(method, name);
            if self.is_own(hop) {
                headers.extend(self.private.clone());
            }
            headers
        })
    }

    fn is_own(&self, url: &Url) -> bool {
        let is_upgrade = url.scheme() == "https" && url.port().is_none() && self.base.port().is_none();
        url.origin() == self.base.origin() || (is_upgrade && url.host() == self.base.host())
    }

    /// WebDAV's way to make the folder of `name`, up to the cache's own. Says whether it may be there now.
    fn make_folder(&self, name: &str) -> Result<bool, Fault> {
        let folder = &name[..name.trim_end_matches('/').rfind('/').map_or(0, |slash| slash + 1)];
        let make = || self.send(&MKCOL, folder, &[]).map(|reply| reply.status.as_u16());
        let mut status = make()?;
        if matches!(status, 403 | 404 | 409) && !folder.is_empty() && self.make_folder(folder)? {
            status = make()?;
        }
        // The last two mean that another request made it, or is making it.
        Ok(matches!(status, 200 | 201 | 405 | 423))
    }

    fn refusal(&self, reply: &Reply, is_write: bool) -> Fault {
        let problem = problem!("the server answered {}", reply.status);
        Fault::Lasting(problem.hint(match reply.status.as_u16() {
            401 | 403 if !self.private.contains_key(AUTHORIZATION) => {
                "if it needs a login, put that in ~/.netrc, or a token in ENGINE_CACHE_TOKEN"
            }
            401 | 403 if is_write => "check that the login or token is right, and may write there",
            401 | 403 => "check the login or token",
            400 => "check the address, and whether the server wants https or a `client_certificate`",
            404 | 405 | 409 | 501 if is_write => "check the address, and that the server takes PUT there",
            413 => "let the server take files of 3 MiB; for nginx, set `client_max_body_size 4m`",
            507 => "the server is full; delete old files there",
            423 => return Fault::Passing(problem!("the server answered {}", reply.status), None),
            _ => return reply.refusal(),
        }))
    }
}

impl Backend for Http {
    fn get(&self, name: &str) -> Result<Option<Vec<u8>>, Fault> {
        let reply = self.send(&Method::GET, name, &[])?;
        match reply.status.as_u16() {
            200 | 203 => content(reply).map(Some),
            204 | 404 | 410 => Ok(None),
            _ => Err(self.refusal(&reply, false)),
        }
    }

    fn size(&self, name: &str) -> Result<Option<u64>, Fault> {
        if !self.refuses_head.load(Ordering::Relaxed) {
            let reply = self.send(&Method::HEAD, name, &[])?;
            match (reply.status.as_u16(), length(&reply)) {
                (200 | 203, Some(size)) => return Ok(Some(size)),
                (404 | 410, _) => return Ok(None),
                (405 | 501, _) => self.refuses_head.store(true, Ordering::Relaxed),
                // A redirect may lead to an address that is signed for GET alone.
                (200..=204 | 400 | 403, _) => {}
                _ => return Err(self.refusal(&reply, false)),
            }
        }
        Ok(self.get(name)?.map(|bytes| bytes.len() as u64))
    }

    fn put(&self, name: &str, bytes: &[u8]) -> Result<(), Fault> {
        let mut reply = self.send(&Method::PUT, name, bytes)?;
        // For a missing folder the standard says 409, but Apache may say 403 and nginx says 500.
        if matches!(reply.status.as_u16(), 403 | 404 | 409 | 500) && self.make_folder(name)? {
            reply = self.send(&Method::PUT, name, bytes)?;
        }
        match reply.status.as_u16() {
            200 => refuse_page(&reply),
            201 | 202 | 204 => Ok(()),
            _ => Err(self.refusal(&reply, true)),
        }
    }
}
