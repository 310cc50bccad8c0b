//! Claims on keys, across threads and processes.
//!
//! A claim is a lock on one byte of one empty file, at an offset below 2^62 taken from the key. The
//! kernel frees it when its holder dies, it leaves nothing behind, and it works on NFS.

use std::fs::{File, OpenOptions};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};

use crate::error::During;
use crate::{Digest, Result, Store};

/// Held until it is dropped.
pub struct Claim(#[expect(dead_code, reason = "the lock lives as long as the file is open")] File);

impl Store {
    /// Gives `None` if another thread or process holds the claim.
    pub fn try_claim(&self, key: Digest) -> Result<Option<Claim>> {
        match self.lock(key, false) {
            Err(crate::Error::Io { source, .. }) if matches!(source.raw_os_error(), Some(libc::EAGAIN)) => {
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    /// Waits for the claim. For work that ends soon, since the wait cannot be cancelled.
    pub fn claim(&self, key: Digest) -> Result<Claim> {
        self.lock(key, true)
    }

    fn lock(&self, key: Digest, wait: bool) -> Result<Claim> {
        let path = self.root.join("locks");
        let file = OpenOptions::new().append(true).create(true).open(&path).during("open", &path)?;
        lock(&file, range(libc::F_WRLCK, key.prefix() >> 1, 1), wait).during("lock", &path)?;
        Ok(Claim(file))
    }
}

pub(crate) fn range(kind: libc::c_int, start: u64, length: u64) -> libc::flock {
    let (l_type, l_whence) = (kind as _, libc::SEEK_SET as _);
    libc::flock { l_type, l_whence, l_start: start as _, l_len: length as _, l_pid: 0 }
}

pub(crate) fn lock(file: &File, range: libc::flock, wait: bool) -> nix::Result<()> {
    loop {
        match fcntl(file, if wait { FcntlArg::F_OFD_SETLKW(&range) } else { FcntlArg::F_OFD_SETLK(&range) }) {
            Err(Errno::EINTR) => {}
            outcome => return outcome.map(drop),
        }
    }
}
