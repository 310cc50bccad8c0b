//! `fetch`, `fetch_git` and `fetch_pypi`, against servers on loopback.

mod archives;
mod git;
mod http;
mod pypi;
pub mod servers;

use sha2::{Digest, Sha256};

use crate::support::{Done, Project, wait_for};

const CONTENT: &str = "the content";

/// `ann:sesame`, as a server receives it.
pub const LOGIN: &str = "Basic YW5uOnNlc2FtZQ==";

/// A project that the machine's own proxies, logins and pip settings do not reach.
pub fn project() -> Project {
    let is_setting = |name: &String| name.starts_with("PIP_") || name.to_lowercase().ends_with("_proxy");
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()).filter(is_setting);
    let project = names.fold(Project::new(), |project, name| project.with_variable(&name, ""));
    project.with_variable("PIP_CONFIG_FILE", "/dev/null").with_variable("NETRC", "netrc")
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Presses Ctrl-C once the server has the request. It never answers, so only the signal can end the run.
fn interrupt(project: &Project, server: &servers::Server) {
    let child = project.start(&["realize"]);
    wait_for(|| !server.paths().is_empty());
    project.sh(&format!("kill -INT {}", child.id()));
    let done = Done::of(child).expect(130);
    assert!(!done.stderr.contains("try 1"), "{}", done.stderr);
}
