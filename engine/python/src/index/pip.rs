//! Where the user's pip looks for packages, and how it connects. The files and their order are those of
//! "Configuration" in pip's manual.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, bail};
use engine_base::{Host, problem, text};
use engine_core::net::{CERTIFICATES, Settings};
use url::Url;

use super::uv::Uv;

/// Values by section and name.
type Values = BTreeMap<(String, String), String>;

/// The settings that `pip install` would run with, behind the indexes of the user's uv.
pub(crate) struct Pip<'a> {
    pub(crate) uv: Uv,
    pub(crate) host: &'a Host,
    files: Values,
    /// The main index, where the user has set none. The host's pip is asked if this is `None`.
    default: Option<Url>,
}

impl<'a> Pip<'a> {
    pub(crate) fn load(host: &'a Host) -> Result<Self> {
        let mut files = Values::new();
        for path in config_files(host).iter().filter(|path| path.is_file()) {
            files.extend(parse(&text::read(path)?, path)?);
        }
        let mut pip = Self { uv: Uv::load(host)?, host, files, default: None };
        if pip.is_without_index() {
            pip.uv.indexes.clear();
        }
        Ok(pip)
    }

    /// Where the user has set no index, takes the default from the help of a toolchain's pip, since the host may have none.
    pub(crate) fn defaulting_to(mut self, help: impl FnOnce() -> Result<String>) -> Result<Self> {
        let is_set = self.is_without_index() || self.main_index().is_some() || self.uv.has_default;
        self.default = if is_set { None } else { default_in_help(&help()?) };
        Ok(self)
    }

    /// Variables that make any pip look and connect as the user's does. The settings that choose
    /// packages or install them are left out: what is pinned must follow from the definition.
    pub(crate) fn variables(&self) -> Result<Vec<(String, OsString)>> {
        let joined = |urls: Vec<Url>| urls.iter().map(Url::as_str).collect::<Vec<_>>().join(" ").into();
        let mut all: Vec<(&str, OsString)> =
            vec![("config-file", "/dev/null".into()), ("find-links", joined(self.find_links()?))];
        let of_uv =
            self.uv.indexes.iter().filter(|it| !it.is_explicit && !it.is_flat).map(|it| it.url.clone());
        let mut others: Vec<_> = of_uv.chain(self.addresses("extra-index-url")?).collect();
        let main = self.main_index().map(|address| self.address("index-url", &address)).transpose()?;
        match main.or_else(|| self.uv.has_default.then(|| others.pop())?) {
            Some(main) => all.push(("index-url", main.as_str().into())),
            None => all.extend(self.uv.has_default.then(|| ("no-index", "1".into()))),
        }
        all.push(("extra-index-url", joined(others)));
        all.extend(self.uv.is_without_index.then(|| ("no-index", "1".into())));
        let plain =
            ["no-index", "proxy", "trusted-host", "timeout", "default-timeout", "retries", "no-cache-dir"];
        all.extend(plain.into_iter().filter_map(|name| Some((name, self.get(name)?.into()))));
        let connection = self.connection();
        let roots = self.host.variable("SSL_CERT_FILE").map(|path| self.host.folder().join(path));
        // A pip that is not the distribution's may know only the roots that it was released with.
        let roots = roots.or_else(|| CERTIFICATES.iter().map(PathBuf::from).find(|path| path.is_file()));
        let paths = [
            ("cert", connection.roots.map(|path| self.host.folder().join(path)).or(roots)),
            ("client-cert", connection.identity),
            ("cache-dir", self.get("cache-dir").map(|path| self.path(&path))),
        ];
        all.extend(paths.into_iter().filter_map(|(name, path)| Some((name, path?.into()))));
        all.retain(|(_, value)| !value.is_empty());
        Ok(all.into_iter().map(|(name, value)| (variable_for(name), value)).collect())
    }

    /// Folders and pages that list files of any project.
    pub(crate) fn find_links(&self) -> Result<Vec<Url>> {
        let flat = self.uv.indexes.iter().filter(|it| it.is_flat).map(|it| &it.url);
        Ok(flat.chain(&self.uv.find_links).cloned().chain(self.addresses("find-links")?).collect())
    }

