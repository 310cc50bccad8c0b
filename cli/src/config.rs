//! The user's lasting settings: `engine/config.toml` in their configuration folder.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::path::PathBuf;

use anyhow::{Context, Result};
use engine_base::{Host, problem, text};
use engine_core::model::UrlPrefix;
use serde::Deserialize;

use crate::arguments::{self, SandboxKind};
use crate::sharing::Server;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    jobs: Option<NonZero<u16>>,
    store: Option<PathBuf>,
    max_size: Option<String>,
    sandbox: Option<SandboxKind>,
    pub cache: Vec<Server>,
    pub trust: Vec<String>,
    pub key: Option<PathBuf>,
    pub executor: Option<crate::executor::Table>,
    push: bool,
    mirrors: BTreeMap<String, String>,
    /// Where the file lies.
    #[serde(skip)]
    pub folder: PathBuf,
}

impl Config {
    pub fn load(host: &Host) -> Result<Self> {
        let path =
            user_folder(host, "XDG_CONFIG_HOME", ".config").map(|folder| folder.join("engine/config.toml"));
        let Some(path) = path.filter(|path| path.exists()) else { return Ok(Self::default()) };
        let text = text::read(&path)?;
        let mut config = toml::from_str::<Self>(&text).map_err(|error| {
            let offset = error.span().map(|span| span.start);
            // The library's own text quotes the line, which may hold a credential.
            let (line, fault) = (text::line_at(&text, offset.unwrap_or(0)), error.message().trim_end());
            let mut problem = problem!("{} is not valid at line {line}: {fault}", path.display());
            problem.hints.extend(offset.and_then(|offset| text::odd_space(&text, offset)));
            problem
        })?;
        if config.store.as_ref().is_some_and(|store| store.as_os_str().is_empty()) {
            let problem = problem!("`store` is empty in {}", path.display());
            return Err(problem.hint("name a folder, or remove the line").into());
        }
        config.folder = path.parent().unwrap_or(&path).to_owned();
        config.store = config.store.map(|store| host.path(&config.folder, store));
        Ok(config)
    }

    pub fn jobs(&self, host: &Host) -> Result<Option<NonZero<u16>>> {
        let Some(text) = host.variable("ENGINE_JOBS") else { return Ok(self.jobs) };
        let jobs = arguments::job_count(&text.to_string_lossy());
        Ok(Some(jobs.map_err(|remedy| problem!("ENGINE_JOBS is {text:?}").hint(remedy))?))
    }

    pub fn push(&self, host: &Host) -> Result<bool> {
        Ok(switch(host, "ENGINE_PUSH")?.unwrap_or(self.push))
    }

    /// The largest number stands for no limit.
    pub fn max_size(&self, host: &Host) -> Result<Option<u64>> {
        let (place, text) = match (host.variable("ENGINE_MAX_SIZE"), &self.max_size) {
            (Some(text), _) => ("ENGINE_MAX_SIZE", text.to_string_lossy()),
            (None, Some(text)) => ("`max_size` in the configuration file", text.into()),
            (None, None) => return Ok(None),
        };
        if text.trim().eq_ignore_ascii_case("none") {
            return Ok(Some(u64::MAX));
        }
        Ok(Some(arguments::size(&text).map_err(|remedy| problem!("{place} is {text:?}").hint(remedy))?))
    }

    pub fn sandbox(&self, host: &Host) -> Result<Option<SandboxKind>> {
        let Some(text) = host.variable("ENGINE_SANDBOX") else { return Ok(self.sandbox) };
        let kind = clap::ValueEnum::from_str(text.to_string_lossy().trim(), true);
        Ok(Some(kind.map_err(|_| problem!("ENGINE_SANDBOX is {text:?}").hint("write full or weak"))?))
    }

    pub fn mirrors(&self) -> Result<BTreeMap<UrlPrefix, String>> {
        let check = |(prefix, to): (&String, &String)| {
            if !to.starts_with("http://") && !to.starts_with("https://") {
                return Err(problem!("a mirror is not an http or https address")
                    .hint("write \"PREFIX\" = \"https://…\"")
                    .into());
            }
            anyhow::Ok((UrlPrefix::parse(prefix)?, to.clone()))
        };
        self.mirrors
            .iter()
            .map(check)
            .collect::<Result<_>>()
            .context("under [mirrors] in the configuration file")
    }

    pub fn store(&self, host: &Host) -> Result<PathBuf> {
        let named = host.variable("ENGINE_STORE").map(|path| host.path(host.folder(), path));
        let named = named.or_else(|| self.store.clone());
        let store = named.or_else(|| Some(user_folder(host, "XDG_CACHE_HOME", ".cache")?.join("engine")));
        Ok(store
            .ok_or_else(|| problem!("there is no folder for the store").hint("set ENGINE_STORE or HOME"))?)
    }
}

/// As the XDG Base Directory Specification has it, a relative path in the variable is ignored.
fn user_folder(host: &Host, variable: &str, in_home: &str) -> Option<PathBuf> {
    let named = host.variable(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    named.or_else(|| Some(std::env::home_dir()?.join(in_home)))
}

/// A variable that turns something on or off.
pub fn switch(host: &Host, name: &str) -> Result<Option<bool>> {
    match host.variable(name).map(|text| text.to_string_lossy().to_lowercase()).as_deref() {
        None => Ok(None),
        Some("1" | "on" | "true" | "yes") => Ok(Some(true)),
        Some("0" | "off" | "false" | "no") => Ok(Some(false)),
        Some(text) => Err(problem!("{name} is {text:?}").hint("write 1 or 0").into()),
    }
}
