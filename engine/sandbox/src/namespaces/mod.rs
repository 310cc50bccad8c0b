//! A rootless sandbox: new user, mount, process, host-name, IPC and network namespaces, in which
//! only what is listed here exists.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, PipeReader, Read, Write};
use std::net::TcpListener;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use engine_base::{Cancel, Cancelled, Cause};
use engine_store::Costless;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::Pid;

use self::init::Init;
use self::remedy::denied;

mod init;
mod raw;
pub mod remedy;
mod setup;

const TICK: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Sandbox {
    /// The folder that becomes `/`. It holds the mount points of [`crate::layout::skeleton`].
    pub root: PathBuf,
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
pub struct Started {
    init: Init,
    control: UnixStream,
    output: PipeReader,
    pub emulator: Option<Emulator>,
}

impl Sandbox {
    /// Fails if this machine would refuse an emulator. `root` holds [`crate::layout::skeleton`].
    pub fn try_emulation(root: PathBuf) -> Result<()> {
        let emulator = Some(Emulator { path: "/none".into(), machine: 0 });
        Self { root, emulator, ..Self::default() }.start().map(drop)
    }

    pub fn start(&self) -> Result<Started> {
        let plan = setup::plan(self)?;
        let (output, writer) = std::io::pipe().context("cannot create a pipe")?;
        let (control, theirs) = UnixStream::pair().context("cannot create a socket")?;
        let init = Init::spawn(plan, writer.as_fd(), theirs.as_fd())
            .map_err(|error| denied("create namespaces", error))?;
        drop((writer, theirs));
        let started = Started { init, control, output, emulator: self.emulator.clone() };
        let mut report = [0; 8];
        (&started.control).read_exact(&mut report).context("the sandbox ended while it was set up")?;
        match started.init.failure(report) {
            Some((call, error)) if call.is_for_emulator() => bail!(remedy::no_emulation(error)),
            Some((call, error)) => {
                let mut problem = denied(&call.describe(), error);
                problem.cause = call.maps_user().then_some(Cause::UserMap);
                bail!(problem)
            }
            None => Ok(started),
        }
    }
}

impl Started {
    /// Runs the script to its end, and passes on what it prints.
    pub fn run(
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
        // The first process shares this memory, and only reads it.
        let program = libc::sock_fprog { len: code.len() as u16, filter: code.as_ptr().cast_mut().cast() };
        let address = (&raw const program).expose_provenance() as u64;
        (&self.control).write_all([flags, address].map(u64::to_ne_bytes).as_flattened())?;
        let mut result = [0; 8];
        (&self.control).read_exact(&mut result)?;
        match i64::from_ne_bytes(result) as i32 {
            error @ ..0 => Err(io::Error::from_raw_os_error(-error)),
            _ => Ok(()),
        }
    }

    /// Before the script starts: gives a socket that listens on the sandbox's own loopback.
    pub fn listen(&self, port: u16) -> io::Result<TcpListener> {
        (&self.control).write_all([init::LISTEN, port.into()].map(u64::to_ne_bytes).as_flattened())?;
        let (mut result, mut socket) = (0, -1);
        // SAFETY: this is one of the two calls that it takes.
        let count =
            unsafe { init::exchange(libc::SYS_recvmsg, self.control.as_raw_fd(), &mut result, &mut socket) };
        match (count as i64).min(result) {
            error @ ..0 => Err(io::Error::from_raw_os_error(-error as i32)),
            _ if socket < 0 => Err(io::Error::other("the sandbox sent no socket")),
            // SAFETY: the kernel has just opened it, and nothing else owns it.
            _ => Ok(unsafe { TcpListener::from_raw_fd(socket) }),
        }
    }

    pub fn is_emulator(&self, path: &[u8]) -> bool {
        self.emulator.as_ref().is_some_and(|it| it.path.as_bytes() == path)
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