    /// pip's own: the main index, then the extra ones.
    pub(crate) fn indexes(&self) -> Result<Vec<Url>> {
        if self.is_without_index() {
            return Ok(Vec::new());
        }
        let main = match self.main_index() {
            Some(address) => Some(self.address("index-url", &address)?),
            None if self.uv.has_default => None,
            None => self.default.clone().or_else(|| default_index(self.host)),
        };
        let indexes: Vec<_> = main.into_iter().chain(self.addresses("extra-index-url")?).collect();
        if indexes.is_empty() && self.find_links()?.is_empty() && self.uv.indexes.is_empty() {
            let problem =
                problem!("no Python package index is set, and there is no pip to ask for its default");
            bail!(problem.hint("install pip, or set PIP_INDEX_URL to the index's address").misuse());
        }
        Ok(indexes)
    }

    pub(crate) fn connection(&self) -> Settings {
        let bundle =
            ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"].iter().find_map(|name| self.host.variable(name));
        let seconds = self.get("default-timeout").or_else(|| self.get("timeout"));
        Settings {
            proxy: self.get("proxy"),
            roots: self.get("cert").map(|path| self.path(&path)).or(bundle.map(PathBuf::from)),
            identity: self.get("client-cert").map(|path| self.path(&path)),
            trusted_hosts: self.list("trusted-host").iter().map(|host| host.to_lowercase()).collect(),
            timeout: seconds
                .and_then(|seconds| Duration::try_from_secs_f64(seconds.parse().ok()?).ok())
                .map(|time| time.clamp(Duration::from_millis(100), Duration::from_secs(86_400))),
            ..Settings::default()
        }
    }

    fn is_without_index(&self) -> bool {
        let is_yes = |value: String| ["1", "y", "yes", "t", "true", "on"].contains(&&*value.to_lowercase());
        self.get("no-index").is_some_and(is_yes) || self.uv.is_without_index
    }

    fn main_index(&self) -> Option<String> {
        self.get("index-url").or_else(|| self.get("pypi-url"))
    }

    fn get(&self, name: &str) -> Option<String> {
        let variable = self.host.variable(&variable_for(name));
        let section = |section: &str| {
            self.files.get(&(section.to_owned(), name.to_owned())).filter(|value| !value.is_empty()).cloned()
        };
        let value = variable.map(|value| value.to_string_lossy().into_owned());
        Some(value.or_else(|| section("install")).or_else(|| section("global"))?.trim().to_owned())
    }

    fn list(&self, name: &str) -> Vec<String> {
        self.get(name).unwrap_or_default().split_whitespace().map(str::to_owned).collect()
    }

    fn addresses(&self, name: &str) -> Result<Vec<Url>> {
        self.list(name).iter().map(|address| self.address(name, address)).collect()
    }

    fn address(&self, name: &str, address: &str) -> Result<Url> {
        self::address(self.host, self.host.folder(), address).ok_or_else(|| {
            problem!("pip's setting `{name}` holds something that is not an http(s) address or a path")
                .hint("`pip config debug` shows where it is set")
                .misuse()
                .into()
        })
    }

    fn path(&self, path: &str) -> PathBuf {
        self.host.path(self.host.folder(), path)
    }
}

/// An index as a setting names it. A path starts at `base`.
pub(super) fn address(host: &Host, base: &Path, text: &str) -> Option<Url> {
    let url = match text.contains("://") || text.starts_with("file:") {
        true => text.parse().ok(),
        false => Url::from_file_path(host.path(base, text)).ok(),
    };
    url.filter(|url| matches!(url.scheme(), "http" | "https" | "file"))
}

fn variable_for(setting: &str) -> String {
    format!("PIP_{}", setting.to_uppercase().replace('-', "_"))
}

/// Later files win.
fn config_files(host: &Host) -> Vec<PathBuf> {
    let chosen = host.variable("PIP_CONFIG_FILE").map(|path| host.folder().join(path));
    if chosen.as_deref() == Some(Path::new("/dev/null")) {
        return Vec::new();
    }
    let shared = host.variable("XDG_CONFIG_DIRS").unwrap_or("/etc/xdg".as_ref());
    let mut files: Vec<_> = std::env::split_paths(shared).map(|folder| folder.join("pip/pip.conf")).collect();
    files.push("/etc/pip.conf".into());
    if !chosen.as_deref().is_some_and(Path::exists) {
        let home = host.variable("HOME").map(Path::new);
        let config = host.variable("XDG_CONFIG_HOME").map(PathBuf::from);
        files.extend(home.map(|home| home.join(".pip/pip.conf")));
        files.extend(config.or(home.map(|home| home.join(".config"))).map(|path| path.join("pip/pip.conf")));
    }
    let prefix = host.command("python3").args(["-I", "-c", "import sys; print(sys.prefix)"]).output();
    if let Some(prefix) = prefix.ok().filter(|output| output.status.success()) {
        files.push(Path::new(String::from_utf8_lossy(&prefix.stdout).trim_end()).join("pip.conf"));
    }
    files.extend(chosen);
    files
}

