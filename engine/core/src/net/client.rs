//! Setting up the HTTP client: proxies, TLS roots and time limits.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use engine_base::{Cancel, Host, problem};
use reqwest::{Certificate, ClientBuilder, NoProxy, Proxy, redirect};
use rustls::pki_types::CertificateDer;
use url::Url;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// Routers forget a connection that idles for long, and tell neither end.
const LONGEST_IDLE: Duration = Duration::from_secs(30);

/// What a package manager's own settings add to the user's variables.
#[derive(Clone, Default)]
pub struct Settings {
    /// For every address, in place of the proxy variables.
    pub proxy: Option<String>,
    /// A file or folder of more TLS roots.
    pub roots: Option<PathBuf>,
    /// What the user calls `roots`, if it is not pip's `cert`.
    pub roots_setting: Option<&'static str>,
    /// A PEM file with the client's own key and certificate.
    pub identity: Option<PathBuf>,
    /// The key, if it lies in a file of its own.
    pub identity_key: Option<PathBuf>,
    /// Servers, as `host` or `host:port`, whose certificates the user has chosen not to check.
    pub trusted_hosts: Vec<String>,
    /// How long a server may stay silent.
    pub timeout: Option<Duration>,
}

/// Reads `http`, `https` and `file` addresses. It costs nothing until the first request.
pub struct Client<'a> {
    pub(super) host: Host,
    pub(super) cancel: Box<dyn Deref<Target = Cancel> + Send + Sync + 'a>,
    pub(super) offline: bool,
    /// See [`Client::for_cache`].
    pub(super) cache_limit: Option<usize>,
    pub(super) last_answer: Mutex<Option<Instant>>,
    settings: Settings,
    /// The one that checks certificates, and the one for trusted hosts.
    built: Mutex<[Option<reqwest::Client>; 2]>,
}

impl<'a> Client<'a> {
    pub fn new(
        host: &Host,
        cancel: impl Deref<Target = Cancel> + Send + Sync + 'a,
        offline: bool,
        settings: Settings,
    ) -> Self {
        let (host, cancel, (cache_limit, last_answer, built)) =
            (host.clone(), Box::new(cancel), Default::default());
        Self { host, cancel, offline, cache_limit, last_answer, settings, built }
    }

    /// For many small files, from a server that a build can do without and so waits less for.
    /// Each reply comes with its body, which is cut after it has passed `limit`.
    pub fn for_cache(self, limit: usize) -> Self {
        Self { cache_limit: Some(limit), ..self }
    }

    pub(super) fn http(&self, url: &Url) -> Result<reqwest::Client> {
        let name = url.host_str().unwrap_or_default();
        let with_port = format!("{name}:{}", url.port_or_known_default().unwrap_or_default());
        let trusted = self.settings.trusted_hosts.iter().any(|host| host == name || *host == with_port);
        // Held throughout, so that many threads read the TLS roots once.
        match &mut self.built.lock().unwrap()[usize::from(trusted)] {
            Some(client) => Ok(client.clone()),
            empty => Ok(empty.insert(self.build(trusted)?).clone()),
        }
    }

    pub(super) fn stall_timeout(&self) -> Duration {
        self.settings.timeout.unwrap_or(STALL_TIMEOUT)
    }

    fn build(&self, trusted: bool) -> Result<reqwest::Client> {
        // This fails only when it was done before.
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is far quicker to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut builder = ClientBuilder::new()
            .user_agent(concat!("engine/", env!("CARGO_PKG_VERSION")))
            // Each hop has its own login, so the callers follow redirects.
            .redirect(redirect::Policy::none())
            // Servers label a `.tar.gz` as gzip-encoded, and its hash is of the bytes as they are.
            .no_gzip()
            .no_brotli()
            .no_zstd()
            .no_deflate()
            .no_proxy()
            .pool_idle_timeout(LONGEST_IDLE)
            .tls_danger_accept_invalid_certs(trusted)
            .tls_certs_only(self.roots()?);
        builder = match self.cache_limit {
            // With a connection for each request, none waits behind another, and a distant server's windows add up.
            Some(_) => builder.http1_only(),
            None => builder.connect_timeout(CONNECT_TIMEOUT),
        };
        for proxy in self.proxies()? {
            builder = builder.proxy(proxy);
        }
        if let Some(path) = &self.settings.identity {
            let about = || format!("cannot read the client certificate {}", path.display());
            let mut pem = std::fs::read(path).with_context(about)?;
            if let Some(key) = &self.settings.identity_key {
                let about = || format!("cannot read the client's key {}", key.display());
                pem.push(b'\n');
                pem.extend(std::fs::read(key).with_context(about)?);
            }
            builder = builder.identity(reqwest::Identity::from_pem(&pem).with_context(about)?);
        }
        builder.build().context("cannot set up the HTTP client")
    }

