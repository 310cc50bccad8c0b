//! The settings for an executor, and this binary's part as an action on one.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use engine_base::{Host, Problem, problem};
use engine_core::net::Endpoint;
use engine_core::run::remote::Cluster;
use serde::Deserialize;

use crate::arguments::Common;
use crate::config::{self, Config};
use crate::{report, sharing};

const JOBS: usize = 64;
const TIMEOUT: u32 = 60;

/// `[executor]` in the configuration file.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Table {
    url: Option<String>,
    token_file: Option<PathBuf>,
    headers: BTreeMap<String, String>,
    client_certificate: Option<PathBuf>,
    client_key: Option<PathBuf>,
    roots: Option<PathBuf>,
    /// In seconds.
    timeout: Option<NonZero<u32>>,
    platform: BTreeMap<String, String>,
    jobs: Option<NonZero<u16>>,
    steps: bool,
}

pub fn read(host: &Host, config: &Config, flags: &Common) -> Result<Option<Cluster>> {
    let variable = |name| host.variable(name).map(|it| it.to_string_lossy().trim().to_owned());
    let table = config.executor.clone().unwrap_or_default();
    let address =
        flags.executor.clone().or_else(|| variable("ENGINE_EXECUTOR")).or_else(|| table.url.clone());
    if flags.remote_steps && address.is_none() && !flags.no_executor {
        bail!(
            problem!("`--remote-steps` is given, but no executor is")
                .hint("name one with `--executor`")
                .misuse()
        );
    }
    let Some(address) = address.filter(|_| !flags.no_executor) else { return Ok(None) };
    // The file's credentials are for the file's server.
    let is_same = |url: &String| url.trim().trim_end_matches('/') == address.trim().trim_end_matches('/');
    let mut table = if table.url.as_ref().is_none_or(is_same) { table } else { Table::default() };
    for header in &flags.executor_header {
        // clap would quote the value, which may be a credential.
        let (name, value) = header
            .split_once('=')
            .ok_or_else(|| problem!("`--executor-header` has no `=`").hint("write NAME=VALUE"))?;
        table.headers.insert(name.to_owned(), value.to_owned());
    }
    table.platform.extend(flags.platform.clone());
    let path = |path: Option<PathBuf>| path.map(|path| host.path(&config.folder, path));
    let token = match (variable("ENGINE_EXECUTOR_TOKEN"), path(table.token_file)) {
        (None, Some(file)) => Some(sharing::read_token(file)?),
        (token, _) => token,
    };
    let endpoint = Endpoint {
        address,
        token,
        headers: table.headers.into_iter().collect(),
        client_certificate: path(table.client_certificate),
        client_key: path(table.client_key),
        roots: path(table.roots),
        timeout: Duration::from_secs(table.timeout.map_or(TIMEOUT, NonZero::get).into()),
        read_only: false,
    };
    let jobs = flags.executor_jobs.or(table.jobs).map_or(JOBS, |jobs| jobs.get().into());
    let takes_steps =
        flags.remote_steps || config::switch(host, "ENGINE_REMOTE_STEPS")?.unwrap_or(table.steps);
    Ok(Some(Cluster { endpoint, platform: table.platform, jobs, takes_steps }))
}

/// A stage that fails is a success here: the report tells of it.
pub fn work() -> ExitCode {
    match engine_core::run::remote::work(|line| drop(report::line_to_stdout(line))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            report::to_stderr(&report::problem(&Problem::of(&error)));
            ExitCode::FAILURE
        }
    }
}
