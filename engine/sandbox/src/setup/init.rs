//! The sandbox's first process: it carries out the set-up, starts the script and reaps orphans.
//!
//! It shares engine's memory, since a copy of the page tables would cost a sixth of a small stage, and
//! it never calls `exec`. So its code makes raw system calls and nothing else: no allocation, no
//! panic, and no use of what belongs to a thread. It keeps its capabilities, which the stage's
//! processes lack, and for that reason the kernel lets none of them look into it.
//!
//! For a chroot it has a copy of the memory, since a change of user closes a process's memory to tracers.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr::null;

use engine_store::{Costless, FIXED_TIME};
use libc::AT_FDCWD;
use nix::errno::Errno;
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;

use super::descriptors::exchange;
use super::plan::{Call, INTERPRETERS, Plan};
use super::raw::call;
use crate::layout::{HOST_NAME, ID};

const CONTROL: c_int = 3;
/// Where the process holds the output's pipe open, if the script has the user's own streams.
const SPARE: c_int = 4;
/// Where it holds its own folder of the machine's `/proc` during the set-up. The sandbox's is read-only.
const OWN_PROC: c_int = 5;
/// The first number of the order to listen on a port. No filter has these flags.
pub(super) const LISTEN: u64 = u64::MAX;
/// In instructions.
pub(super) const LONGEST_FILTER: usize = 1024;

/// The running process. When it ends, the kernel or the tracer kills all others in the sandbox. It ends when this
/// is dropped, and when the thread that started it does.
pub(super) struct Init {
    pub pid: Pid,
    handle: OwnedFd,
    launch: Box<Launch>,
    _stack: Box<[MaybeUninit<u128>]>,
}

/// All that the process reads.
struct Launch {
    plan: Plan,
    /// The addresses of the plan's strings, and a null.
    arguments: Vec<usize>,
    variables: Vec<usize>,
    output: c_int,
    control: c_int,
}

impl Init {
    /// The process reports on `control` when it is set up (see [`Init::failure`]), and then reads pairs
    /// of numbers there: the flags and length of a seccomp filter that follows, whose result it reports; [`LISTEN`] and a port, whose
    /// socket it sends; or zeros to start the script.
    pub fn spawn(plan: Plan, output: BorrowedFd, control: BorrowedFd) -> Result<Self, Errno> {
        let addresses =
            |strings: &[CString]| strings.iter().map(|it| it.as_ptr() as usize).chain([0]).collect();
        let namespaces = libc::CLONE_NEWUSER
            | libc::CLONE_NEWNS
            | libc::CLONE_NEWPID
            | libc::CLONE_NEWUTS
            | libc::CLONE_NEWIPC
            | libc::CLONE_NEWCGROUP
            | if plan.network { 0 } else { libc::CLONE_NEWNET }
            | libc::CLONE_VM;
        let flags = libc::CLONE_PIDFD | libc::SIGCHLD | if plan.is_chroot() { 0 } else { namespaces };
        let launch = Box::new(Launch {
            arguments: addresses(&plan.arguments),
            variables: addresses(&plan.variables),
            plan,
            output: output.as_raw_fd(),
            control: control.as_raw_fd(),
        });
        let mut stack = Box::<[u128]>::new_uninit_slice(4096);
        let mut handle: c_int = -1;
        // SAFETY: `main` is fit to share this memory. Its stack and argument stay in place, unchanged,
        // until `drop` has waited for its end. The last argument receives the descriptor.
        let pid = Errno::result(unsafe {
            let top = stack.as_mut_ptr_range().end.cast();
            libc::clone(main, top, flags, (&raw const *launch).cast_mut().cast(), &raw mut handle)
        })?;
        // SAFETY: the kernel has just opened `handle`, and nothing else owns it.
        let handle = unsafe { OwnedFd::from_raw_fd(handle) };
        Ok(Self { pid: Pid::from_raw(pid), handle, launch, _stack: stack })
    }

    /// The part of the set-up that failed and its error, from the process's report.
    pub fn failure(&self, report: [u8; 8]) -> Option<(&Call, Errno)> {
        let report = u64::from_ne_bytes(report);
        (report != 0)
            .then(|| (&self.launch.plan.calls[(report >> 32) as usize], Errno::from_raw(report as i32)))
    }

