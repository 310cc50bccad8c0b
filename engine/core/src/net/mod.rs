//! Reading from the network as the user's other programs do: with their proxies, TLS roots and logins.

use std::path::PathBuf;
use std::time::Duration;

pub mod address;
mod client;
mod diagnosis;
mod line;
pub mod netrc;
pub mod retry;
mod transfer;
pub(crate) mod waiting;

pub use client::{Client, Settings, tls_roots};
pub use line::Reply;
pub(crate) use transfer::{offline, secret};

/// Where distributions keep the TLS roots.
pub const CERTIFICATES: [&str; 3] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"];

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
