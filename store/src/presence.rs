//! How a running process keeps what it uses from a collection, with locks that end when it does.
//!
//! It holds a shared lock at an offset that states when it started. Whatever it uses gets a later
//! time, and a collection leaves all that is newer than the oldest process. A view that vanished under a
//! sandbox would give a wrong result and not a miss, so views have locks too, and depend on no clock.

use std::fs::{File, OpenOptions};
use std::path::Path;
use std::sync::Mutex;

use nix::fcntl::{FcntlArg, fcntl};
use nix::time::{ClockId, clock_gettime};

use crate::lock::{lock, range};
use crate::{Costless, Digest};

/// Plus milliseconds since 1970.
const STARTS: u64 = 1 << 62;
/// Plus a view's bucket. The kernel walks a list of all locks, so views share a bounded number.
const VIEWS: u64 = STARTS + (1 << 60);
const BUCKETS: u64 = 1 << 14;

pub(crate) struct Presence {
    /// `None` in a store that cannot be locked, where nothing can be built either.
    file: Mutex<Option<File>>,
    started: u64,
}

pub(crate) fn milliseconds(seconds: i64, nanoseconds: i64) -> u64 {
    (seconds.max(0) as u64).saturating_mul(1000).saturating_add(nanoseconds as u64 / 1_000_000)
}

/// By the clock that dates files, which lags behind the usual one.
pub(crate) fn now() -> u64 {
    clock_gettime(ClockId::CLOCK_REALTIME_COARSE)
        .map(|it| milliseconds(it.tv_sec(), it.tv_nsec()))
        .expect("Linux has this clock")
}

fn open(store: &Path) -> Option<File> {
    let path = store.join("locks");
    OpenOptions::new()
        .read(true)
        .append(true)
        .create(true)
        .open(&path)
        .or_else(|_| File::open(path))
        .or_miss()
}

fn bucket(kind: libc::c_int, view: Digest) -> libc::flock {
    range(kind, VIEWS + view.prefix() % BUCKETS, 1)
}

impl Presence {
    pub fn enter(store: &Path) -> Self {
        let started = now();
        let file =
            open(store).filter(|file| lock(file, range(libc::F_RDLCK, STARTS + started, 1), false).is_ok());
        Self { file: Mutex::new(file), started }
    }

    /// Gives up all that the process has used so far.
    pub fn leave(&self) {
        self.file.lock().unwrap().take();
    }

    /// Whether the process started after this time.
    pub fn is_after(&self, seconds: i64, nanoseconds: i64) -> bool {
        milliseconds(seconds, nanoseconds) < self.started
    }

    /// Keeps a view until the process ends. It waits no longer than one rename takes.
    pub fn hold(&self, view: Digest) -> std::io::Result<()> {
        if let Some(file) = &*self.file.lock().unwrap() {
            lock(file, bucket(libc::F_RDLCK, view), true)?;
        }
        Ok(())
    }
}

/// When the oldest running process started, or else now.
pub(crate) fn horizon(store: &Path) -> u64 {
    let mut oldest = now();
    let (Some(file), mut span) = (open(store), VIEWS - STARTS) else { return 0 };
    // The kernel names any one lock in a range.
    while span > 0 {
        let mut found = range(libc::F_WRLCK, STARTS, span);
        if fcntl(&file, FcntlArg::F_OFD_GETLK(&mut found)).is_err() {
            return 0;
        } else if found.l_type == libc::F_UNLCK as libc::c_short {
            break;
        }
        span = (found.l_start as u64).saturating_sub(STARTS);
        oldest = oldest.min(span);
    }
    oldest
}

/// While this is open, no process uses the view.
pub(crate) fn shut_out(store: &Path, view: Digest) -> Option<File> {
    open(store).filter(|file| lock(file, bucket(libc::F_WRLCK, view), false).is_ok())
}