    /// Unlike `kill`, this cannot hit another process that was given the same id.
    pub fn signal(&self, signal: c_int) {
        // SAFETY: the call takes a descriptor, a number and no memory.
        unsafe { call!(SYS_pidfd_send_signal, self.handle.as_raw_fd(), signal) };
    }

    /// The exit status, as a shell would give it.
    pub fn wait(&self) -> Result<i32, Errno> {
        loop {
            match waitid(Id::PIDFd(self.handle.as_fd()), WaitPidFlag::WEXITED | WaitPidFlag::__WALL) {
                Ok(WaitStatus::Exited(_, status)) => return Ok(status),
                Ok(WaitStatus::Signaled(_, signal, _)) => return Ok(128 + signal as i32),
                Ok(_) | Err(Errno::EINTR) => {}
                Err(error) => return Err(error),
            }
        }
    }
}

impl Drop for Init {
    fn drop(&mut self) {
        self.signal(libc::SIGKILL);
        self.wait().or_do_without();
    }
}

extern "C" fn main(argument: *mut c_void) -> c_int {
    // SAFETY: `spawn` passes a `Launch` that outlives this process. The rest are system calls on live
    // locals and on strings that end in NUL. The descriptors that are closed are this process's copies.
    unsafe {
        let launch = &*argument.cast::<Launch>();
        call!(SYS_prctl, libc::PR_SET_PDEATHSIG, libc::SIGKILL);
        let zeros = [0_u64; 4];
        for signal in 1..=64 {
            call!(SYS_rt_sigaction, signal, &raw const zeros, 0, 8);
        }
        call!(SYS_rt_sigprocmask, libc::SIG_SETMASK, &raw const zeros, 0, 8);
        // Rust keeps 0, 1 and 2 open, so none of these is overwritten before it is used.
        let usual = || {
            [
                call!(SYS_openat, AT_FDCWD, c"/dev/null".as_ptr(), libc::O_RDONLY) as c_int,
                launch.output,
                launch.output,
            ]
        };
        for (number, stream) in launch.plan.streams.unwrap_or_else(usual).into_iter().enumerate() {
            if stream != number as c_int && call!(SYS_dup3, stream, number) < 0 {
                return 126;
            }
        }
        let output = call!(SYS_fcntl, launch.output, libc::F_DUPFD, SPARE + 1);
        let control = if launch.control == CONTROL { 0 } else { call!(SYS_dup3, launch.control, CONTROL) };
        if control < 0 || call!(SYS_dup3, output, SPARE, libc::O_CLOEXEC) < 0 {
            return 126;
        }
        if call!(SYS_close_range, SPARE + 1, u32::MAX) != 0 {
            let mut limit = [0_u64; 2];
            call!(SYS_prlimit64, 0, libc::RLIMIT_NOFILE, 0, &raw mut limit);
            (SPARE + 1..limit[0].min(1 << 20) as c_int).for_each(|fd| _ = call!(SYS_close, fd));
        }
        call!(SYS_setsid);
        if launch.plan.owns_terminal {
            call!(SYS_ioctl, 0, libc::TIOCSCTTY);
        }
        if launch.plan.is_chroot() {
            call!(SYS_prctl, libc::PR_SET_DUMPABLE, 1);
            call!(SYS_prctl, libc::PR_SET_CHILD_SUBREAPER, 1);
        }
        call!(SYS_umask, 0o022);
        call!(SYS_prctl, libc::PR_SET_NO_NEW_PRIVS, 1);
        call!(SYS_prlimit64, 0, libc::RLIMIT_CORE, &raw const zeros);

        if matches!(launch.plan.calls.last(), Some(Call::Nest(_))) {
            // It gets the lowest free number.
            call!(SYS_openat, AT_FDCWD, c"/proc/self".as_ptr(), libc::O_PATH | libc::O_CLOEXEC);
        }
        let failed = launch.plan.calls.iter().map(perform).enumerate().find(|(_, result)| *result < 0);
        call!(SYS_close, OWN_PROC);
        let report = failed.map_or(0, |(at, error)| (at as u64) << 32 | error.unsigned_abs() as u64);
        call!(SYS_write, CONTROL, &raw const report, 8);
        loop {
            let mut order = [0_u64; 2];
            // If engine died before the death signal was set, this reads nothing.
            if failed.is_some() || call!(SYS_read, CONTROL, &raw mut order, 16) != 16 {
                return 126;
            } else if order == [0, 0] {
                break;
            } else if order[0] == LISTEN {
                hand_over_a_listener(order[1] as u16);
                continue;
            }
            let mut code = [MaybeUninit::<u64>::uninit(); LONGEST_FILTER];
            let length = (order[1] as usize).min(LONGEST_FILTER);
            let program = libc::sock_fprog { len: length as u16, filter: code.as_mut_ptr().cast() };
            if call!(SYS_recvfrom, CONTROL, program.filter, 8 * length, libc::MSG_WAITALL)
                != 8 * length as isize
            {
                return 126;
            }
            let result =
                call!(SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, order[0], &raw const program) as i64;
            call!(SYS_write, CONTROL, &raw const result, 8);
        }
        call!(SYS_close, CONTROL);

        let mut stack = [MaybeUninit::<u128>::uninit(); 1024];
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        let script = libc::clone(start_script, stack.as_mut_ptr_range().end.cast(), flags, argument);
        loop {
            let mut status = 0;
            match call!(SYS_wait4, -1_isize, &raw mut status, libc::__WALL) as c_int {
                error if error == -libc::EINTR => {}
                ..0 => return 126,
                ended if ended != script => {}
                _ if libc::WIFEXITED(status) => return libc::WEXITSTATUS(status),
                _ => return 128 + libc::WTERMSIG(status),
            }
        }
    }
}

