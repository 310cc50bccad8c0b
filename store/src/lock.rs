//! Claims on keys, across threads and processes.
//!
//! A claim is a lock on one byte of one empty file, at an offset taken from the key. The kernel
//! frees it when its holder dies, it leaves nothing behind, and it works on NFS.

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
        let range = libc::flock {
            l_type: libc::F_WRLCK as _,
            l_whence: libc::SEEK_SET as _,
            l_start: (key.prefix() >> 1) as _,
            l_len: 1,
            l_pid: 0,
        };
        loop {
            match fcntl(
                &file,
                if wait { FcntlArg::F_OFD_SETLKW(&range) } else { FcntlArg::F_OFD_SETLK(&range) },
            ) {
                Err(Errno::EINTR) => {}
                outcome => return outcome.map(|_| Claim(file)).during("lock", &path),
            }
        }
    }
}
