//! Runs a tool of the host to learn which files it needs.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Output};

use anyhow::{Context, Result};
use engine_base::problem;
use libc::{EACCES, ENOENT, ENOEXEC, SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM};

/// What a tool prints to each stream, whatever its status. One that no attempt could start prints nothing.
pub(super) fn overhear(command: &mut Command) -> Result<[String; 2]> {
    let program = Path::new(command.get_program()).display().to_string();
    let Output { status, stdout, stderr } = match command.output() {
        Err(error) if matches!(error.raw_os_error(), Some(ENOENT | EACCES | ENOEXEC)) => {
            return Ok(Default::default());
        }
        output => output.with_context(|| format!("cannot run `{program}`"))?,
    };
    if let Some(SIGKILL | SIGTERM | SIGINT | SIGHUP | SIGQUIT) = status.signal() {
        let problem = problem!("`{program}` was killed while it was asked about its files ({status})");
        return Err(problem.hint("run engine again").into());
    }
    Ok([stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
}

/// Runs a tool to learn something of it, and gives what it printed.
pub(super) fn ask(command: &mut Command) -> Result<String> {
    let program = Path::new(command.get_program()).display().to_string();
    let output = command.output().with_context(|| format!("cannot run `{program}`"))?;
    if !output.status.success() {
        let mut problem = problem!("`{program}` failed when asked about its files ({})", output.status)
            .hint("check that it runs in your own shell, from this folder");
        let said = String::from_utf8_lossy(&output.stderr);
        problem.excerpt = said.lines().rev().take(10).map(str::to_owned).collect();
        problem.excerpt.reverse();
        return Err(problem.into());
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
