//! Where the user's conda or mamba would find conda-forge, and how it would connect.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use engine_base::{Host, Problem, problem, text};
use rattler_conda_types::ChannelConfig;
use serde_norway::{Mapping, Value};
use url::Url;

use crate::net::Settings;

pub(super) const CHANNEL: &str = "conda-forge";

pub(super) struct Condarc<'a> {
    host: &'a Host,
    /// The one that counts most comes first.
    files: Vec<Mapping>,
}

impl<'a> Condarc<'a> {
    pub fn load(host: &'a Host) -> Result<Self> {
        let mut files = Vec::new();
        for path in places(host).iter().rev().filter(|path| path.is_file()) {
            let text = text::read(path).map_err(|error| Problem::of(&error).misuse())?;
            // The parser's own message may quote a password.
            let damaged = |line: usize| {
                problem!("{}:{line} is not a valid conda setting", path.display())
                    .hint("the file is YAML, with lines such as `channel_alias: ADDRESS`")
                    .misuse()
            };
            match serde_norway::from_str(&text) {
                Ok(Value::Mapping(values)) => files.push(values),
                Ok(Value::Null) => {}
                Ok(_) => bail!(damaged(1)),
                Err(error) => bail!(damaged(error.location().map_or(1, |at| at.line()))),
            }
        }
        Ok(Self { host, files })
    }

    /// The channel's addresses, in the order in which to try them. Each ends with a slash.
    pub fn mirrors(&self) -> Result<Vec<Url>> {
        for setting in ["mirrored_channels", "custom_multichannels"] {
            let mirrors = self.within(setting, CHANNEL);
            if !mirrors.is_empty() {
                return mirrors.iter().map(|mirror| self.address(setting, mirror, "")).collect();
            }
        }
        if let Some(server) = self.within("custom_channels", CHANNEL).first() {
            return Ok(vec![self.address("custom_channels", server, CHANNEL)?]);
        }
        let named = self.variable("channels").unwrap_or_default();
        let listed = self.files.iter().filter_map(|file| file.get("channels")).flat_map(|it| self.texts(it));
        let mut channels = named.split(',').map(|channel| channel.trim().to_owned()).chain(listed);
        let is_mirror = |channel: &String| channel.trim_end_matches('/').ends_with(&format!("/{CHANNEL}"));
        if let Some(mirror) = channels.find(|channel| channel.contains("://") && is_mirror(channel)) {
            return Ok(vec![self.address("channels", &mirror, "")?]);
        }
        let usual = || ChannelConfig::default_with_root_dir(PathBuf::new()).channel_alias.into();
        Ok(vec![self.address("channel_alias", &self.get("channel_alias").unwrap_or_else(usual), CHANNEL)?])
    }

    pub fn connection(&self, mirror: &Url) -> Settings {
        let server = mirror.host_str().unwrap_or_default();
        let proxies =
            [format!("{}://{server}", mirror.scheme()), mirror.scheme().to_owned(), "all".to_owned()];
        let bundle = ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"].iter().find_map(|it| self.host.variable(it));
        let seconds = self.get("remote_read_timeout_secs").and_then(|seconds| seconds.parse::<f64>().ok());
        let certificate = self.get("client_ssl_cert").or_else(|| self.get("client_cert"));
        let mut settings = Settings {
            proxy: proxies.iter().find_map(|key| self.within("proxy_servers", key).pop()),
            roots: bundle.map(PathBuf::from),
            identity: certificate.map(|path| self.path(&path)),
            identity_key: self.get("client_ssl_cert_key").map(|path| self.path(&path)),
            timeout: seconds.and_then(|it| Duration::try_from_secs_f64(it.clamp(0.1, 86_400.)).ok()),
            ..Settings::default()
        };
        if let Some(verify) = self.get("ssl_verify").or_else(|| self.get("verify_ssl")) {
            match &*verify.to_lowercase() {
                "false" | "no" | "off" | "0" | "<false>" => settings.trusted_hosts.push(server.to_owned()),
                "true" | "yes" | "on" | "1" | "truststore" | "<system>" => {}
                _ => settings.roots = Some(self.path(&verify)),
            }
        }
        settings
    }

