//! What each system call means for a step, on x86-64 and aarch64.
//!
//! A call is let through unseen only if it is listed as harmless. Every other one is reported, and
//! one that [`decode`] does not know keeps the step out of the store.

use std::collections::BTreeMap;
use std::ffi::c_long;
use std::io::Seek;
use std::sync::LazyLock;

use libc::*;

use crate::layout::PROXY_PORT;
use crate::step::kernel::Test::Is;
use crate::step::kernel::{Filter, Logged, Notice, Rule, Test, pairs};
use crate::step::{Uncached, concern, uncached};

/// These name no path, and reach no process outside the step. Descriptors count when they are opened.
#[rustfmt::skip]
const HARMLESS: &[c_long] = &[
    // Descriptors that are open already, and ones that only the step can reach.
    SYS_read, SYS_readv, SYS_pread64, SYS_preadv, SYS_preadv2, SYS_write, SYS_writev, SYS_pwrite64, SYS_pwritev,
    SYS_pwritev2, SYS_sendfile, SYS_copy_file_range, SYS_splice, SYS_tee, SYS_vmsplice, SYS_close, SYS_dup, SYS_dup3,
    SYS_pipe2, SYS_fstat, SYS_fstatfs, SYS_ioctl, SYS_ftruncate, SYS_fallocate, SYS_fadvise64, SYS_readahead,
    SYS_fsync, SYS_fdatasync, SYS_sync, SYS_syncfs, SYS_sync_file_range, SYS_getcwd, SYS_umask,
    SYS_lseek, SYS_flistxattr, SYS_memfd_create, SYS_eventfd2, SYS_signalfd4, SYS_inotify_init1, SYS_pidfd_open,
    SYS_ppoll, SYS_pselect6, SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait, SYS_epoll_pwait2,
    SYS_sendto, SYS_sendmsg, SYS_sendmmsg, SYS_recvfrom, SYS_recvmsg, SYS_recvmmsg, SYS_shutdown,
    SYS_getsockopt, SYS_setsockopt, SYS_getsockname, SYS_getpeername,
    // Memory.
    SYS_brk, SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_msync, SYS_mincore, SYS_mlock,
    SYS_mlock2, SYS_munlock, SYS_mlockall, SYS_munlockall, SYS_mbind, SYS_get_mempolicy, SYS_set_mempolicy,
    SYS_membarrier, SYS_mseal, SYS_pkey_alloc, SYS_pkey_free, SYS_pkey_mprotect,
    // Its own processes, threads and signals.
    SYS_clone, SYS_clone3, SYS_wait4, SYS_waitid, SYS_futex, SYS_futex_waitv, SYS_set_tid_address,
    SYS_set_robust_list, SYS_get_robust_list, SYS_rseq, SYS_prctl, SYS_personality, SYS_setsid, SYS_setpgid,
    SYS_rt_sigaction,
    SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_rt_sigpending, SYS_rt_sigsuspend, SYS_rt_sigtimedwait, SYS_sigaltstack,
    SYS_restart_syscall, SYS_getrlimit, SYS_setrlimit, SYS_prlimit64, SYS_getrusage, SYS_getpriority, SYS_setpriority,
    SYS_ioprio_get, SYS_ioprio_set, SYS_sched_yield, SYS_sched_getaffinity, SYS_sched_setaffinity, SYS_sched_getparam,
    SYS_sched_setparam, SYS_sched_getscheduler, SYS_sched_setscheduler, SYS_sched_getattr, SYS_sched_setattr,
    SYS_sched_get_priority_max, SYS_sched_get_priority_min, SYS_sched_rr_get_interval,
    // Identity. The sandbox has one user and one group.
    SYS_getpid, SYS_getppid, SYS_gettid, SYS_getpgid, SYS_getsid, SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid,
    SYS_getresuid, SYS_getresgid, SYS_getgroups, SYS_setuid, SYS_setgid, SYS_setreuid, SYS_setregid, SYS_setresuid,
    SYS_setresgid, SYS_setfsuid, SYS_setfsgid, SYS_setgroups, SYS_capget, SYS_capset,
    // The clock, chance and the machine, which a stage's key leaves out too.
    SYS_clock_gettime, SYS_clock_getres, SYS_clock_nanosleep, SYS_nanosleep, SYS_gettimeofday, SYS_times,
    SYS_getitimer, SYS_setitimer, SYS_timer_create, SYS_timer_delete, SYS_timer_settime, SYS_timer_gettime,
    SYS_timer_getoverrun, SYS_timerfd_create, SYS_timerfd_settime, SYS_timerfd_gettime,
    SYS_getrandom, SYS_uname, SYS_sysinfo, SYS_getcpu,
];

