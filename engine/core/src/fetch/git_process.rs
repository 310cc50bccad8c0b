//! Running `git` on a private repository, so that it can be stopped and never waits for a person.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use engine_base::problem;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::model::Job;
use crate::net::address;

/// Variables that point git at another repository. They are set when engine runs from a git hook.
const FOREIGN: [&str; 12] = [
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_CONFIG",
    "GIT_DEFAULT_HASH",
    "GIT_DIR",
    "GIT_GRAFT_FILE",
    "GIT_INDEX_FILE",
    "GIT_NAMESPACE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_QUARANTINE_PATH",
    "GIT_SHALLOW_FILE",
    "GIT_WORK_TREE",
];

/// The rest of the user's settings stay, since they say how to reach servers.
const SETTINGS: [&str; 5] = [
    "core.hooksPath=/dev/null",
    "gc.auto=0",
    "maintenance.auto=false",
    "http.lowSpeedLimit=1",
    "http.lowSpeedTime=60",
];

/// A bare repository in the job's scratch folder.
pub(super) struct Git<'a> {
    pub job: &'a Job<'a>,
    pub folder: PathBuf,
}

/// Ends, with its own children, when dropped.
pub(super) struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        if let Ok(None) = self.0.try_wait() {
            let _ = killpg(Pid::from_raw(self.0.id() as i32), Signal::SIGKILL);
            let _ = self.0.wait();
        }
    }
}

impl Git<'_> {
    pub(super) fn command(&self, arguments: &[&str]) -> Result<Command> {
        let mut command = self.job.host.command("git");
        for name in FOREIGN {
            command.env_remove(name);
        }
        command.current_dir(&self.folder).env("LC_ALL", "C").env("GIT_TERMINAL_PROMPT", "0");
        if self.job.offline {
            command.env("GIT_ALLOW_PROTOCOL", "file");
        }
        command.args(["--git-dir=.", "--no-replace-objects"]);
        command.args(SETTINGS.iter().flat_map(|setting| ["-c", setting])).args(arguments);
        command.stderr(File::create(self.folder.join("stderr"))?);
        // With no terminal, ssh fails where it would have asked a question.
        engine_sandbox::process::detach(&mut command);
        Ok(command)
    }

    pub(super) fn start(command: &mut Command) -> Result<Running> {
        match command.spawn() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!(problem!("`fetch_git` needs `git`, which is not on PATH").hint("install git"))
            }
            started => Ok(Running(started.context("cannot run git")?)),
        }
    }

    /// What git printed, or else its complaint.
    pub(super) fn attempt(&self, arguments: &[&str]) -> Result<Result<Vec<u8>, String>> {
        let output = self.folder.join("stdout");
        let mut git = Self::start(self.command(arguments)?.stdout(File::create(&output)?))?;
        let mut pause = Duration::from_millis(1);
        let status = loop {
            if let Some(status) = git.0.try_wait()? {
                break status;
            }
            self.job.cancel.sleep(pause)?;
            pause = (pause + Duration::from_millis(1)).min(Duration::from_millis(50));
        };
        if status.success() {
            return Ok(Ok(fs::read(output)?));
        }
        let complaint = address::scrub(&String::from_utf8_lossy(&fs::read(self.folder.join("stderr"))?));
        let lines: Vec<_> =
            complaint.lines().map(str::trim).filter(|line| !line.is_empty()).take(8).collect();
        Ok(Err(if lines.is_empty() { format!("git ended with {status}") } else { lines.join(" ") }))
    }

    pub(super) fn run(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        self.attempt(arguments)?.map_err(|complaint| anyhow::anyhow!("git {}: {complaint}", arguments[0]))
    }
}
