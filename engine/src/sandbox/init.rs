//! The sandbox's first process: it carries out the set-up, starts the script and reaps orphans.
//!
//! It is a fork of a process with threads, and never calls `exec`. Another thread may have held any
//! lock at the fork, so the code after it makes system calls and nothing else: no allocation, no panic.

use std::ffi::{CString, c_char, c_int, c_void};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr::null;

use engine_store::FIXED_TIME;
use nix::errno::Errno;
use nix::unistd::Pid;

use super::layout::HOST_NAME;
use super::setup::{Plan, Step};

const CONTROL: c_int = 3;

struct Command {
    arguments: Vec<*const c_char>,
    variables: Vec<*const c_char>,
}

/// Gives the process's id and a descriptor for it. It reports on `control` when it is set up (see
/// [`failure`]), and starts the script when it reads a byte there.
pub(super) fn spawn(plan: &Plan, output: BorrowedFd, control: BorrowedFd) -> Result<(Pid, OwnedFd), Errno> {
    let pointers = |strings: &[CString]| strings.iter().map(|it| it.as_ptr()).chain([null()]).collect();
    let command = Command { arguments: pointers(&plan.arguments), variables: pointers(&plan.variables) };
    let flags = libc::CLONE_NEWUSER
        | libc::CLONE_NEWNS
        | libc::CLONE_NEWPID
        | libc::CLONE_NEWUTS
        | libc::CLONE_NEWIPC
        | libc::CLONE_NEWCGROUP
        | if plan.network { 0 } else { libc::CLONE_NEWNET }
        | libc::CLONE_PIDFD
        | libc::SIGCHLD;
    let mut handle: c_int = -1;
    // SAFETY: with no stack and no `CLONE_VM` this is a fork, and the third argument, which receives
    // the descriptor, is valid. The child runs only `run`, which is fit for a forked child.
    match Errno::result(unsafe {
        libc::syscall(libc::SYS_clone, flags as libc::c_long, 0_usize, &raw mut handle, 0_usize, 0_usize)
    })? {
        // SAFETY: this is the forked child, and both descriptors are open.
        0 => unsafe { libc::_exit(run(plan, &command, output.as_raw_fd(), control.as_raw_fd())) },
        // SAFETY: the kernel has just opened `handle`, and nothing else owns it.
        pid => Ok((Pid::from_raw(pid as i32), unsafe { OwnedFd::from_raw_fd(handle) })),
    }
}

/// The index of the step that failed and its error, from the process's report.
pub(super) fn failure(report: [u8; 8]) -> Option<(usize, Errno)> {
    let report = u64::from_ne_bytes(report);
    (report != 0).then(|| ((report >> 32) as usize, Errno::from_raw(report as i32)))
}

/// Unlike `kill`, this cannot hit another process that was given the same id.
pub(super) fn signal(process: BorrowedFd, signal: c_int) {
    // SAFETY: the call takes a descriptor, a number and no memory.
    unsafe { libc::syscall(libc::SYS_pidfd_send_signal, process.as_raw_fd(), signal, 0_usize, 0_usize) };
}

/// # Safety
/// Only for the forked child: it closes descriptors that other objects own.
unsafe fn run(plan: &Plan, command: &Command, output: c_int, control: c_int) -> c_int {
    // SAFETY: these are system calls on live locals and on strings that end in NUL. The child has its
    // own copy of all memory and descriptors, and never returns to the code that owns them.
    unsafe {
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
        // Rust keeps 0, 1 and 2 open, so none of these is overwritten before it is used.
        libc::dup2(output, 1);
        libc::dup2(output, 2);
        libc::dup2(libc::open(c"/dev/null".as_ptr(), libc::O_RDONLY), 0);
        libc::dup2(control, CONTROL);
        if libc::syscall(libc::SYS_close_range, CONTROL + 1, u32::MAX, 0) != 0 {
            (CONTROL + 1..libc::sysconf(libc::_SC_OPEN_MAX).min(1 << 20) as c_int)
                .for_each(|fd| _ = libc::close(fd));
        }
        let (default, unblocked) = ([0_u64; 4], 0_u64);
        for signal in 1..=64 {
            libc::syscall(libc::SYS_rt_sigaction, signal, &default, 0_usize, 8_usize);
        }
        libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, &unblocked, 0_usize, 8_usize);
        libc::setsid();
        libc::umask(0o022);
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_usize, 0_usize, 0_usize, 0_usize);
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });

        let failed = plan.steps.iter().position(|step| perform(step) < 0);
        let mut report = failed.map_or(0, |at| (at as u64) << 32 | Errno::last_raw() as u64);
        libc::write(CONTROL, (&raw const report).cast(), 8);
        // If engine died before the death signal was set, this reads nothing.
        if failed.is_some() || libc::read(CONTROL, (&raw mut report).cast(), 1) != 1 {
            return 126;
        }
        libc::close(CONTROL);

        let mut stack = [0_u128; 1024];
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        let script = libc::clone(
            start_script,
            stack.as_mut_ptr_range().end.cast(),
            flags,
            (&raw const *command).cast_mut().cast(),
        );
        loop {
            let mut status = 0;
            match libc::waitpid(-1, &mut status, libc::__WALL) {
                -1 if Errno::last() == Errno::EINTR => {}
                -1 => return 126,
                ended if ended != script => {}
                _ if libc::WIFEXITED(status) => return libc::WEXITSTATUS(status),
                _ => return 128 + libc::WTERMSIG(status),
            }
        }
    }
}