#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const ALSO_HARMLESS: &[c_long] = &[
    SYS_arch_prctl, SYS_fork, SYS_vfork, SYS_dup2, SYS_pipe, SYS_poll, SYS_select, SYS_epoll_create, SYS_epoll_wait,
    SYS_eventfd, SYS_signalfd, SYS_inotify_init, SYS_getpgrp, SYS_alarm, SYS_pause, SYS_time,
];
#[cfg(target_arch = "aarch64")]
const ALSO_HARMLESS: &[c_long] = &[];

pub(super) static FILTER: LazyLock<Filter> = LazyLock::new(|| Filter::for_listener(rules(), Rule::Hold));

/// For a step that prints to a file. It also holds each call that writes through descriptor 1 or 2, or copies it.
pub(super) static PRINTING_FILTER: LazyLock<Filter> = LazyLock::new(|| {
    let mut rules = rules();
    let by_first = [SYS_write, SYS_writev, SYS_lseek, SYS_sendfile].iter().chain(COPIES).chain(RESHAPES);
    rules.extend(by_first.map(|number| (*number, Rule::HoldIf(&[Is(0, 1), Is(0, 2)]))));
    rules.extend([
        (SYS_splice, Rule::HoldIf(&[Is(2, 1), Is(2, 2)])),
        (SYS_copy_file_range, Rule::HoldIf(&[Is(2, 1), Is(2, 2)])),
        (SYS_mmap, Rule::HoldIf(&[Is(4, 1), Is(4, 2)])),
        (SYS_ioctl, Rule::HoldIf(&[Is(1, FICLONE as _), Is(1, FICLONERANGE as _)])),
        (SYS_fcntl, Rule::HoldIf(LOCKS_OR_PRINTS)),
    ]);
    Filter::for_listener(rules, Rule::Hold)
});

#[cfg(target_arch = "x86_64")]
const COPIES: &[c_long] = &[SYS_dup, SYS_dup3, SYS_dup2];
#[cfg(target_arch = "aarch64")]
const COPIES: &[c_long] = &[SYS_dup, SYS_dup3];
/// These change a file elsewhere than at its position.
const RESHAPES: &[c_long] = &[SYS_pwrite64, SYS_pwritev, SYS_pwritev2, SYS_ftruncate, SYS_fallocate];
/// Of `fcntl`: its four locks, then the two descriptors.
const LOCKS_OR_PRINTS: &[Test] =
    &[Is(1, F_SETLK), Is(1, F_SETLKW), Is(1, F_OFD_SETLK), Is(1, F_OFD_SETLKW), Is(0, 1), Is(0, 2)];

fn rules() -> BTreeMap<c_long, Rule> {
    let (harmless, concerns) = (HARMLESS.iter().chain(ALSO_HARMLESS), concern::rules());
    let mut rules: BTreeMap<_, _> =
        harmless.map(|it| (*it, concerns.get(it).copied().unwrap_or(Rule::Allow))).collect();
    // Its operations are no system calls, so no filter sees them. Programs do without it.
    rules.insert(SYS_io_uring_setup, Rule::Deny);
    rules.insert(SYS_fcntl, Rule::HoldIf(&LOCKS_OR_PRINTS[..4]));
    rules
}

/// An absolute path as the program spelt it. An empty one names nothing.
#[derive(Clone)]
pub(super) struct Place(pub Vec<u8>);

impl Place {
    pub fn absolute(folder: &[u8], path: &[u8]) -> Self {
        Self(crate::step::path::absolute(folder, path))
    }
}

