//! Hears of the system calls that a filter holds, and lets them go on.

use std::ffi::c_long;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::Pid;

use super::registers::ARCH;
use super::{Gift, Process, VERSION, checked};

/// `SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP`: the listener runs on the processor of the call that waits for it.
const SYNC_WAKE_UP: usize = 1;

/// A system call that waits for [`Listener::proceed`].
#[derive(Clone, Copy)]
pub struct Notice {
    id: u64,
    pub thread: Process,
    /// `None` for a call of another architecture's, such as a 32-bit program makes.
    pub number: Option<c_long>,
    pub arguments: [u64; 6],
    /// Of the instruction after it.
    pub address: u64,
}

/// A method that gives `false` or `None` has found the call broken off by a signal, or its process killed.
pub struct Listener(File);

impl Listener {
    pub(super) fn new(file: File) -> Self {
        // SAFETY: the request takes its flags by value. Linux before 6.6 refuses it, which costs only time.
        unsafe { libc::ioctl(file.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
        Self(file)
    }

    /// Waits for a call. It is `None` when no process has the filter any more.
    pub fn next(&self) -> io::Result<Option<Notice>> {
        // Before Linux 6.11, `receive` would wait for ever after the last process has ended.
        let mut may_receive = VERSION[..] >= [6, 11][..];
        loop {
            if may_receive && let Some(notice) = self.receive()? {
                return Ok(Some(notice));
            }
            may_receive = self.wait(PollTimeout::NONE)?.contains(PollFlags::POLLIN);
            if !may_receive {
                return Ok(None);
            }
        }
    }

    /// Waits for up to so many milliseconds. Gives whether the processes have run on without a call.
    pub fn stays_idle(&self, millis: u8) -> io::Result<bool> {
        Ok(self.wait(millis.into())?.is_empty())
    }

    /// It has `POLLIN` if a call waits.
    fn wait(&self, limit: PollTimeout) -> io::Result<PollFlags> {
        loop {
            let mut wait = [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)];
            let outcome = poll(&mut wait, limit);
            // The kernel gives `POLLERR` when a signal comes while it waits for the filter's lock.
            if outcome != Err(nix::Error::EINTR) && wait[0].revents() != Some(PollFlags::POLLERR) {
                outcome?;
                return Ok(wait[0].revents().unwrap_or(PollFlags::POLLHUP));
            }
        }
    }

    fn receive(&self) -> io::Result<Option<Notice>> {
        // SAFETY: the structure is integers alone, and the request wants it zeroed.
        let mut notice: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        Ok(self.control(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notice)?.then(|| Notice {
            id: notice.id,
            thread: Process(Pid::from_raw(notice.pid as i32)),
            number: (notice.data.arch == ARCH).then_some(notice.data.nr.into()),
            arguments: notice.data.args,
            address: notice.data.instruction_pointer,
        }))
    }

    /// For a call that is sure to come at once, unless its process is killed.
    pub(super) fn first(&self, caller: Process) -> io::Result<Notice> {
        loop {
            // A killed process keeps its filter until its tracer, which is this thread, has waited for it.
            if self.wait(50_u8.into())?.contains(PollFlags::POLLIN)
                && let Some(notice) = self.receive()?
            {
                return Ok(notice);
            } else if !caller.is_alive()? {
                return Err(io::Error::from_raw_os_error(libc::ESRCH));
            }
        }
    }

    /// Lets the call happen.
    pub fn proceed(&self, notice: &Notice) -> io::Result<bool> {
        let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
        let mut answer = libc::seccomp_notif_resp { id: notice.id, val: 0, error: 0, flags };
        self.control(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut answer)
    }

    /// Whether the call still waits. If not, its thread's id and memory may have other uses by now.
    pub fn is_waiting(&self, notice: &Notice) -> io::Result<bool> {
        self.control(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut { notice.id })
    }

    /// Ends the call with this result, or negative error.
    pub fn answer(&self, notice: &Notice, result: i64) -> io::Result<bool> {
        let (val, error) = (result.max(0), result.min(0) as i32);
        let mut answer = libc::seccomp_notif_resp { id: notice.id, val, error, flags: 0 };
        self.control(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut answer)
    }

    /// Puts a descriptor into the calling process. Gives its number there.
    pub fn give(&self, notice: &Notice, gift: &Gift) -> io::Result<Option<i64>> {
        let mut order = libc::seccomp_notif_addfd {
            id: notice.id,
            flags: gift.number.map_or(0, |_| libc::SECCOMP_ADDFD_FLAG_SETFD as u32),
            srcfd: gift.file.as_raw_fd() as u32,
            newfd: gift.number.unwrap_or(0) as u32,
            newfd_flags: if gift.closes_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        self.ask(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut order)
    }

    fn control<T>(&self, request: libc::Ioctl, argument: &mut T) -> io::Result<bool> {
        Ok(self.ask(request, argument)?.is_some())
    }

    fn ask<T>(&self, request: libc::Ioctl, argument: &mut T) -> io::Result<Option<i64>> {
        loop {
            // SAFETY: each caller above pairs its request with the structure that it is defined on.
            match checked(unsafe { libc::ioctl(self.0.as_raw_fd(), request, &raw mut *argument) }.into()) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
                outcome => return outcome.map(Some),
            }
        }
    }
}
