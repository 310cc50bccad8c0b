//! Which system calls sleep in such a way that a signal breaks them off.

use std::ffi::{OsStr, c_long};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;

use libc::*;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, open, openat2};
use nix::poll::{PollFd, PollFlags, PollTimeout};
use nix::sys::stat::{Mode, fstat};

use super::Process;

/// The calls that only let time pass.
pub(super) const PAUSES: [c_long; 2] = [SYS_nanosleep, SYS_clock_nanosleep];

impl Process {
    pub fn is_pausing(&self) -> io::Result<bool> {
        let call = self.bytes("syscall")?;
        Ok(PAUSES.iter().any(|number| call.starts_with(format!("{number} ").as_bytes())))
    }

    /// Whether the call, which the thread has begun, could be waiting for another process.
    #[expect(non_upper_case_globals, reason = "the names of system calls are the C library's")]
    pub fn may_wait_in(&self, number: c_long, arguments: [u64; 6]) -> io::Result<bool> {
        let int = |at: usize| arguments[at] as i32;
        let is_full = |descriptor: i32| {
            let file = self.descriptor(descriptor)?;
            Ok(nix::poll::poll(&mut [PollFd::new(file.as_fd(), PollFlags::POLLOUT)], PollTimeout::ZERO)? == 0)
        };
        match number {
            SYS_openat | SYS_openat2 => self.names_a_pipe(int(0), arguments[1]),
            #[cfg(target_arch = "x86_64")]
            SYS_open | SYS_creat => self.names_a_pipe(AT_FDCWD, arguments[0]),
            SYS_write | SYS_writev => is_full(int(0)),
            SYS_flock => Ok(int(1) & (LOCK_NB | LOCK_UN) == 0),
            SYS_fcntl => Ok([F_SETLKW, F_OFD_SETLKW].contains(&int(1))),
            SYS_connect | SYS_accept | SYS_accept4 | SYS_sendfile | SYS_splice | SYS_pwritev2 => Ok(true),
            SYS_mq_timedsend | SYS_mq_timedreceive | SYS_msgsnd | SYS_msgrcv | SYS_semop | SYS_semtimedop => {
                Ok(true)
            }
            // The kernel may have gained a call that waits.
            _ => Ok(number > SYS_mseal),
        }
    }

    fn names_a_pipe(&self, folder: i32, address: u64) -> io::Result<bool> {
        let Some(mut path) = self.read_path(address)? else { return Ok(false) };
        if !path.starts_with(b"/") {
            let base = if folder == AT_FDCWD { "cwd".to_owned() } else { format!("fd/{folder}") };
            path = [self.link(&base)?, path].join(&b'/');
        }
        let flags = OFlag::O_PATH | OFlag::O_CLOEXEC;
        let root = open(format!("/proc/{}/root", self.0).as_str(), flags, Mode::empty())?;
        let how = OpenHow::new().flags(flags).resolve(ResolveFlag::RESOLVE_IN_ROOT);
        // What cannot be opened even so, the thread is not waiting to open.
        let Ok(found) = openat2(&root, OsStr::from_bytes(&path), how) else { return Ok(false) };
        Ok(fstat(&found)?.st_mode & S_IFMT == S_IFIFO)
    }
}
