//! Running `git` on a private repository, so that it can be stopped and never waits for a person.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use engine_base::{Cancel, Host, problem};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::remote::Remote;
use crate::net::address;
use crate::net::retry::Fault;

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

/// git has one exit status for every failure, so its words tell which may pass.
const PASSING: [&str; 13] = [
    "Connection refused",
    "Connection reset",
    "Failed to connect",
    "timed out",
    "Temporary failure",
    "too slow",
    "early EOF",
    "RPC failed",
    "Empty reply",
    "unexpected disconnect",
    "returned error: 408",
    "returned error: 429",
    "returned error: 50",
];

/// A bare repository in a scratch folder.
pub(super) struct Git<'a> {
    pub host: &'a Host,
    pub cancel: &'a Cancel,
    pub offline: bool,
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
    /// Makes the repository, with the remote `engine`. The folder becomes the user's alone, since the address in
    /// its configuration may hold a password.
    pub(super) fn initialise(&self, remote: &Remote, is_sha256: bool) -> Result<()> {
        fs::set_permissions(&self.folder, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
        let mut arguments =
            vec!["-c", "init.defaultObjectFormat=sha1", "init", "--quiet", "--bare", "--template="];
        arguments.extend(is_sha256.then_some("--object-format=sha256"));
        self.run(&arguments)?;
        // On a command line, every user of the machine could read the address.
        let url = remote.with_credentials().replace('\\', r"\\").replace('"', "\\\"");
        let mut config = File::options().append(true).open(self.folder.join("config"))?;
        Ok(writeln!(config, "[remote \"engine\"]\n\turl = \"{url}\"")?)
    }

    /// Fetches `wanted` from `engine`. Some servers give out only what a ref names, and the plainest give no shallow
    /// history, so failing that, it fetches all.
    pub(super) fn fetch(&self, remote: &Remote, wanted: &[&str]) -> Result<(), Fault> {
        let fetch = |what: &[&str]| {
            self.attempt(&[&["fetch", "--quiet", "--no-tags", "--no-recurse-submodules"], what].concat())
        };
        let result = match fetch(wanted)? {
            Err(complaint) if !may_pass(&complaint) => {
                fetch(&["--update-shallow", "engine", "+refs/*:refs/fetched/*"])?
            }
            result => result,
        };
        result.map(drop).map_err(|complaint| fault(remote, &complaint))
    }

    pub(super) fn command(&self, arguments: &[&str]) -> Result<Command> {
        let mut command = self.host.command("git");
        for name in FOREIGN {
            command.env_remove(name);
        }
        command.current_dir(&self.folder).env("LC_ALL", "C").env("GIT_TERMINAL_PROMPT", "0");
        if self.offline {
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
                bail!(problem!("fetching a repository needs `git`, which is not on PATH").hint("install git"))
            }
            started => Ok(Running(started.context("cannot run git")?)),
        }
    }

    /// What git printed, or else its complaint.
    pub(super) fn attempt(&self, arguments: &[&str]) -> Result<Result<Vec<u8>, String>> {
        let output = self.folder.join("stdout");
        Ok(match self.finish(self.command(arguments)?.stdout(File::create(&output)?))? {
            Some(complaint) => Err(complaint),
            None => Ok(fs::read(output)?),
        })
    }

    /// For a command that takes input, and may print more than memory holds.
    pub(super) fn run_with(&self, arguments: &[&str], input: &str, output: &Path) -> Result<()> {
        let path = self.folder.join("stdin");
        fs::write(&path, input)?;
        match self.finish(self.command(arguments)?.stdin(File::open(path)?).stdout(File::create(output)?))? {
            Some(complaint) => bail!("git {}: {complaint}", arguments[0]),
            None => Ok(()),
        }
    }

    /// Gives git's complaint, if it fails.
    fn finish(&self, command: &mut Command) -> Result<Option<String>> {
        let mut git = Self::start(command)?;
        let mut pause = Duration::from_millis(1);
        let status = loop {
            if let Some(status) = git.0.try_wait()? {
                break status;
            }
            self.cancel.sleep(pause)?;
            pause = (pause + Duration::from_millis(1)).min(Duration::from_millis(50));
        };
        if status.success() {
            return Ok(None);
        }
        let complaint = address::scrub(&String::from_utf8_lossy(&fs::read(self.folder.join("stderr"))?));
        let lines: Vec<_> =
            complaint.lines().map(str::trim).filter(|line| !line.is_empty()).take(8).collect();
        Ok(Some(if lines.is_empty() { format!("git ended with {status}") } else { lines.join(" ") }))
    }

    pub(super) fn run(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        self.attempt(arguments)?.map_err(|complaint| anyhow::anyhow!("git {}: {complaint}", arguments[0]))
    }
}

fn may_pass(complaint: &str) -> bool {
    PASSING.iter().any(|words| complaint.contains(words))
}

/// For what git says when it cannot read a remote.
pub(super) fn fault(remote: &Remote, complaint: &str) -> Fault {
    match problem!("{complaint}") {
        problem if may_pass(complaint) => Fault::Passing(problem, None),
        problem => {
            Fault::Lasting(problem.hint(format!("`git ls-remote {remote}` must work with no question asked")))
        }
    }
}
