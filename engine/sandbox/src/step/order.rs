//! Lists folders in the byte order of their names, whatever the file system.
//!
//! The call goes to the tracer, or to the listener of a process that has one. The position of an open folder
//! is kept in its own descriptor, so `dup`, `fork`, `rewinddir` and `seekdir` need no notice.

use std::collections::HashMap;
use std::ffi::c_long;
use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::sync::{Arc, Mutex};

use libc::{EBADF, EFAULT, ENOENT, ENOTDIR, ENXIO, ESPIPE};
use nix::sys::statfs::{PROC_SUPER_MAGIC, fstatfs};

use super::kernel::{Entry, Process, entries};
use crate::setup::uses_chroot;

/// A position is a snapshot's number, and then this many bits for the next entry's.
const INDEX_BITS: u32 = 24;
const SNAPSHOTS: u64 = 1 << 16;
/// Small enough for every file system's `lseek`.
const END: u64 = SNAPSHOTS << INDEX_BITS;

#[derive(Default)]
pub(super) struct Order(Mutex<Snapshots>);

/// Of folders that take several calls, so that removing entries meanwhile skips no others.
#[derive(Default)]
struct Snapshots {
    open: HashMap<u64, Arc<Vec<Entry>>>,
    count: u64,
}

impl Order {
    /// Does the call for the thread, and passes its result to `reply`, which says whether that arrived. In a chroot,
    /// `reply` also gets the folder, since it must move the thread's own descriptor to the same position.
    /// Gives whether it did. `/proc`, and a call that is to fail, are left to the kernel.
    pub fn list(
        &self,
        thread: Process,
        call: c_long,
        [number, address, room, ..]: [u64; 6],
        is_waiting: impl Fn() -> io::Result<bool>,
        reply: impl FnOnce(i64, Option<&File>) -> io::Result<bool>,
    ) -> io::Result<bool> {
        let answer = || {
            let mut folder = thread.descriptor(number as i32)?;
            let start = folder.stream_position()?;
            if start == END {
                return reply(0, None);
            } else if start > END || fstatfs(&folder)?.filesystem_type() == PROC_SUPER_MAGIC {
                return Ok(false);
            }
            let outcome = self.read(&mut folder, start, call, room as u32 as usize).and_then(|found| {
                let Some((bytes, next)) = found else { return Ok(false) };
                folder.seek(SeekFrom::Start(next))?;
                Ok(is_waiting()?
                    && thread
                        .write(address, &bytes)
                        .and_then(|()| reply(bytes.len() as i64, uses_chroot().then_some(&folder)))?)
            });
            if !matches!(outcome, Ok(true)) {
                folder.seek(SeekFrom::Start(start))?;
            }
            outcome
        };
        match answer() {
            Err(error)
                if matches!(
                    error.raw_os_error(),
                    Some(EBADF | EFAULT | ENOENT | ENOTDIR | ENXIO | ESPIPE)
                ) =>
            {
                Ok(false)
            }
            Err(error) if error.kind() == io::ErrorKind::WriteZero => Ok(false),
            outcome => outcome,
        }
    }

    /// The entries from `start` on that fit, and the position after them.
    fn read(
        &self,
        folder: &mut File,
        start: u64,
        call: c_long,
        room: usize,
    ) -> io::Result<Option<(Vec<u8>, u64)>> {
        let (mut snapshot, first) = (start >> INDEX_BITS, (start % (1 << INDEX_BITS)) as usize);
        let known = self.0.lock().unwrap().open.get(&snapshot).cloned();
        let all = match known {
            Some(all) => all,
            None => {
                folder.rewind()?;
                let mut all = entries(folder)?;
                if all.len() >= 1 << INDEX_BITS {
                    return Err(io::Error::other("a folder has over 16 million entries"));
                }
                let is_named = |it: &Entry| !matches!(&it.name[..], b"." | b"..");
                all.sort_unstable_by(|a, b| (is_named(a), &a.name).cmp(&(is_named(b), &b.name)));
                snapshot = 0;
                Arc::new(all)
            }
        };
        let (rest, mut used) = (all.get(first..).unwrap_or_default(), 0);
        let fitting = rest.iter().take_while(|entry| {
            used += entry.length();
            used <= room
        });
        let (count, mut snapshots) = (fitting.count(), self.0.lock().unwrap());
        if count == rest.len() {
            snapshots.open.remove(&snapshot);
        } else if count == 0 {
            // The kernel has the right error for that.
            return Ok(None);
        } else if snapshot == 0 {
            snapshots.count += 1;
            snapshot = 1 + snapshots.count % (SNAPSHOTS - 1);
            snapshots.open.insert(snapshot, all.clone());
        }
        let position = |at: usize| if at >= all.len() { END } else { snapshot << INDEX_BITS | at as u64 };
        let mut bytes = Vec::new();
        for (next, entry) in (first + 1..).zip(&rest[..count]) {
            entry.encode(call, position(next), &mut bytes);
        }
        Ok(Some((bytes, position(first + count))))
    }
}
