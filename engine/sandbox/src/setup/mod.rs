//! Makes a sandbox, in which only what is listed here exists.
//!
//! It is made of new user, mount, process, host-name, IPC and network namespaces, which takes no root. Where those
//! are denied to a root, the other `way` is a `chroot`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use engine_base::Cause;

pub(crate) use self::chroot::Chroot;
pub(crate) use self::disguise::Disguise;
use self::init::Init;
use self::remedy::denied;
pub use self::started::Started;
use self::trees::Laid;
pub use self::trees::Trees;
pub use self::way::Way;
pub(crate) use self::way::uses_chroot;
use crate::sought::Counters;

mod chroot;
pub(crate) mod descriptors;
mod disguise;
mod init;
mod plan;
mod raw;
pub mod remedy;
mod started;
mod trees;
mod way;

pub struct Sandbox<'a> {
    /// It is taken when the sandbox starts.
    pub trees: Option<Trees<'a>>,
    pub emulator: Option<Emulator>,
    pub mounts: Vec<Mount>,
    /// Made after `mounts`, on paths that exist by then.
    pub covers: Vec<Mount>,
    /// Scripts to create under `/inputs`.
    pub files: Vec<(PathBuf, String)>,
    pub variables: BTreeMap<String, String>,
    pub network: bool,
    /// Whether the `/proc` of a container around engine will do, if the kernel refuses a new one.
    pub may_borrow_proc: bool,
    /// Whether a process may write to its own files there, as CUDA does to name its threads.
    pub may_write_proc: bool,
    pub arguments: Vec<OsString>,
    /// It takes the place of `variables` and `arguments`.
    pub start: Option<Start>,
    /// Without them, it has no input, and what it prints goes to the log.
    pub streams: Option<Streams>,
}

/// A program to start, exactly as another sandbox was asked to.
#[derive(Clone, bincode::Encode, bincode::Decode)]
pub struct Start {
    pub file: Vec<u8>,
    pub arguments: Vec<Vec<u8>>,
    pub variables: Vec<Vec<u8>>,
    pub folder: Vec<u8>,
}

/// A program in the sandbox, which the kernel starts in the place of each program for another processor.
#[derive(Clone)]
pub struct Emulator {
    pub path: String,
    /// That processor, as an ELF header names it.
    pub machine: u16,
}

/// Standard input, output and error, for a user in a sandbox.
pub struct Streams {
    pub files: [OwnedFd; 3],
    /// Whether they are a new terminal, which the sandbox is to control.
    pub is_own_terminal: bool,
}

#[derive(Clone)]
pub struct Mount {
    pub from: PathBuf,
    pub at: PathBuf,
    pub writable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    /// As a shell gives it: 128 plus the signal's number, for a script that was killed.
    Status(i32),
    TimedOut(Duration),
}

impl<'a> Sandbox<'a> {
    /// One that has nothing but its trees.
    pub fn new(trees: Trees<'a>) -> Self {
        let (mounts, covers, files, variables, arguments) = Default::default();
        Self {
            trees: Some(trees),
            emulator: None,
            mounts,
            covers,
            files,
            variables,
            network: false,
            may_borrow_proc: false,
            may_write_proc: false,
            arguments,
            start: None,
            streams: None,
        }
    }

    /// Fails if this machine would refuse an emulator.
    pub fn try_emulation(self) -> Result<()> {
        Self { emulator: Some(Emulator { path: "/none".into(), machine: 0 }), ..self }.start().map(drop)
    }

    pub fn start(mut self) -> Result<Started<'a>> {
        let (plan, mounts, root) = match self.trees.take().context("the sandbox has no trees")?.0 {
            Laid::Views { root, parts, mounts } => {
                let all = [parts, self.mounts.clone(), mounts].concat();
                (plan::for_namespaces(&self, &root, &all)?, all, None)
            }
            Laid::Chroot(_) if self.emulator.is_some() => bail!(remedy::no_emulation_in_chroot()),
            Laid::Chroot(mut root) => {
                root.furnish(&self)?;
                let covered = root.chroot.mounts.iter().filter(|(_, writable)| !writable);
                let covered =
                    covered.map(|(at, _)| Mount { from: PathBuf::new(), at: at.clone(), writable: false });
                let all = self.mounts.iter().cloned().chain(covered).collect();
                (plan::for_chroot(&self, &root.chroot.folder)?, all, Some(root))
            }
        };
        let (output, writer) = std::io::pipe().context("cannot create a pipe")?;
        let (control, theirs) = UnixStream::pair().context("cannot create a socket")?;
        let init = Init::spawn(plan, writer.as_fd(), theirs.as_fd()).map_err(|error| denied(None, error))?;
        drop((writer, theirs));
        let counters = if self.network || root.is_some() {
            Counters::default()
        } else {
            Counters::of_namespace(init.pid)
        };
        let started = Started { init, control, output, emulator: self.emulator, mounts, counters, root };
        let mut report = [0; 8];
        (&started.control).read_exact(&mut report).context("the sandbox ended while it was set up")?;
        match started.init.failure(report) {
            Some((call, error)) if call.is_for_emulator() => bail!(remedy::no_emulation(error)),
            Some((call, error)) => {
                let mut problem = denied(Some(call), error);
                problem.cause = call.maps_user().then_some(Cause::UserMap);
                bail!(problem)
            }
            None => Ok(started),
        }
    }
}