/// Only a process in the sandbox can make a socket of its network.
fn hand_over_a_listener(port: u16) {
    let address = libc::sockaddr_in {
        sin_family: libc::AF_INET as _,
        sin_port: port.to_be(),
        sin_addr: libc::in_addr { s_addr: libc::INADDR_LOOPBACK.to_be() },
        sin_zero: [0; 8],
    };
    // SAFETY: these are system calls on live locals.
    unsafe {
        let socket = call!(SYS_socket, libc::AF_INET, libc::SOCK_STREAM);
        let mut result = match call!(SYS_bind, socket, &raw const address, size_of_val(&address)) {
            _ if socket < 0 => socket,
            0 => call!(SYS_listen, socket, 128),
            error => error,
        } as i64;
        if result < 0 || exchange(libc::SYS_sendmsg, CONTROL, &mut result, &mut (socket as c_int)) < 0 {
            call!(SYS_write, CONTROL, &raw const result, 8);
        }
        call!(SYS_close, socket);
    }
}

/// The script's user is not root, so `exec` drops every capability.
extern "C" fn start_script(argument: *mut c_void) -> c_int {
    // SAFETY: `main` passes its `Launch`, whose lists end in null, and waits until this execs or ends.
    unsafe {
        let Launch { plan, arguments, variables, .. } = &*argument.cast::<Launch>();
        let mut error = 0;
        if plan.is_chroot() {
            error = call!(SYS_setgroups).min(call!(SYS_setresgid, ID, ID, ID)).min(call!(
                SYS_setresuid,
                ID,
                ID,
                ID
            ));
        }
        if error == 0 {
            error = call!(SYS_execve, plan.file.as_ptr(), arguments.as_ptr(), variables.as_ptr());
        }
        for text in ["cannot start /bin/bash in the sandbox: ", Errno::from_raw(-error as i32).desc(), "\n"] {
            call!(SYS_write, 2, text.as_ptr(), text.len());
        }
    }
    127
}

