//! Runs the script of a sandbox that is set up.

use std::io::{self, PipeReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use engine_base::{Cancel, Cancelled};
use engine_store::Costless;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::Pid;

use super::chroot::{Chroot, Root};
use super::init::{self, Init};
use super::{Emulator, Exit, Mount, descriptors};
use crate::sought::Counters;

const TICK: Duration = Duration::from_millis(200);

/// A sandbox that is set up, and whose first process waits to start the script.
/// It ends when this is dropped, and when the starting thread does.
pub struct Started<'a> {
    pub(super) init: Init,
    pub(super) control: UnixStream,
    pub(super) output: PipeReader,
    pub emulator: Option<Emulator>,
    /// Each folder that is writable, and each that covers a part of one.
    pub mounts: Vec<Mount>,
    pub counters: Counters,
    /// It goes after the processes.
    pub(super) root: Option<Box<Root<'a>>>,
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
        let log = nix::sys::stat::fstat(&self.output).or_miss();
        log.is_some_and(|it| (it.st_dev, it.st_ino) == (file.dev(), file.ino()))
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
