//! Linux's means of looking into a process and steering it. Nothing here knows what a step is.

use anyhow::{Context, Result, bail};
use nix::unistd::Pid;

pub(super) use self::folder::{Entry, LISTING_CALLS, entries};
pub(super) use self::image::Image;
pub(super) use self::listener::{Listener, Notice};
pub(super) use self::process::{Process, Sleepers, is_gone};
pub(super) use self::ptrace::{RESTART, Stop, Tracee, wait_for_any};
pub(super) use self::seccomp::{Filter, Rule, Test};

mod confine;
mod folder;
mod image;
mod listener;
mod process;
mod ptrace;
mod registers;
mod seccomp;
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
pub(super) fn check(child: Pid) -> Result<()> {
    static PASSED: std::sync::OnceLock<()> = std::sync::OnceLock::new();
    if PASSED.get().is_some() {
        return Ok(());
    }
    if *VERSION < vec![5, 9] {
        bail!("they need Linux 5.9 or later");
    }
    let process = Process(child);
    process.descriptor(0).context("cannot copy a process's descriptors")?;
    process.children().context("/proc does not list a process's children")?;
    PASSED.get_or_init(|| ());
    Ok(())
}

/// Memory that holds pairs of words.
pub(super) fn pairs(bytes: &[u8]) -> impl Iterator<Item = (u64, u64)> {
    let pairs = bytes.as_chunks().0.as_chunks().0.iter();
    pairs.map(|[first, second]| (u64::from_ne_bytes(*first), u64::from_ne_bytes(*second)))
}

fn checked(result: libc::c_long) -> std::io::Result<libc::c_long> {
    if result < 0 { Err(std::io::Error::last_os_error()) } else { Ok(result) }
}
