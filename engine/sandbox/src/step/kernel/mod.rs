//! Linux's means of looking into a process and steering it. Nothing here knows what a step is.

use engine_base::{Problem, problem};
use nix::unistd::Pid;

pub(super) use self::folder::{Entry, LISTING_CALLS, entries};
pub(super) use self::image::Image;
pub(super) use self::listener::{Listener, Notice};
pub(super) use self::process::{Process, Sleepers, is_gone, under_root, within};
pub(super) use self::ptrace::{RESTART, Stop, Tracee, wait_for_any};
pub(super) use self::puppet::{Gift, OWN_CALL};
pub(super) use self::seccomp::{Filter, Rule, Test};
pub(super) use self::stub::{Logged, Reach, Stub};

mod confine;
mod folder;
mod image;
mod listener;
mod process;
mod ptrace;
mod puppet;
mod reach;
mod registers;
mod seccomp;
mod stub;
mod waiting;

/// Empty, and so older than any, if it cannot be read.
static VERSION: std::sync::LazyLock<Vec<u32>> = std::sync::LazyLock::new(|| {
    let release = nix::sys::utsname::uname().map(|system| system.release().to_string_lossy().into_owned());
    release.iter().flat_map(|it| it.split(['.', '-']).take(2)).flat_map(str::parse).collect()
});

pub(super) fn signal_name(signal: i32) -> String {
    match nix::sys::signal::Signal::try_from(signal) {
        Ok(known) => known.to_string(),
        Err(_) => format!("signal {signal}"),
    }
}

/// Fails unless the kernel has all that is needed here. `child` is any child of this process.
pub(super) fn check(child: Pid) -> Result<(), Problem> {
    static PASSED: std::sync::OnceLock<()> = std::sync::OnceLock::new();
    if PASSED.get().is_some() {
        return Ok(());
    }
    if *VERSION < vec![5, 9] {
        return Err(problem!("they need Linux 5.9 or later"));
    }
    let process = Process(child);
    if !crate::setup::uses_chroot() {
        process.descriptor(0).map_err(|error| no_ptrace("cannot copy a process's descriptors", &error))?;
    }
    process.children().map_err(|error| problem!("/proc does not list a process's children: {error}"))?;
    // SAFETY: no descriptor has this number.
    checked(unsafe { libc::syscall(libc::SYS_close_range, u32::MAX, u32::MAX, 0) }).map_err(|error| {
        problem!("close_range is refused: {error}")
            .hint("the container's runtime is too old to know it; upgrade that")
    })?;
    PASSED.get_or_init(|| ());
    Ok(())
}

pub(super) fn no_ptrace(what: &str, error: &std::io::Error) -> Problem {
    problem!("{what}: {error}").hint(
"allow ptrace and pidfd_getfd: in Docker, add `--cap-add SYS_PTRACE`; in Kubernetes, `capabilities: {add: [SYS_PTRACE]}`; \
on a host, keep `kernel.yama.ptrace_scope` at 0 or 1, and run engine under no debugger",
)
}

/// Explains why a process cannot have a listener.
pub(super) fn no_listener(error: &std::io::Error) -> Problem {
    if error.raw_os_error() != Some(libc::EBUSY) {
        return problem!("seccomp is refused: {error}");
    }
    problem!("a program around engine has the seccomp listener, and Linux allows only one")
.hint("under WSL2 that is mirrored networking; put `networkingMode=NAT` in .wslconfig, and run `wsl --shutdown`")
.hint("elsewhere, run engine outside the sandbox or the build tool that has it")
}

/// Memory that holds pairs of words.
pub(super) fn pairs(bytes: &[u8]) -> impl Iterator<Item = (u64, u64)> {
    let pairs = bytes.as_chunks().0.as_chunks().0.iter();
    pairs.map(|[first, second]| (u64::from_ne_bytes(*first), u64::from_ne_bytes(*second)))
}

fn checked(result: libc::c_long) -> std::io::Result<libc::c_long> {
    if result < 0 { Err(std::io::Error::last_os_error()) } else { Ok(result) }
}
