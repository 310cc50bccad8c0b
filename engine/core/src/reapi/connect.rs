//! From the user's settings to a server's address, TLS set-up and headers.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use engine_base::{Host, problem};
use tonic::metadata::{AsciiMetadataKey, AsciiMetadataValue, MetadataMap};
use tonic::transport::{self, ClientTlsConfig, Identity};
use url::Url;

use crate::net::{self, Endpoint, address};

const LONGEST_COMPLAINT: usize = 600;

pub(super) struct Server {
    pub name: String,
    pub instance: String,
    pub endpoint: transport::Endpoint,
    pub headers: MetadataMap,
    pub timeout: Duration,
    secrets: Vec<String>,
}

impl Server {
    pub fn new(settings: &Endpoint, host: &Host) -> Result<Self> {
        let url = settings.address.parse::<Url>().ok().filter(|url| url.has_host());
        let Some(url) = url.filter(|url| matches!(url.scheme(), "grpc" | "grpcs")) else {
            bail!(
                problem!(
                    "{} is not the address of a Remote Execution API server",
                    address::scrub(&settings.address)
                )
                .hint("write grpc://HOST:PORT/INSTANCE, or grpcs:// for TLS; the instance may be left out")
            );
        };
        let (name, machine) = (address::shown(&url), url.host_str().unwrap_or_default());
        let (scheme, port) = if url.scheme() == "grpcs" { ("https", 443) } else { ("http", 80) };
        let mut endpoint =
            transport::Endpoint::from_shared(format!("{scheme}://{machine}:{}", url.port().unwrap_or(port)))
                .and_then(|it| it.user_agent(concat!("engine/", env!("CARGO_PKG_VERSION"))))
                .with_context(|| format!("{name} is not a valid address"))?
                .connect_timeout(settings.timeout)
                .initial_stream_window_size(4 << 20)
                .initial_connection_window_size(16 << 20);
        if scheme == "https" {
            let tls = tls(settings, host)?.domain_name(machine.trim_matches(['[', ']']));
            endpoint = endpoint.tls_config(tls).with_context(|| format!("cannot set up TLS for {name}"))?;
        }

        let login = net::netrc::login(host, &url);
        let mut secrets: Vec<_> = login.iter().map(|(_, password)| password.clone()).collect();
        let own = settings.token.as_ref().map(|it| format!("Bearer {it}"));
        let own = own.or(login.as_ref().map(address::basic)).map(|it| ("authorization".to_owned(), it));
        let mut headers = MetadataMap::new();
        for (key, value) in own.iter().chain(&settings.headers) {
            let parsed = (key.parse::<AsciiMetadataKey>(), value.parse::<AsciiMetadataValue>());
            let (Ok(parsed_key), Ok(mut parsed_value)) = parsed else {
                bail!(
                    problem!("a header or the token for {name} cannot be sent")
                        .hint("a name has letters, digits and `-`, and a value is one line of ASCII")
                );
            };
            parsed_value.set_sensitive(true);
            headers.insert(parsed_key, parsed_value);
            secrets.extend(value.split_whitespace().last().map(str::to_owned));
        }
        secrets.retain(|it| it.len() > 3);
        let instance = address::decode(url.path().trim_matches('/'));
        Ok(Self { name, instance, endpoint, headers, timeout: settings.timeout, secrets })
    }

    /// A server may quote the credential that it refuses.
    pub fn scrub(&self, text: &str) -> String {
        let text = self.secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "…"));
        text.trim().chars().map(|it| if it.is_control() { ' ' } else { it }).take(LONGEST_COMPLAINT).collect()
    }
}

fn tls(settings: &Endpoint, host: &Host) -> Result<ClientTlsConfig> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(net::tls_roots(host, settings.roots.as_deref(), "`roots`")?);
    let tls = ClientTlsConfig::new().trust_anchors(roots.roots);
    let Some(certificate) = &settings.client_certificate else { return Ok(tls) };
    let read = |path: &Path| std::fs::read(path).with_context(|| format!("cannot read {}", path.display()));
    let key = settings.client_key.as_ref().unwrap_or(certificate);
    Ok(tls.identity(Identity::from_pem(read(certificate)?, read(key)?)))
}
