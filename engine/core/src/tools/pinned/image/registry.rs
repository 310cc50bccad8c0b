//! Reading from a registry, as the OCI Distribution Specification and Docker's token protocol have it.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Seek, Write};
use std::sync::Mutex;

use anyhow::{Context, Result};
use engine_base::{Problem, problem};
use oci_spec::distribution::Reference;
use regex_lite::Regex;
use reqwest::Method;
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue, WWW_AUTHENTICATE};
use serde::Deserialize;
use url::{Host, Url, form_urlencoded};

use super::login;
use super::source::{LARGEST_DOCUMENT, json, whole};
use crate::fetch::folder::MOST_BYTES;
use crate::model::Event;
use crate::net::retry::{Fault, retrying};
use crate::net::{Client, Reply, Settings, address, offline, secret};
use crate::tools::pinned::Installer;

const MANIFESTS: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";

pub(super) struct Registry<'a> {
    installer: Installer<'a>,
    label: String,
    pub reference: Reference,
    client: Client<'a>,
    /// The value of `Authorization` that has last been granted.
    grant: Mutex<Option<HeaderValue>>,
    /// Downloaded so far.
    bytes: Mutex<u64>,
}

#[derive(Deserialize)]
struct Token {
    token: Option<String>,
    access_token: Option<String>,
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        name => name == Some(Host::Domain("localhost")),
    }
}

impl<'a> Registry<'a> {
    pub fn new(installer: Installer<'a>, label: &str, reference: Reference) -> Self {
        let client = Client::new(installer.host, installer.cancel, installer.offline, Settings::default());
        let (grant, bytes) = Default::default();
        Self { installer, label: label.to_owned(), reference, client, grant, bytes }
    }

    /// By its tag or its digest.
    pub fn manifest(&self, name: &str) -> Result<Vec<u8>> {
        self.fetch(&format!("manifests/{name}"), |mut reply| {
            reply.read(LARGEST_DOCUMENT)?;
            Ok(whole(&reply.body[..])?)
        })
    }

    /// It goes to a file with no name first, so that a transfer which breaks off can start again.
    pub fn blob(&self, digest: &str) -> Result<File> {
        self.fetch(&format!("blobs/{digest}"), |mut reply| {
            let mut file = tempfile::tempfile_in(self.installer.store.scratch()?.path())?;
            reply.pour(MOST_BYTES, |chunk, _| {
                let mut bytes = self.bytes.lock().unwrap();
                *bytes += chunk.len() as u64;
                self.installer.events.emit(Event::Progress(&self.label, *bytes, None));
                file.write_all(chunk).context("cannot keep a layer")
            })?;
            file.rewind()?;
            Ok(file)
        })
    }

    fn fetch<T>(&self, path: &str, take: impl Fn(Reply) -> Result<T, Fault>) -> Result<T> {
        let (server, repository) = (self.reference.resolve_registry(), self.reference.repository());
        let url = |scheme| Url::parse(&format!("{scheme}://{server}/v2/{repository}/{path}"));
        let fetched = retrying(self.installer.cancel, || {
            if self.installer.offline {
                return Err(offline());
            }
            let send = |url: &Url| self.get(url).map(|reply| (url.clone(), reply));
            let (url, mut reply) = match send(&url("https")?) {
                // As in Docker, only this machine's own registry may do without TLS.
                Err(Fault::Lasting(_) | Fault::Passing(..)) if is_loopback(&url("http")?) => {
                    send(&url("http")?)?
                }
                sent => sent?,
            };
            if reply.status == 401 {
                *self.grant.lock().unwrap() =
                    self.ask_for_grant(reply.header(WWW_AUTHENTICATE).unwrap_or_default())?;
                reply = self.get(&url)?;
            }
            take(self.accepted(reply)?)
        });
        fetched.with_context(|| format!("cannot fetch {path} of {}/{repository}", self.reference.registry()))
    }

    /// A registry sends its clients on to other servers, which must not see the grant.
    fn get(&self, url: &Url) -> Result<Reply<'_>, Fault> {
        let grant = self.grant.lock().unwrap().clone();
        self.client.follow(&Method::GET, url.clone(), &[], |hop| {
            let grant = grant.clone().filter(|_| hop.origin() == url.origin()).map(|it| (AUTHORIZATION, it));
            HeaderMap::from_iter(grant.into_iter().chain([(ACCEPT, HeaderValue::from_static(MANIFESTS))]))
        })
    }

    fn accepted<'r>(&self, reply: Reply<'r>) -> Result<Reply<'r>, Fault> {
        let hint = match reply.status.as_u16() {
            200 => return Ok(reply),
            401 | 403 => format!(
                "check the name; if it needs a login, run `docker login {}`",
                self.reference.registry()
            ),
            404 => "check the repository and the tag".to_owned(),
            _ => return Err(reply.refusal()),
        };
        Err(Fault::Lasting(problem!("the server answered {}", reply.status).hint(hint)))
    }

    fn ask_for_grant(&self, challenge: &str) -> Result<Option<HeaderValue>, Fault> {
        let login = login::find(
            self.installer.host,
            &[self.reference.registry(), self.reference.resolve_registry()],
        )?;
        let basic = login.as_ref().and_then(|it| secret(&address::basic(it)));
        if !challenge.to_lowercase().starts_with("bearer") {
            return Ok(basic);
        }
        let pairs = Regex::new(r#"(\w+)=(?:"([^"]*)"|([^\s,]*))"#)?;
        let value = |it: regex_lite::Captures| {
            Some((it[1].to_lowercase(), it.get(2).or(it.get(3))?.as_str().to_owned()))
        };
        let fields: HashMap<_, _> = pairs.captures_iter(challenge).filter_map(value).collect();
        let realm = fields.get("realm").and_then(|it| Url::parse(it).ok());
        let mut realm = realm
            .filter(|it| it.scheme() == "https" || (it.scheme() == "http" && is_loopback(it)))
            .ok_or_else(|| Fault::Lasting(Problem::new("it names no HTTPS server that gives tokens")))?;
        let mut query = vec![("scope", format!("repository:{}:pull", self.reference.repository()))];
        query.extend(fields.get("service").map(|it| ("service", it.clone())));
        let reply = match login.filter(|(user, _)| user == login::TOKEN) {
            Some((_, token)) => {
                query.extend([
                    ("grant_type", "refresh_token".into()),
                    ("client_id", "engine".into()),
                    ("refresh_token", token),
                ]);
                let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
                let kind = (CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded"));
                self.client.send(&Method::POST, &realm, HeaderMap::from_iter([kind]), form.as_bytes())?
            }
            None => {
                realm.query_pairs_mut().extend_pairs(query);
                let headers = |hop: &Url| {
                    basic.clone().filter(|_| hop.origin() == realm.origin()).map(|it| (AUTHORIZATION, it))
                };
                self.client
                    .follow(&Method::GET, realm.clone(), &[], |hop| HeaderMap::from_iter(headers(hop)))?
            }
        };
        let mut reply = self.accepted(reply)?;
        reply.read(LARGEST_DOCUMENT)?;
        let Token { token, access_token } = json(&reply.body, "token")?;
        Ok(token.or(access_token).and_then(|it| secret(&format!("Bearer {it}"))))
    }
}
