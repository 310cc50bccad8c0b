//! Lists folders in the byte order of their names, whatever the file system.
//!
//! A process can have one listener, and a step needs that for itself. So in a traced stage the call goes
//! to the tracer, and each process that the tracer lets go gets a listener. A stage with no tracer has one
//! listener for all. The position of an open folder is kept in its own descriptor, so `dup`, `fork`,
//! `rewinddir` and `seekdir` need no notice.

use std::collections::{BTreeMap, HashMap};
use std::ffi::c_long;
use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::sync::{Arc, LazyLock, Mutex};

use nix::sys::statfs::{PROC_SUPER_MAGIC, fstatfs};
use nix::unistd::Pid;

use super::kernel::{Entry, Filter, LISTING_CALLS, Listener, Notice, Process, Rule, entries};

/// A position is a snapshot's number, and then this many bits for the next entry's.
const INDEX_BITS: u32 = 24;
const SNAPSHOTS: u64 = 1 << 16;
/// Small enough for every file system's `lseek`.
const END: u64 = SNAPSHOTS << INDEX_BITS;

pub(super) static TO_TRACER: LazyLock<Filter> =
    LazyLock::new(|| Filter::new(&LISTING_CALLS.iter().map(|it| (*it, Rule::Trace)).collect(), Rule::Allow));

pub(super) static TO_LISTENER: LazyLock<Filter> = LazyLock::new(|| {
    // A process that is being put under a filter waits in `close_range`.
    let calls = LISTING_CALLS.iter().chain(&[libc::SYS_close_range]);
    let mut rules: BTreeMap<_, _> = calls.map(|it| (*it, Rule::Report)).collect();
    rules.insert(libc::SYS_rt_sigaction, Rule::ReportIf(0, &[libc::SIGCHLD]));
    Filter::new(&rules, Rule::Allow)
});

#[derive(Default)]
pub(super) struct Order(Mutex<Snapshots>);

/// Of folders that take several calls, so that removing entries meanwhile skips no others.
#[derive(Default)]
struct Snapshots {
    open: HashMap<u64, Arc<Vec<Entry>>>,
    count: u64,
}

impl Order {
    /// Returns when no process has the listener's filter any more.
    pub fn serve_all(&self, listener: &Listener) {
        while let Some(notice) = listener.next() {
            self.serve(listener, &notice);
        }
    }

    /// Answers a listing, and lets any other call happen.
    pub fn serve(&self, listener: &Listener, notice: &Notice) {
        let [number, address, room, ..] = notice.arguments;
        if notice.number == Some(libc::SYS_rt_sigaction) {
            notice.restart_after_signal();
        }
        let call = notice.number.filter(|it| LISTING_CALLS.contains(it));
        let mut is_answered = false;
        if let Some(call) = call {
            self.list(
                notice.thread,
                call,
                [number, address, room],
                || listener.is_waiting(notice),
                |result| {
                    is_answered = true;
                    listener.answer(notice, result)
                },
            );
        }
        if !is_answered {
            listener.proceed(notice);
        }
    }

    /// Does the call for the thread, and passes its result to `reply`, which says whether that arrived.
    /// What is no folder, and `/proc`, is left to the kernel, with no reply.
    pub fn list(
        &self,
        thread: Process,
        call: c_long,
        arguments: [u64; 3],
        is_waiting: impl Fn() -> bool,
        reply: impl FnOnce(i64) -> bool,
    ) {
        let [number, address, room] = arguments;
        let leader = || Some(Process(Pid::from_raw(thread.status("Tgid").ok()?.parse().ok()?)));
        let folder =
            thread.descriptor(number as i32).ok().or_else(|| leader()?.descriptor(number as i32).ok());
        let Some(mut folder) = folder else { return };
        let start = match folder.stream_position() {
            Ok(END) => {
                reply(0);
                return;
            }
            Ok(start @ ..END)
                if fstatfs(&folder).is_ok_and(|it| it.filesystem_type() != PROC_SUPER_MAGIC) =>
            {
                start
            }
            _ => return,
        };
        let is_done =
            self.read(&mut folder, start, call, room as u32 as usize).is_some_and(|(bytes, next)| {
                is_waiting()
                    && folder.seek(SeekFrom::Start(next)).is_ok()
                    && thread.write(address, &bytes).is_ok()
                    && reply(bytes.len() as i64)
            });
        if !is_done {
            let _ = folder.seek(SeekFrom::Start(start));
        }
    }

    /// The entries from `start` on that fit, and the position after them.
    fn read(&self, folder: &mut File, start: u64, call: c_long, room: usize) -> Option<(Vec<u8>, u64)> {
        let (mut snapshot, first) = (start >> INDEX_BITS, (start % (1 << INDEX_BITS)) as usize);
        let known = self.0.lock().unwrap().open.get(&snapshot).cloned();
        let all = match known {
            Some(all) => all,
            None => {
                folder.rewind().ok()?;
                let mut all = entries(folder).ok().filter(|all| all.len() < 1 << INDEX_BITS)?;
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
            return None;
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
        Some((bytes, position(first + count)))
    }
}
