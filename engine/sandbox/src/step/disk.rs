//! The file system that holds a stage's writable folders: whether it has room, and what time it gives files.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::Path;

use engine_store::await_tick;
use nix::sys::stat::{fstat, futimens};
use nix::sys::statfs::{BTRFS_SUPER_MAGIC, EXT4_SUPER_MAGIC, TMPFS_MAGIC, XFS_SUPER_MAGIC, fstatfs};
use nix::sys::statvfs::fstatvfs;
use nix::sys::time::TimeSpec;

use super::fact::SECOND;
use super::world::modified;

/// With less room than this, a write may have failed.
const LEAST_ROOM: usize = 1 << 20;

/// A file with no name, beside those folders.
pub(super) struct Disk(File);

impl Disk {
    pub fn open(folder: &Path) -> io::Result<Self> {
        tempfile::tempfile_in(folder).map(Self)
    }

    pub fn is_full(&self) -> io::Result<bool> {
        let room = fstatvfs(&self.0)?;
        if room.files() > 0 && room.files_free() == 0 {
            return Ok(true);
        } else if room.blocks_available().saturating_mul(room.fragment_size()) >= LEAST_ROOM as u64 {
            return Ok(false);
        }
        // Some file systems give no figure, and root may use blocks that are not counted.
        match self.0.write_all_at(&vec![1; LEAST_ROOM], 0).and(self.0.set_len(0)) {
            Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
                Ok(true)
            }
            outcome => outcome.map(|()| false),
        }
    }

    /// Whether a file that is renamed is known to get a new `ctime`, which POSIX leaves open.
    pub fn dates_renames(&self) -> io::Result<bool> {
        let known = [EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC, TMPFS_MAGIC];
        Ok(known.contains(&fstatfs(&self.0)?.filesystem_type()))
    }

    /// The time that a file gets now, in nanoseconds.
    pub fn now(&self) -> io::Result<i64> {
        futimens(&self.0, &TimeSpec::UTIME_NOW, &TimeSpec::UTIME_NOW)?;
        Ok(modified(&fstat(&self.0)?))
    }

    /// Waits until files get a time later than `time`, unless they have whole seconds, and gives it.
    pub fn later_than(&self, time: i64) -> io::Result<i64> {
        await_tick(|| self.now(), |now| *now > time || now % SECOND == 0)
    }
}