fn parse(text: &str, path: &Path) -> Result<Values> {
    let mut values = Values::new();
    for (section, settings) in text::ini(text, &['=', ':'], true) {
        for (name, value) in settings {
            let Some(value) = value.filter(|_| !section.is_empty()) else {
                let is_it = |line: &str| line == name || (section.is_empty() && line.starts_with(&name));
                let number = 1 + text.lines().map(str::trim).position(is_it).unwrap_or(0);
                let problem = problem!("{}:{number} is not a pip setting", path.display());
                bail!(problem.hint("write `name = value` lines under a `[global]` line").misuse());
            };
            let name = name.trim_start_matches("--").to_lowercase().replace('_', "-");
            values.insert((section.clone(), name), value);
        }
    }
    Ok(values)
}

/// pip's help is the one public place where it states its default.
fn default_index(host: &Host) -> Option<Url> {
    let pips: [&[&str]; 3] = [&["python3", "-m", "pip"], &["pip3"], &["pip"]];
    pips.iter().find_map(|pip| {
        let mut command = host.command(pip[0]);
        command.args(&pip[1..]);
        default_in_help(&String::from_utf8_lossy(&ask_for_help(&mut command).output().ok()?.stdout))
    })
}

pub(crate) fn ask_for_help(pip: &mut Command) -> &mut Command {
    // `python3 -m` would run a `pip.py` of the current folder.
    pip.args(["download", "--help"]).current_dir("/").env("COLUMNS", "1000").env("NO_COLOR", "1")
}

fn default_in_help(help: &str) -> Option<Url> {
    let (_, rest) = help.split_once("--index-url <url>")?;
    let (_, rest) = rest.split_once("(default")?;
    rest.split_once(')')?.0.trim_start_matches(':').trim().parse().ok()
}

#[cfg(any(test, fuzzing))]
pub fn fuzz() -> engine_base::fuzz::Target {
    let seeds = [
        "[global]\n; note\nindex_url = a\n  b\n[install]\n--find-links: c\n",
        "-i, --index-url <url> (default https://example.org/simple). ",
    ];
    engine_base::fuzz::Target::texts(&seeds, |text| {
        assert!(
            parse(text, "pip.conf".as_ref()).into_iter().flatten().all(|((_, name), _)| !name.contains('_'))
        );
        default_in_help(text);
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_beat_the_install_section_which_beats_the_global_one() {
        let text = "; note\n[install]\nindex_url: https://example.org/b\n[global]\n  Index-URL = https://example.org/a\n  \
                    extra-index-url =\n    https://example.org/c\n    # off\n    ~/d\n  proxy = one\n  timeout = 1.5\n";
        let variables = [("PIP_PROXY", "two"), ("HOME", "/home/me"), ("PIP_FIND_LINKS", "wheels")];
        let host = Host::new(variables.map(|(name, value)| (name.into(), value.into())), "/project".into());
        let pip = Pip {
            uv: Uv::default(),
            host: &host,
            files: parse(text, "pip.conf".as_ref()).unwrap(),
            default: None,
        };
        let indexes: Vec<String> = pip.indexes().unwrap().into_iter().map(String::from).collect();
        assert_eq!(indexes, ["https://example.org/b", "https://example.org/c", "file:///home/me/d"]);
        assert_eq!(pip.find_links().unwrap()[0].as_str(), "file:///project/wheels");
        assert_eq!(pip.connection().proxy.unwrap(), "two");
        assert_eq!(pip.connection().timeout, Some(Duration::from_millis(1500)));
    }

    #[test]
    fn a_bad_line_is_named() {
        let error = parse("[global]\nsecret\n", "pip.conf".as_ref()).unwrap_err();
        assert_eq!(error.to_string(), "pip.conf:2 is not a pip setting");
    }

    #[test]
    fn the_default_is_read_from_the_help() {
        let help = "--src <dir> (default x)\n -i, --index-url <url>  Base URL (default\n https://example.org/simple). This";
        assert_eq!(default_in_help(help).unwrap().as_str(), "https://example.org/simple");
    }
}
