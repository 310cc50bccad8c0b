//! The kinds of place where a cache can lie. Each only reads and writes small, whole files by name.

mod aws;
mod folder;
mod http;
mod reapi;
mod s3;

use std::sync::Arc;

use anyhow::{Result, bail};
use engine_base::{Cancel, Host, Problem, problem};
use url::Url;

use crate::net::retry::Fault;
use crate::net::{Endpoint, address};

/// No file of a cache is larger, so a larger reply is nonsense and need not be read.
pub(crate) const LARGEST_FILE: usize = 3 << 20;

/// A file that is there only to be read back.
pub(super) const PROBE: &str = "v1/probe";

pub(super) fn probe() -> Vec<u8> {
    zstd::bulk::compress(b"probe", 0).expect("it is done in memory")
}

/// Each call is one try; the caller repeats it after a passing fault. No fault's text holds a credential.
pub(crate) trait Backend: Send + Sync {
    /// `None` if there is no such file. A name is a relative path of letters and digits.
    fn get(&self, name: &str) -> Result<Option<Vec<u8>>, Fault>;

    /// The file's size, if it is there.
    fn size(&self, name: &str) -> Result<Option<u64>, Fault>;

    /// Replaces the file, so that a reader sees the old one or the new one.
    fn put(&self, name: &str, bytes: &[u8]) -> Result<(), Fault>;

    /// Why its misses so far may really be refusals.
    fn doubt(&self) -> Option<Problem> {
        None
    }

    /// Whether `--offline` allows it.
    fn is_local(&self) -> bool {
        false
    }
}

/// A backend, after its name for messages.
type Opened = (String, Box<dyn Backend>);

/// Checks the settings, and makes no connection.
pub(super) fn open(endpoint: &Endpoint, host: &Host, interrupt: &Arc<Cancel>) -> Result<Opened> {
    if endpoint.address.starts_with('/') {
        return Ok(folder::open(endpoint.address.clone().into()));
    }
    let refuse = |fault: &str| {
        problem!("the cache address {} {fault}", address::scrub(&endpoint.address))
            .hint("name a folder, or write file:, http:, https:, s3:, grpc: or grpcs: and then //HOST/PATH")
    };
    let url: Url = endpoint.address.parse().map_err(|error| refuse(&format!("is not valid: {error}")))?;
    match url.scheme() {
        "file" => Ok(folder::open(url.to_file_path().map_err(|()| refuse("names another machine"))?)),
        "s3" => s3::open(&url, endpoint, host, interrupt),
        "http" | "https" => http::open(url, endpoint, host, interrupt),
        "grpc" | "grpcs" => {
            let client = crate::reapi::Client::new(endpoint, host, interrupt)?;
            Ok((client.name().to_owned(), Box::new(reapi::Reapi::new(client))))
        }
        _ => bail!(refuse("is of no known kind")),
    }
}