    fn proxies(&self) -> Result<Vec<Proxy>> {
        let variable = |name: &str| {
            [name.to_owned(), name.to_uppercase()].into_iter().find_map(|name| {
                let value = self.host.variable(&name)?.to_string_lossy().into_owned();
                Some((name, value))
            })
        };
        if let Some(address) = &self.settings.proxy {
            return Ok(vec![Proxy::all(proxy_address("the `proxy` setting", address)?)?]);
        }
        let exempt = variable("no_proxy").map(|(_, value)| value).unwrap_or_default();
        // The library's own `*` leaves out numeric addresses.
        if exempt.split(',').any(|host| host.trim() == "*") {
            return Ok(Vec::new());
        }
        let kinds: [(_, fn(Url) -> _); 3] =
            [("http_proxy", Proxy::http), ("https_proxy", Proxy::https), ("all_proxy", Proxy::all)];
        let mut proxies = Vec::new();
        for (name, new) in kinds {
            if let Some((name, address)) = variable(name) {
                proxies.push(new(proxy_address(&name, &address)?)?.no_proxy(NoProxy::from_string(&exempt)));
            }
        }
        Ok(proxies)
    }

    fn roots(&self) -> Result<Vec<Certificate>> {
        let setting = self.settings.roots_setting.unwrap_or("the `cert` setting");
        let found = tls_roots(&self.host, self.settings.roots.as_deref(), setting)?;
        Ok(found.iter().map(|root| Certificate::from_der(root)).collect::<Result<_, _>>()?)
    }
}

/// The system's or those that the user's variables name, and those in `more`, which `setting` named.
pub fn tls_roots(host: &Host, more: Option<&Path>, setting: &str) -> Result<Vec<CertificateDer<'static>>> {
    let mut found = Vec::new();
    let (file, folders) = (host.variable("SSL_CERT_FILE"), host.variable("SSL_CERT_DIR"));
    if let Some(file) = file {
        found.extend(certificates("SSL_CERT_FILE", &host.folder().join(file))?);
    }
    for folder in folders.iter().flat_map(std::env::split_paths) {
        let folder = host.folder().join(folder);
        found.extend(rustls_native_certs::load_certs_from_paths(None, Some(&folder)).certs);
    }
    if file.is_none() && folders.is_none() {
        found.extend(rustls_native_certs::load_native_certs().certs);
    }
    if let Some(path) = more {
        found.extend(certificates(setting, path)?);
    }
    // One odd certificate in a system's bundle must not spoil the rest.
    found.retain(|root| rustls::RootCertStore::empty().add(root.clone()).is_ok());
    Ok(found)
}

fn certificates(setting: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let (file, folder) = if path.is_dir() { (None, Some(path)) } else { (Some(path), None) };
    let found = rustls_native_certs::load_certs_from_paths(file, folder).certs;
    if found.is_empty() {
        let fault = if path.exists() { "holds no certificate" } else { "does not exist" };
        let problem = problem!("{setting} names {}, which {fault}", path.display());
        return Err(problem.hint("name a file of certificates in PEM form, or unset it").misuse().into());
    }
    Ok(found)
}

/// The error leaves the value out, since it may hold a password.
fn proxy_address(setting: &str, address: &str) -> Result<Url> {
    let address = address.trim();
    let url = if address.contains("://") { address.parse() } else { format!("http://{address}").parse() };
    let known = ["http", "https", "socks4", "socks4a", "socks5", "socks5h"];
    url.ok().filter(|url: &Url| url.has_host() && known.contains(&url.scheme())).ok_or_else(|| {
        problem!("{setting} is not the address of a proxy")
            .hint("write it as http://HOST:PORT, https://HOST:PORT or socks5h://HOST:PORT")
            .misuse()
            .into()
    })
}
