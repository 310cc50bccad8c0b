//! The settings for shared caches, from flags, variables and the configuration file.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use engine_base::{Host, problem, text};
use engine_core::cache::{PublicKey, Push, SecretKey, Sharing};
use engine_core::net::Endpoint;
use serde::Deserialize;

use crate::arguments::{Arguments, Command};
use crate::config::Config;

/// These are taken out of what definitions and tools can read.
pub const SECRETS: [&str; 3] = ["ENGINE_EXECUTOR_TOKEN", "ENGINE_SECRET_KEY", "ENGINE_CACHE_TOKEN"];

const TIMEOUT: Duration = Duration::from_secs(15);

/// A server in the configuration file.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Server {
    url: String,
    token_file: Option<PathBuf>,
    #[serde(default)]
    headers: std::collections::BTreeMap<String, String>,
    client_certificate: Option<PathBuf>,
    client_key: Option<PathBuf>,
    roots: Option<PathBuf>,
    /// In seconds.
    timeout: Option<std::num::NonZero<u32>>,
    #[serde(default)]
    read_only: bool,
}

impl Server {
    /// Relative paths start at `base`.
    fn endpoint(&self, host: &Host, base: &Path) -> Result<Endpoint> {
        let path = |path: &Option<PathBuf>| path.as_ref().map(|path| host.path(base, path));
        Ok(Endpoint {
            address: address(host, base, &self.url)?,
            token: path(&self.token_file).map(read_token).transpose()?,
            headers: self.headers.clone().into_iter().collect(),
            client_certificate: path(&self.client_certificate),
            client_key: path(&self.client_key),
            roots: path(&self.roots),
            timeout: self.timeout.map_or(TIMEOUT, |seconds| Duration::from_secs(seconds.get().into())),
            read_only: self.read_only,
        })
    }
}

pub fn read_token(file: PathBuf) -> Result<String> {
    Ok(text::read(&file)?.trim().to_owned())
}

/// A URL stays as it is, and a folder becomes absolute.
fn address(host: &Host, base: &Path, text: &str) -> Result<String> {
    let scheme = text.trim().split_once(':').filter(|(scheme, _)| !scheme.contains('/'));
    match scheme {
        _ if text.trim().is_empty() => {
            bail!(problem!("a cache's address is empty").hint("give a folder or a URL"))
        }
        Some((scheme, rest)) if rest.starts_with('/') || scheme == "s3" => Ok(text.trim().to_owned()),
        Some(("file", rest)) => Ok(host.path(base, rest).to_string_lossy().into_owned()),
        Some((_, port)) if port.starts_with(|it: char| it.is_ascii_digit()) => bail!(
            problem!("a cache's address has a port but no kind")
                .hint("start it with http://, https://, grpc:// or grpcs://; for a folder, with ./")
        ),
        _ => Ok(host.path(base, text).to_string_lossy().into_owned()),
    }
}

/// The items of a variable, with commas or line ends between them.
fn items(host: &Host, variable: &str) -> Option<Vec<String>> {
    let text = host.variable(variable)?.to_string_lossy();
    Some(text.split([',', '\n']).map(str::trim).filter(|it| !it.is_empty()).map(str::to_owned).collect())
}

pub fn read(host: &Host, config: &Config, arguments: &Arguments) -> Result<Sharing> {
    let flags = &arguments.common;
    let push = match &arguments.command {
        Command::Push(_) => Push::Must,
        Command::Realize(realize) if realize.dry_run => Push::Never,
        Command::Realize(realize) if realize.push => Push::Try,
        Command::Realize(_) | Command::Backend(_) if !flags.no_cache && config.push(host)? => Push::Try,
        _ => Push::Never,
    };
    let caches = if flags.no_cache { Vec::new() } else { caches(host, config, &flags.cache)? };
    if caches.is_empty() {
        let signs = push != Push::Never
            || matches!(&arguments.command, Command::Realize(it) if it.provenance.is_some());
        let key = if signs { secret_key(host, config, flags.key.as_deref())? } else { None };
        return Ok(Sharing { key, push, ..Sharing::default() });
    }
    // Unlike other settings these add up, since each key stands for a writer.
    let places = [
        ("`--trust`", flags.trust.clone()),
        ("a key in ENGINE_TRUST", items(host, "ENGINE_TRUST").unwrap_or_default()),
        ("a key in the configuration file's `trust`", config.trust.clone()),
    ];
    let trusted = places.iter().flat_map(|(place, keys)| keys.iter().map(|key| PublicKey::parse(key, place)));
    let trusted = trusted.collect::<Result<_>>()?;
    Ok(Sharing { caches, trusted, key: secret_key(host, config, flags.key.as_deref())?, push })
}

fn caches(host: &Host, config: &Config, flags: &[String]) -> Result<Vec<Endpoint>> {
    let endpoints = config.cache.iter().map(|server| server.endpoint(host, &config.folder));
    let mut caches = endpoints.collect::<Result<Vec<_>>>()?;
    let named = if flags.is_empty() { items(host, "ENGINE_CACHE") } else { Some(flags.to_vec()) };
    if let Some(named) = named {
        // An address that the file has too keeps its settings there.
        let endpoint = |url: String| {
            let plain = Server { url, ..Server::default() }.endpoint(host, host.folder())?;
            let is_same =
                |it: &&Endpoint| it.address.trim_end_matches('/') == plain.address.trim_end_matches('/');
            Ok(caches.iter().find(is_same).cloned().unwrap_or(plain))
        };
        caches = named.into_iter().map(endpoint).collect::<Result<_>>()?;
    }
    // One token is for one server.
    let is_server = |it: &&mut Endpoint| it.address.starts_with("http") || it.address.starts_with("grpc");
    if let Some((token, first)) = host.variable("ENGINE_CACHE_TOKEN").zip(caches.iter_mut().find(is_server)) {
        first.token = Some(token.to_string_lossy().trim().to_owned());
    }
    Ok(caches)
}

fn secret_key(host: &Host, config: &Config, flag: Option<&Path>) -> Result<Option<SecretKey>> {
    if flag.is_some_and(|path| path.to_string_lossy().starts_with("engine-secret-")) {
        bail!(problem!("`--key` takes a file, not the key itself").hint("put the key in ENGINE_SECRET_KEY"));
    }
    let key = match (flag, host.variable("ENGINE_SECRET_KEY"), &config.key) {
        (Some(path), ..) => SecretKey::read(&host.path(host.folder(), path)),
        (_, Some(text), _) => SecretKey::parse(&text.to_string_lossy(), "ENGINE_SECRET_KEY"),
        (.., Some(path)) => SecretKey::read(&host.path(&config.folder, path)),
        _ => return Ok(None),
    };
    key.map(Some)
}
