//! Stopping work early, after Ctrl-C or another stage's failure.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// A flag that can also be waited for beside other descriptors.
pub struct Cancel {
    set: AtomicBool,
    reader: PipeReader,
    writer: Mutex<Option<PipeWriter>>,
}

/// The error of work that stopped because it was asked to.
#[derive(Debug, thiserror::Error)]
#[error("cancelled")]
pub struct Cancelled;

impl Cancel {
    pub fn new() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        Ok(Self { set: false.into(), reader, writer: Mutex::new(Some(writer)) })
    }

    pub fn set(&self) {
        self.set.store(true, Ordering::SeqCst);
        if let Some(mut writer) = self.writer.lock().unwrap().take() {
            let _ = io::Write::write(&mut writer, b"!");
        }
    }

    pub fn is_set(&self) -> bool {
        self.set.load(Ordering::SeqCst)
    }

    pub fn check(&self) -> Result<(), Cancelled> {
        if self.is_set() { Err(Cancelled) } else { Ok(()) }
    }

    /// Sleeps, but no longer than until the flag is set.
    pub fn sleep(&self, time: Duration) -> Result<(), Cancelled> {
        let timeout = PollTimeout::try_from(time).unwrap_or(PollTimeout::MAX);
        let _ = poll(&mut [PollFd::new(self.fd(), PollFlags::POLLIN)], timeout);
        self.check()
    }

    /// Readable once the flag is set.
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }
}