pub(super) enum Call {
    Open {
        at: Place,
        flags: i32,
    },
    /// With `stats`, it learns a file's size and time.
    Look {
        at: Place,
        follow: bool,
        stats: bool,
    },
    List(Place),
    Run(Place),
    /// A folder, a link or a named pipe.
    Create(Place),
    Remove(Place),
    Rename {
        from: Place,
        to: Place,
    },
    Link {
        from: Place,
        follow: bool,
        to: Place,
    },
    /// Its mode, owner or length, or with `times` its times.
    Alter {
        at: Place,
        follow: bool,
        times: bool,
    },
    Lock(Place),
    Connect(Place),
    /// It makes a socket of the internet's kind, which is of use only in a stage that has a proxy.
    Socket,
    /// It connects to the proxy.
    Download,
    /// To the process that has this id in the sandbox.
    Signal(i32),
    /// Through this descriptor, which may be open on a file to which the step prints.
    Print(i32, Print),
    Exit(i32),
    EndThread,
    Harmless,
}

pub(super) enum Print {
    /// The address and length of each piece.
    Write(Vec<(u64, u64)>),
    /// It asks where it is.
    Tell,
    /// It writes, or will be able to, in a way that is not followed.
    Unseen,
    /// It moves about in the file.
    Reshape,
}