/// Gives the error as a negative number, if the call fails.
fn perform(call: &Call) -> isize {
    // SAFETY: these are system calls on live locals and on strings that end in NUL.
    unsafe {
        let and_close = |fd: isize, result: isize| if fd < 0 { fd } else { result.min(call!(SYS_close, fd)) };
        let write = |folder: c_int, path: &CStr, bytes: &[u8]| {
            let file = call!(SYS_openat, folder, path.as_ptr(), libc::O_WRONLY | libc::O_CREAT, 0o755);
            match call!(SYS_write, file, bytes.as_ptr(), bytes.len()) {
                count @ 0.. if count != bytes.len() as isize => -libc::ENOSPC as isize,
                result => and_close(file, result),
            }
        };
        match call {
            Call::Write { path, bytes } => write(AT_FDCWD, path, bytes),
            Call::Interpreter(rule) => {
                let (kind, at) = (c"binfmt_misc".as_ptr(), INTERPRETERS.as_ptr());
                let read_only = libc::MS_REMOUNT | libc::MS_BIND | libc::MS_RDONLY;
                match call!(SYS_mount, kind, at, kind) {
                    0 => write(AT_FDCWD, c"proc/sys/fs/binfmt_misc/register", rule)
                        .min(call!(SYS_mount, kind, at, kind, read_only)),
                    error => error,
                }
            }
            Call::Nest(map) => match call!(SYS_unshare, libc::CLONE_NEWUSER) {
                0 => write(OWN_PROC, c"uid_map", map).min(write(OWN_PROC, c"gid_map", map)),
                error => error,
            },
            Call::Folder(path) => match call!(SYS_mkdirat, AT_FDCWD, path.as_ptr(), 0o755) {
                error if error == -libc::EEXIST as isize => 0,
                result => result,
            },
            Call::Link { path, target } => call!(SYS_symlinkat, target.as_ptr(), AT_FDCWD, path.as_ptr()),
            Call::Mount { from, at, kind, flags, options } => {
                call!(SYS_mount, from.as_ptr(), at.as_ptr(), kind.as_ptr(), *flags, options.as_ptr())
            }
            Call::ReadOnly { at, flags } => {
                let attributes = [libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NOSUID, 0, 0, 0];
                match call!(
                    SYS_mount_setattr,
                    AT_FDCWD,
                    at.as_ptr(),
                    libc::AT_RECURSIVE,
                    &raw const attributes,
                    32
                ) {
                    0 => 0,
                    _ => call!(SYS_mount, null::<c_char>(), at.as_ptr(), null::<c_char>(), *flags),
                }
            }
            Call::Proc { may_borrow, is_writable } => {
                // Read-only: when root runs engine, the stage's user owns the kernel's settings.
                let access = if *is_writable { 0 } else { libc::MS_RDONLY };
                let flags = access | libc::MS_NOSUID | libc::MS_NODEV | libc::MS_NOEXEC;
                let proc = c"proc".as_ptr();
                match call!(SYS_mount, proc, proc, proc, flags, c"hidepid=ptraceable".as_ptr()) {
                    0 => 0,
                    _ => match call!(SYS_mount, proc, proc, proc, flags, null::<c_char>()) {
                        // The container hides parts of its `/proc`, and they stay hidden in this copy.
                        error if *may_borrow && error == -libc::EPERM as isize => {
                            call!(SYS_mount, c"/proc".as_ptr(), proc, proc, libc::MS_BIND | libc::MS_REC)
                        }
                        result => result,
                    },
                }
            }
            Call::Date(path) => {
                let times = [libc::timespec { tv_sec: FIXED_TIME, tv_nsec: 0 }; 2];
                call!(SYS_utimensat, AT_FDCWD, path.as_ptr(), times.as_ptr())
            }
            Call::Enter(path) => call!(SYS_chdir, path.as_ptr()),
            Call::Chroot(path) => call!(SYS_chroot, path.as_ptr()),
            // pivot_root(2) describes this way to do without a folder for the old root.
            Call::Pivot => match call!(SYS_pivot_root, c".".as_ptr(), c".".as_ptr()) {
                0 => call!(SYS_umount2, c".".as_ptr(), libc::MNT_DETACH),
                error => error,
            },
            Call::HostName => {
                call!(SYS_setdomainname, c"(none)".as_ptr(), 6);
                let mut names = [[0_u8; 65]; 6];
                call!(SYS_uname, &raw mut names);
                // Podman refuses the call, but can be told to give its container that name.
                match names[1].strip_prefix(HOST_NAME.as_bytes()) {
                    Some([0, ..]) => 0,
                    _ => call!(SYS_sethostname, HOST_NAME.as_ptr(), HOST_NAME.len()),
                }
            }
            Call::Loopback => {
                let mut request: libc::ifreq = std::mem::zeroed();
                (request.ifr_name[0], request.ifr_name[1]) = (b'l' as c_char, b'o' as c_char);
                request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK | libc::IFF_RUNNING) as i16;
                let socket = call!(SYS_socket, libc::AF_INET, libc::SOCK_DGRAM);
                and_close(socket, call!(SYS_ioctl, socket, libc::SIOCSIFFLAGS, &raw const request))
            }
        }
    }
}
