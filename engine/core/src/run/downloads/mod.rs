//! Answers a script's downloads, though its sandbox has no network.
//!
//! The `proxy` speaks HTTP on the sandbox's own loopback, and TLS as an `authority` that only the sandbox trusts.
//! The `desk` decides each answer, and gets new ones from the `origin`. For git, `refs` says which to pin, and
//! `upload_pack` speaks the protocol.

mod authority;
mod desk;
mod origin;
mod proxy;
mod refs;
mod upload_pack;

use std::collections::BTreeMap;

pub(super) use self::authority::certificate;
pub(super) use self::desk::Desk;
pub(crate) use self::desk::{Pinning, Unpinned};
pub(super) use self::proxy::Door;
use crate::model::Request;

/// The variables in which programs look for their TLS roots.
const ROOTS: [&str; 6] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "NODE_EXTRA_CA_CERTS",
];

/// Those that lead a script to the proxy, unless the definition sets them. `roots` is the authority's certificate.
pub(super) fn variables(request: &Request, proxy: &str, roots: &str) -> BTreeMap<String, String> {
    let proxies = ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"].map(|name| (name, proxy));
    let all = proxies.into_iter().chain(ROOTS.map(|name| (name, roots)));
    let unset = all.filter(|(name, _)| request.downloads.is_some() && !request.variables.contains_key(*name));
    unset.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

/// The same in the full sandbox, where they never change.
pub(super) fn usual_variables(request: &Request) -> BTreeMap<String, String> {
    let proxy = format!("http://127.0.0.1:{}", engine_sandbox::layout::PROXY_PORT);
    variables(request, &proxy, crate::net::CERTIFICATES[0])
}