#[expect(non_upper_case_globals, reason = "the names of system calls are the C library's")]
pub(super) fn decode(notice: &Notice) -> Result<Call, Uncached> {
    let Notice { thread, arguments, .. } = *notice;
    let number = notice.number.ok_or_else(|| uncached!("it runs a 32-bit program"))?;
    let int = |at: usize| arguments[at] as i32;
    let fd = |at: usize| Place(format!("/proc/self/fd/{}", int(at)).into_bytes());
    // With no path, a call is about the descriptor itself, which `bare` stands for.
    let place = |folder: i32, at: usize, bare: bool| -> Result<Place, Uncached> {
        let path = if arguments[at] == 0 { Some(Vec::new()) } else { thread.read_path(arguments[at])? };
        let base = || {
            if folder == AT_FDCWD { "/proc/self/cwd".to_owned() } else { format!("/proc/self/fd/{folder}") }
        };
        Ok(match path {
            Some(path) if path.starts_with(b"/") => Place(path),
            Some(path) if !path.is_empty() => Place::absolute(base().as_bytes(), &path),
            Some(_) if bare => Place(base().into_bytes()),
            _ => Place(Vec::new()),
        })
    };
    let (path, at) =
        (|index| place(AT_FDCWD, index, false), |index: usize| place(int(index), index + 1, false));
    let follows = |flags: usize| int(flags) & AT_SYMLINK_NOFOLLOW == 0;
    let look = |at, follow, stats| Call::Look { at, follow, stats };
    let alter = |at, follow, times| Call::Alter { at, follow, times };
    let alter_at = |follow: bool, times| {
        let at = place(int(0), 1, true)?;
        let is_descriptor =
            arguments[1] == 0 || thread.read_path(arguments[1])?.is_some_and(|path| path.is_empty());
        Ok::<_, Uncached>(alter(at, follow || is_descriptor, times))
    };
    // Programs keep data only in the `user` attributes; they ask after the others to copy modes.
    let attribute = |call: Call| match thread.read_path(arguments[1])? {
        Some(name) if name.starts_with(b"user.") => Err(uncached!("it uses extended attributes")),
        _ => Ok(call),
    };
    // The later calls of one listing are answered from what the first found.
    let list = || match thread.descriptor(int(0))?.stream_position()? {
        0 => std::io::Result::Ok(Call::List(fd(0))),
        _ => Ok(Call::Harmless),
    };
    let is = |family: &[u8; 2], meant| i32::from(u16::from_ne_bytes(*family)) == meant;
    let is_private = || int(0) == AF_UNIX && matches!(int(1) & 0xff, SOCK_STREAM | SOCK_SEQPACKET);

    Ok(match number {
        SYS_openat => Call::Open { at: at(0)?, flags: int(2) },
        SYS_openat2 => match thread.read(arguments[2], 24)?.as_chunks::<8>().0 {
            [flags, _, resolve] if u64::from_ne_bytes(*resolve) & RESOLVE_IN_ROOT == 0 => {
                Call::Open { at: at(0)?, flags: u64::from_ne_bytes(*flags) as i32 }
            }
            _ => return Err(uncached!("it resolves a path in a root of its own")),
        },
        SYS_newfstatat => look(at(0)?, follows(3), true),
        SYS_statx => look(at(0)?, follows(2), true),
        SYS_faccessat => look(at(0)?, true, false),
        SYS_faccessat2 => look(at(0)?, follows(3), false),
        SYS_readlinkat => look(at(0)?, false, false),
        SYS_chdir | SYS_statfs | SYS_listxattr => look(path(0)?, true, false),
        SYS_fchdir => Call::Harmless,
        SYS_llistxattr => look(path(0)?, false, false),
        SYS_getxattr | SYS_lgetxattr => attribute(look(path(0)?, number == SYS_getxattr, false))?,
        SYS_fgetxattr => attribute(Call::Harmless)?,
        SYS_setxattr | SYS_removexattr => attribute(alter(path(0)?, true, false))?,
        SYS_lsetxattr | SYS_lremovexattr => attribute(alter(path(0)?, false, false))?,
        SYS_fsetxattr | SYS_fremovexattr => attribute(alter(fd(0), true, false))?,
        SYS_getdents64 => list()?,
        SYS_execve => Call::Run(path(0)?),
        SYS_execveat => Call::Run(place(int(0), 1, true)?),
        SYS_mkdirat | SYS_mknodat => Call::Create(at(0)?),
        SYS_symlinkat => Call::Create(at(1)?),
        SYS_unlinkat => Call::Remove(at(0)?),
        SYS_renameat2 if int(4) as u32 & !RENAME_NOREPLACE != 0 => {
            return Err(uncached!("it swaps two files"));
        }
        SYS_renameat | SYS_renameat2 => Call::Rename { from: at(0)?, to: at(2)? },
        SYS_linkat => {
            let follow = int(4) & (AT_SYMLINK_FOLLOW | AT_EMPTY_PATH) != 0;
            Call::Link { from: place(int(0), 1, true)?, follow, to: at(2)? }
        }
        SYS_truncate => alter(path(0)?, true, false),
        SYS_fchmod | SYS_fchown => alter(fd(0), true, false),
        SYS_fchmodat => alter_at(true, false)?,
        SYS_fchmodat2 => alter_at(follows(3), false)?,
        SYS_fchownat => alter_at(follows(4), false)?,
        SYS_utimensat => alter_at(follows(3), true)?,
        SYS_fcntl if [F_DUPFD, F_DUPFD_CLOEXEC].contains(&int(1)) => Call::Print(int(0), Print::Unseen),
        SYS_fcntl if ![F_SETLK, F_SETLKW, F_OFD_SETLK, F_OFD_SETLKW].contains(&int(1)) => Call::Harmless,
        SYS_flock | SYS_fcntl => Call::Lock(fd(0)),
        SYS_write => Call::Print(int(0), Print::Write(vec![(arguments[1], arguments[2])])),
        SYS_writev => {
            let list = thread.read(arguments[1], 16 * (int(2) as usize).min(1024))?;
            Call::Print(int(0), Print::Write(pairs(&list).collect()))
        }
        SYS_lseek if arguments[1] == 0 && int(2) == SEEK_CUR => Call::Print(int(0), Print::Tell),
        SYS_lseek | SYS_ioctl => Call::Print(int(0), Print::Reshape),
        SYS_mmap => Call::Print(int(4), Print::Reshape),
        _ if RESHAPES.contains(&number) => Call::Print(int(0), Print::Reshape),
        _ if COPIES.contains(&number) && number != SYS_dup && matches!(int(1), 1 | 2) => Call::Harmless,
        _ if COPIES.contains(&number) || number == SYS_sendfile => Call::Print(int(0), Print::Unseen),
        SYS_splice | SYS_copy_file_range if arguments[3] != 0 => Call::Print(int(2), Print::Reshape),
        SYS_splice | SYS_copy_file_range => Call::Print(int(2), Print::Unseen),
        SYS_clone | SYS_ptrace => {
            return Err(uncached!("it traces a process, or starts one that cannot be followed"));
        }
        SYS_socket | SYS_socketpair if is_private() => Call::Harmless,
        SYS_socket if matches!(int(0), AF_INET | AF_INET6) && int(1) & 0xff == SOCK_STREAM => Call::Socket,
        // curl makes one to see whether the machine has IPv6. To bind or connect it counts as any other use.
        SYS_socket if int(0) == AF_INET6 && int(1) & 0xff == SOCK_DGRAM => Call::Socket,
        // The C library looks for a name service's socket, which the sandbox lacks.
        SYS_connect => match thread.read(arguments[1], (int(2) as usize).min(110))?.split_first_chunk() {
            Some((family, [high, low, 127, 0, 0, 1, ..]))
                if is(family, AF_INET) && [*high, *low] == PROXY_PORT.to_be_bytes() =>
            {
                Call::Download
            }
            Some((family, name @ [1..=255, ..])) if is(family, AF_UNIX) => Call::Connect(Place::absolute(
                b"/proc/self/cwd",
                name.split(|byte| *byte == 0).next().unwrap_or(name),
            )),
            _ => return Err(uncached!("it uses a socket")),
        },
        SYS_socket | SYS_socketpair | SYS_bind => return Err(uncached!("it uses a socket")),
        SYS_tgkill if thread.inner_id()? == int(0) => Call::Harmless,
        SYS_kill => Call::Signal(int(0)),
        SYS_tkill | SYS_tgkill | SYS_pidfd_send_signal => return Err(uncached!("it sends a signal")),
        SYS_prctl | SYS_close_range | SYS_setrlimit | SYS_prlimit64 => Call::Harmless,
        SYS_exit_group => Call::Exit(int(0) & 0xff),
        SYS_exit => Call::EndThread,
        #[cfg(target_arch = "x86_64")]
        number => match number {
            SYS_open => Call::Open { at: path(0)?, flags: int(1) },
            SYS_creat => Call::Open { at: path(0)?, flags: O_CREAT | O_WRONLY | O_TRUNC },
            SYS_stat | SYS_lstat => look(path(0)?, number == SYS_stat, true),
            SYS_access | SYS_readlink => look(path(0)?, number == SYS_access, false),
            SYS_getdents => list()?,
            SYS_mkdir | SYS_mknod => Call::Create(path(0)?),
            SYS_symlink => Call::Create(path(1)?),
            SYS_unlink | SYS_rmdir => Call::Remove(path(0)?),
            SYS_rename => Call::Rename { from: path(0)?, to: path(1)? },
            SYS_link => Call::Link { from: path(0)?, follow: false, to: path(1)? },
            SYS_chmod | SYS_chown | SYS_lchown => alter(path(0)?, number != SYS_lchown, false),
            SYS_utime | SYS_utimes => alter(path(0)?, true, true),
            SYS_futimesat => alter_at(true, true)?,
            _ => return Err(unknown(number)),
        },
        #[cfg(target_arch = "aarch64")]
        _ => return Err(unknown(number)),
    })
}

