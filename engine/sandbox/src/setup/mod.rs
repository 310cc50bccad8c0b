//! Makes a sandbox, in which only what is listed here exists.
//!
//! It is made of new user, mount, process, host-name, IPC and network namespaces, which takes no root. Where those
//! are denied to a root, the other `way` is a `chroot`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, PipeReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use engine_base::{Cancel, Cancelled, Cause};
use engine_store::Costless;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::Pid;

pub(crate) use self::chroot::Chroot;
use self::chroot::Root;
pub(crate) use self::disguise::Disguise;
use self::init::Init;
use self::remedy::denied;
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
mod trees;
mod way;

const TICK: Duration = Duration::from_millis(200);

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

/// A sandbox that is set up, and whose first process waits to start the script.
/// It ends when this is dropped, and when the starting thread does.
pub struct Started<'a> {
    init: Init,
    control: UnixStream,
    output: PipeReader,
    pub emulator: Option<Emulator>,
    /// Each folder that is writable, and each that covers a part of one.
    pub mounts: Vec<Mount>,
    pub counters: Counters,
    /// It goes after the processes.
    root: Option<Box<Root<'a>>>,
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

impl Started<'_> {
    /// Runs the script to its end with no supervisor, which a chroot cannot do without. It passes on what it prints.
    pub(crate) fn run(
        &self,
        timeout: Option<Duration>,
        cancel: &Cancel,
        print: &(dyn Fn(&[u8]) + Sync),
    ) -> Result<Exit> {
        let early = self.watch(timeout, cancel, print, &mut || {});
        let status = self.init.wait().context("cannot wait for the sandbox")?;
        Ok(early?.unwrap_or(Exit::Status(status)))
    }

    /// Starts the script, and returns when every process has ended. It says so if it ended them.
    /// Meanwhile it calls `tick` a few times a second.
    pub fn watch(
        &self,
        timeout: Option<Duration>,
        cancel: &Cancel,
        print: &(dyn Fn(&[u8]) + Sync),
        tick: &mut dyn FnMut(),
    ) -> Result<Option<Exit>> {
        let outcome = self.pump(timeout, cancel, print, tick);
        if !matches!(outcome, Ok(None)) {
            self.signal(libc::SIGKILL);
            // A step's thread may be waiting for room in the pipe.
            std::io::copy(&mut &self.output, &mut std::io::sink()).or_do_without();
        }
        outcome
    }

    /// Before the script starts: puts all processes under this seccomp program.
    pub fn restrict(&self, flags: u64, code: &[[u8; 8]]) -> io::Result<()> {
        assert!(code.len() <= init::LONGEST_FILTER);
        (&self.control)
            .write_all([&[flags, code.len() as u64].map(u64::to_ne_bytes), code].concat().as_flattened())?;
        let mut result = [0; 8];
        (&self.control).read_exact(&mut result)?;
        match i64::from_ne_bytes(result) as i32 {
            error @ ..0 => Err(io::Error::from_raw_os_error(-error)),
            _ => Ok(()),
        }
    }

    /// Before the script starts: gives a socket that listens on the sandbox's own loopback.
    pub fn listen(&self, port: u16) -> io::Result<TcpListener> {
        if let Some(chroot) = self.chroot() {
            return chroot.listen(port);
        }
        (&self.control).write_all([init::LISTEN, port.into()].map(u64::to_ne_bytes).as_flattened())?;
        descriptors::receive(&self.control).map(TcpListener::from)
    }

    /// Whether a connection to that socket is the sandbox's own.
    pub fn admits(&self, stream: &TcpStream) -> bool {
        self.chroot().is_none_or(|it| it.admits(stream))
    }

    pub(crate) fn chroot(&self) -> Option<&Chroot> {
        self.root.as_ref().map(|it| &it.chroot)
    }

    pub fn is_emulator(&self, path: &[u8]) -> bool {
        self.emulator.as_ref().is_some_and(|it| it.path.as_bytes() == path)
    }

    /// Whether this is the pipe to which the script prints.
    pub(crate) fn is_log(&self, file: &std::fs::Metadata) -> bool {
        nix::sys::stat::fstat(&self.output).is_ok_and(|it| (it.st_dev, it.st_ino) == (file.dev(), file.ino()))
    }

    /// The first process.
    pub fn pid(&self) -> Pid {
        self.init.pid
    }

    pub fn signal(&self, signal: i32) {
        self.init.signal(signal);
    }

    fn pump(
        &self,
        timeout: Option<Duration>,
        cancel: &Cancel,
        print: &(dyn Fn(&[u8]) + Sync),
        tick: &mut dyn FnMut(),
    ) -> Result<Option<Exit>> {
        (&self.control).write_all(&[0; 16]).context("the sandbox ended before its script started")?;
        let (started, mut ticked) = (Instant::now(), Instant::now());
        let mut buffer = vec![0; 64 << 10];
        loop {
            if ticked.elapsed() >= TICK {
                ticked = Instant::now();
                tick();
            }
            let left = match timeout.map(|limit| (limit, limit.saturating_sub(started.elapsed()))) {
                Some((limit, Duration::ZERO)) => return Ok(Some(Exit::TimedOut(limit))),
                Some((_, left)) => left.min(TICK),
                None => TICK,
            };
            let left = PollTimeout::from(left.as_millis() as u16 + 1);
            let mut waits = [self.output.as_fd(), cancel.fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            match poll(&mut waits, left) {
                Ok(_) | Err(Errno::EINTR) => {}
                Err(error) => return Err(error).context("cannot wait for the sandbox"),
            }
            if cancel.is_set() {
                bail!(Cancelled);
            }
            // The first process holds the pipe open too, so its end is the end of the sandbox.
            if waits[0].any() == Some(true) {
                match (&self.output).read(&mut buffer).context("cannot read the stage's output")? {
                    0 => return Ok(None),
                    count => print(&buffer[..count]),
                }
            }
        }
    }
}
