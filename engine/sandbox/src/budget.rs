//! The run's job budget: how many things may work at once, across all stages.
//!
//! It is a named pipe with one byte for each free slot, which is also what GNU make calls a
//! jobserver. So make 4.4 and ninja 1.13 can take slots themselves.

use std::fs::{File, OpenOptions};
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use engine_base::{Cancel, Cancelled};
use engine_store::{Scratch, Store};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::Mode;

pub struct Budget {
    jobs: usize,
    pipe: File,
    path: PathBuf,
    /// The slots that engine holds. A running stage holds at least one.
    held: Mutex<usize>,
    _folder: Scratch,
}

/// One job's share of the budget. It goes back when this is dropped.
pub struct Slot(Arc<Budget>);

impl Budget {
    pub fn new(store: &Store, jobs: usize) -> Result<Arc<Self>> {
        let folder = store.scratch()?;
        let path = folder.path().join("jobs");
        let pipe = nix::unistd::mkfifo(&path, Mode::S_IRUSR | Mode::S_IWUSR)
            .map_err(std::io::Error::from)
            .and_then(|()| {
                OpenOptions::new().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(&path)
            })
            .with_context(|| format!("cannot create the named pipe {}", path.display()))?;
        let budget = Self { jobs, pipe, path, held: Mutex::new(0), _folder: folder };
        budget.refill();
        Ok(Arc::new(budget))
    }

    pub fn size(&self) -> usize {
        self.jobs
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn try_take(self: &Arc<Self>) -> Option<Slot> {
        let mut held = self.held.lock().unwrap();
        (&self.pipe).read_exact(&mut [0]).ok()?;
        *held += 1;
        Some(Slot(self.clone()))
    }

    pub fn take(self: &Arc<Self>, cancel: &Cancel) -> Result<Slot, Cancelled> {
        loop {
            let slot = self.try_take();
            cancel.check()?;
            match slot {
                Some(slot) => return Ok(slot),
                None => self.wait_beside(cancel.fd()),
            }
        }
    }

    /// Returns when a slot may be free, or when `other` is readable.
    pub fn wait_beside(&self, other: BorrowedFd) {
        let _ = poll(
            &mut [self.pipe.as_fd(), other].map(|fd| PollFd::new(fd, PollFlags::POLLIN)),
            PollTimeout::NONE,
        );
    }

    /// A make that was killed has not returned its slots.
    fn refill(&self) {
        while (&self.pipe).read(&mut [0; 1024]).is_ok_and(|count| count > 0) {}
        let _ = (&self.pipe).write(&vec![b'+'; self.jobs]);
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut held = self.0.held.lock().unwrap();
        *held -= 1;
        match *held {
            0 => self.0.refill(),
            _ => drop((&self.0.pipe).write(b"+")),
        }
    }
}