/// Zero for a call that has none.
pub(super) fn flags_of(logged: &Logged) -> i32 {
    let has_flags = is_open(logged.number) || [SYS_newfstatat, SYS_faccessat2].contains(&logged.number);
    if has_flags { logged.flags } else { 0 }
}

#[cfg(target_arch = "x86_64")]
const OLDER: [c_long; 4] = [SYS_open, SYS_stat, SYS_lstat, SYS_readlink];
#[cfg(target_arch = "aarch64")]
const OLDER: [c_long; 4] = [-1; 4];

pub(super) fn is_open(number: c_long) -> bool {
    number == SYS_openat || number == OLDER[0]
}

/// What a call from a log means, and whether it follows a link at the end of its path.
pub(super) fn of_log(logged: &Logged) -> (Call, bool) {
    let (at, number, flags, [_, stat, lstat, readlink]) =
        (Place(logged.path.to_vec()), logged.number, flags_of(logged), OLDER);
    if is_open(number) {
        return (Call::Open { at, flags }, flags & O_NOFOLLOW == 0);
    }
    let follow = flags & AT_SYMLINK_NOFOLLOW == 0 && ![lstat, readlink, SYS_readlinkat].contains(&number);
    (Call::Look { at, follow, stats: [stat, lstat, SYS_newfstatat].contains(&number) }, follow)
}

fn unknown(number: c_long) -> Uncached {
    uncached!("it makes system call {number}, whose effects engine does not follow")
}
