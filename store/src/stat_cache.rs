//! Remembers each imported file's digest, so that an unchanged file costs one `stat`.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use bincode::{Decode, Encode};
use nix::sys::stat::FileStat;

use crate::{Costless, Digest, Table};

const SECOND: i64 = 1_000_000_000;
/// No kernel's clock ticks more slowly.
const LONGEST_TICK: Duration = Duration::from_millis(12);

/// What `stat` says of a file's state. No program can write to a file and keep its stamp,
/// because none can set `changed`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Stamp {
    size: u64,
    inode: u64,
    modified: i64,
    changed: i64,
}

impl Stamp {
    pub fn of(file: &Metadata) -> Self {
        Self {
            size: file.len(),
            inode: file.ino(),
            modified: nanoseconds(file.mtime(), file.mtime_nsec()),
            changed: nanoseconds(file.ctime(), file.ctime_nsec()),
        }
    }

    pub fn from_stat(file: &FileStat) -> Self {
        Self {
            size: file.st_size as u64,
            inode: file.st_ino,
            modified: nanoseconds(file.st_mtime, file.st_mtime_nsec),
            changed: nanoseconds(file.st_ctime, file.st_ctime_nsec),
        }
    }

    /// Both are from one file system.
    pub(crate) fn is_before(&self, other: Self) -> bool {
        self.changed < other.changed
    }

    /// Whether any write after `moment` must give another stamp. File times move in ticks, so a
    /// file that changed in the tick in which it was read could change again unseen.
    pub fn is_settled_at(&self, moment: SystemTime) -> bool {
        // A whole second suggests a file system that keeps no finer times. The kernel's longest tick is 10 ms.
        let tick = if self.changed % SECOND == 0 { 2 * SECOND } else { SECOND / 50 };
        let moment = moment.duration_since(UNIX_EPOCH).or_miss().map_or(0, |since| since.as_nanos() as i64);
        self.changed.saturating_add(tick) < moment
    }
}

/// Reads a file system's clock until the reading is late enough, or a tick must have passed. Gives the last reading.
pub fn await_tick<T, E>(read: impl Fn() -> Result<T, E>, is_late: impl Fn(&T) -> bool) -> Result<T, E> {
    let began = Instant::now();
    loop {
        let now = read()?;
        if is_late(&now) || began.elapsed() > LONGEST_TICK {
            return Ok(now);
        }
        std::thread::sleep(Duration::from_micros(250));
    }
}

fn nanoseconds(seconds: i64, nanoseconds: i64) -> i64 {
    seconds.wrapping_mul(SECOND).wrapping_add(nanoseconds)
}

/// One record for each imported folder and way of importing it, read in one piece.
pub(crate) const STAT_CACHE: Table<SeenFolder> = Table::new("stat-1");

#[derive(Encode, Decode)]
pub(crate) struct SeenFolder {
    pub digest: Digest,
    /// In the order of their names.
    pub entries: Vec<(Vec<u8>, Seen)>,
}

#[derive(Encode, Decode)]
pub(crate) enum Seen {
    File(Stamp, Digest),
    Folder(SeenFolder),
}

impl SeenFolder {
    pub fn find(&self, name: &[u8]) -> Option<&Seen> {
        let at = self.entries.binary_search_by(|(seen, _)| seen.as_slice().cmp(name)).or_miss()?;
        Some(&self.entries[at].1)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_stamp_settles_once_its_tick_has_passed() {
        let settled = |changed, milliseconds| {
            let stamp = Stamp { size: 0, inode: 0, modified: 0, changed };
            stamp.is_settled_at(UNIX_EPOCH + Duration::from_millis(milliseconds))
        };
        assert!(!settled(5 * SECOND + 1, 5_010));
        assert!(settled(5 * SECOND + 1, 5_030));
        assert!(!settled(5 * SECOND, 6_500), "whole seconds mean a coarse clock");
        assert!(settled(5 * SECOND, 7_500));
        assert!(!settled(5 * SECOND + 1, 1_000), "the clock went backwards");
    }
}