    fn variable(&self, name: &str) -> Option<String> {
        let named = |family| self.host.variable(&format!("{family}_{}", name.to_uppercase()));
        Some(named("CONDA").or_else(|| named("MAMBA"))?.to_string_lossy().into_owned())
    }

    fn get(&self, name: &str) -> Option<String> {
        self.variable(name).or_else(|| self.files.iter().find_map(|file| self.texts(file.get(name)?).pop()))
    }

    /// One key of a setting that is a map. Maps of several files add up.
    fn within(&self, name: &str, key: &str) -> Vec<String> {
        let found = self.files.iter().find_map(|file| file.get(name)?.get(key));
        found.map(|value| self.texts(value)).unwrap_or_default()
    }

    fn texts(&self, value: &Value) -> Vec<String> {
        match value {
            Value::String(text) if !text.trim().is_empty() => vec![self.expand(text.trim())],
            Value::Bool(value) => vec![value.to_string()],
            Value::Number(value) => vec![value.to_string()],
            Value::Sequence(values) => values.iter().flat_map(|value| self.texts(value)).collect(),
            _ => Vec::new(),
        }
    }

    /// Fills in `$NAME` and `${NAME}`, which is how people keep tokens out of the file.
    fn expand(&self, text: &str) -> String {
        let pattern = regex_lite::Regex::new(r"\$(\w+|\{\w+\})").expect("the pattern is valid");
        let value = |found: &regex_lite::Captures| match self.host.variable(found[1].trim_matches(['{', '}']))
        {
            Some(value) => value.to_string_lossy().into_owned(),
            None => found[0].to_owned(),
        };
        pattern.replace_all(text, value).into_owned()
    }

    fn path(&self, text: &str) -> PathBuf {
        match (text.strip_prefix("~/"), self.host.variable("HOME")) {
            (Some(rest), Some(home)) => Path::new(home).join(rest),
            _ => self.host.folder().join(text),
        }
    }

    /// The error leaves the value out, since it may hold a password.
    fn address(&self, setting: &str, text: &str, folder: &str) -> Result<Url> {
        let url = match text.starts_with(['/', '~']) {
            true => Url::from_file_path(self.path(text)).ok(),
            false => Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https" | "file")),
        };
        let mut url = url.ok_or_else(|| {
            problem!("the conda setting `{setting}` is not an address")
                .hint("start it with https://, http:// or file:///, in .condarc or the CONDA_ variable")
                .misuse()
        })?;
        let path = format!("{}/{folder}", url.path().trim_end_matches('/'));
        url.set_path(&format!("{}/", path.trim_end_matches('/')));
        Ok(url)
    }
}

/// Later files override earlier ones.
fn places(host: &Host) -> Vec<PathBuf> {
    let under = |variable: &str, rest: &str| Some(host.folder().join(host.variable(variable)?).join(rest));
    let installation =
        under("CONDA_EXE", "").and_then(|program| Some(program.parent()?.parent()?.to_owned()));
    let in_folder = |folder: PathBuf| {
        let parts = std::fs::read_dir(folder.join("condarc.d")).into_iter().flatten().flatten();
        let mut parts: Vec<_> = parts.map(|entry| entry.path()).collect();
        parts.retain(|path| path.extension().is_some_and(|end| end == "yml" || end == "yaml"));
        parts.sort();
        [vec![folder.join(".condarc"), folder.join("condarc")], parts, vec![folder.join(".mambarc")]].concat()
    };
    let folders = [
        Some("/etc/conda".into()),
        Some("/var/lib/conda".into()),
        under("CONDA_ROOT", "").or(installation),
        under("MAMBA_ROOT_PREFIX", ""),
        under("XDG_CONFIG_HOME", "conda"),
        under("HOME", ".config/conda"),
        under("HOME", ".conda"),
    ];
    let mut files: Vec<_> = folders.into_iter().flatten().flat_map(in_folder).collect();
    files.extend([".condarc", ".mambarc"].into_iter().filter_map(|name| under("HOME", name)));
    files.extend(under("CONDA_PREFIX", "").into_iter().flat_map(in_folder));
    files.extend(["CONDARC", "MAMBARC"].iter().filter_map(|it| Some(host.folder().join(host.variable(it)?))));
    files
}
