//! The kinds of place where a cache can lie. Each only reads and writes small, whole files by name.

mod aws;
mod folder;
mod http;
mod reapi;
mod s3;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use url::Url;

use crate::net::address;
use crate::net::retry::Fault;
use crate::{Cancel, Host, problem};

/// No file of a cache is larger, so a larger reply is nonsense and need not be read.
pub(crate) const LARGEST_FILE: usize = 3 << 20;

/// A server, and how to reach it.
#[derive(Clone)]
pub struct Endpoint {
    /// A URL, or a folder's absolute path.
    pub address: String,
    /// Sent as a bearer token.
    pub token: Option<String>,
    pub headers: Vec<(String, String)>,
    /// A PEM file, with the key too unless `client_key` has it.
    pub client_certificate: Option<PathBuf>,
    pub client_key: Option<PathBuf>,
    /// A PEM file or a folder of more TLS roots.
    pub roots: Option<PathBuf>,
    /// How long the server may stay silent.
    pub timeout: Duration,
    pub read_only: bool,
}

/// Each call is one try; the caller repeats it after a passing fault. No fault's text holds a credential.
pub(crate) trait Backend: Send + Sync {
    /// `None` if there is no such file. A name is a relative path of letters and digits.
    fn get(&self, name: &str) -> Result<Option<Vec<u8>>, Fault>;

    /// The file's size, if it is there.
    fn size(&self, name: &str) -> Result<Option<u64>, Fault>;

    /// Replaces the file, so that a reader sees the old one or the new one.
    fn put(&self, name: &str, bytes: &[u8]) -> Result<(), Fault>;
}

pub(super) struct Opened {
    /// For messages.
    pub name: String,
    /// Whether `--offline` allows it.
    pub is_local: bool,
    pub backend: Box<dyn Backend>,
}

impl Opened {
    fn remote(name: String, backend: impl Backend + 'static) -> Self {
        Self { name, is_local: false, backend: Box::new(backend) }
    }
}

/// Checks the settings, and makes no connection.
pub(super) fn open(endpoint: &Endpoint, host: &Host, interrupt: &Arc<Cancel>) -> Result<Opened> {
    let local = |path: PathBuf| {
        let name = path.display().to_string();
        Ok(Opened { name, is_local: true, backend: Box::new(folder::Folder::new(path)) })
    };
    if endpoint.address.starts_with('/') {
        return local(endpoint.address.clone().into());
    }
    let refuse = |fault: &str| {
        problem!("the cache address {} {fault}", address::scrub(&endpoint.address))
            .hint("name a folder, or write file:, http:, https:, s3:, grpc: or grpcs: and then //HOST/PATH")
    };
    let url: Url = endpoint.address.parse().map_err(|error| refuse(&format!("is not valid: {error}")))?;
    match url.scheme() {
        "file" => local(url.to_file_path().map_err(|()| refuse("names another machine"))?),
        "s3" => s3::open(&url, endpoint, host, interrupt),
        "http" | "https" => http::open(url, endpoint, host, interrupt),
        "grpc" | "grpcs" => {
            let client = crate::reapi::Client::new(endpoint, host, interrupt)?;
            Ok(Opened::remote(client.name().to_owned(), reapi::Reapi(client)))
        }
        _ => bail!(refuse("is of no known kind")),
    }
}