/// The user is not root here, so `exec` drops every capability.
extern "C" fn start_script(command: *mut c_void) -> c_int {
    // SAFETY: `run` passes a `Command`, and is suspended until this execs or ends. Its lists end in null.
    unsafe {
        let command = &*command.cast::<Command>();
        libc::execve(*command.arguments.as_ptr(), command.arguments.as_ptr(), command.variables.as_ptr());
        for text in ["cannot start /bin/bash in the sandbox: ", Errno::last().desc(), "\n"] {
            libc::write(2, text.as_ptr().cast(), text.len());
        }
    }
    127
}

/// Gives a negative number, with `errno` set, if the step fails.
fn perform(step: &Step) -> c_int {
    // SAFETY: these are system calls on live locals and on strings that end in NUL.
    unsafe {
        match step {
            Step::Write { path, bytes } => {
                let file = libc::open(path.as_ptr(), libc::O_WRONLY | libc::O_CREAT, 0o755);
                if file < 0 || libc::write(file, bytes.as_ptr().cast(), bytes.len()) != bytes.len() as isize {
                    return -1;
                }
                libc::close(file)
            }
            Step::Folder(path) => match libc::mkdir(path.as_ptr(), 0o755) {
                -1 if Errno::last() == Errno::EEXIST => 0,
                result => result,
            },
            Step::Mount { from, at, kind, flags, options } => {
                libc::mount(from.as_ptr(), at.as_ptr(), kind.as_ptr(), *flags, options.as_ptr().cast())
            }
            Step::Proc => {
                // Read-only: when root runs engine, the stage's user owns the kernel's settings.
                let flags = libc::MS_RDONLY | libc::MS_NOSUID | libc::MS_NODEV | libc::MS_NOEXEC;
                let proc = c"proc".as_ptr();
                match libc::mount(proc, proc, proc, flags, c"hidepid=ptraceable".as_ptr().cast()) {
                    0 => 0,
                    _ => libc::mount(proc, proc, proc, flags, null()),
                }
            }
            Step::Date(path) => {
                let time = libc::timespec { tv_sec: FIXED_TIME, tv_nsec: 0 };
                libc::utimensat(libc::AT_FDCWD, path.as_ptr(), [time, time].as_ptr(), 0)
            }
            Step::Enter(path) => libc::chdir(path.as_ptr()),
            // pivot_root(2) describes this way to do without a folder for the old root.
            Step::Pivot => match libc::syscall(libc::SYS_pivot_root, c".".as_ptr(), c".".as_ptr()) {
                0 => libc::umount2(c".".as_ptr(), libc::MNT_DETACH),
                _ => -1,
            },
            Step::HostName => {
                libc::setdomainname(c"(none)".as_ptr(), 6);
                libc::sethostname(HOST_NAME.as_ptr().cast(), HOST_NAME.len())
            }
            Step::Loopback => {
                let mut request: libc::ifreq = std::mem::zeroed();
                (request.ifr_name[0], request.ifr_name[1]) = (b'l' as c_char, b'o' as c_char);
                request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK | libc::IFF_RUNNING) as i16;
                let socket = libc::socket(libc::AF_INET, libc::SOCK_DGRAM, 0);
                if socket < 0 || libc::ioctl(socket, libc::SIOCSIFFLAGS as _, &request) < 0 {
                    return -1;
                }
                libc::close(socket)
            }
        }
    }
}
