//! Reading from the network as the user's other programs do: with their proxies, TLS roots and logins.

pub(crate) mod address;
mod client;
mod diagnosis;
mod line;
pub(crate) mod netrc;
pub(crate) mod pip;
pub(crate) mod retry;
mod transfer;
pub(crate) mod uv;
pub(crate) mod waiting;

pub(crate) use client::{Client, Settings, tls_roots};
pub(crate) use line::Reply;
pub(crate) use transfer::{offline, secret};

/// Where distributions keep the TLS roots.
pub(crate) const CERTIFICATES: [&str; 3] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"];

/// The marker (PEP 508) that holds wherever engine runs.
pub(crate) const LINUX: &str =
    "sys_platform == 'linux' and platform_system == 'Linux' and os_name == 'posix'";
