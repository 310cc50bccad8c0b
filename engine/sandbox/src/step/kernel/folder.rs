//! A folder's entries, in the forms that getdents(2) gives.

use std::ffi::{CStr, c_long};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use super::checked;

/// glibc before 2.28 makes the older call.
#[cfg(target_arch = "x86_64")]
pub const LISTING_CALLS: &[c_long] = &[libc::SYS_getdents64, libc::SYS_getdents];
#[cfg(target_arch = "aarch64")]
pub const LISTING_CALLS: &[c_long] = &[libc::SYS_getdents64];

/// The inode, the next entry's position and the length come first in both forms.
const HEAD: usize = 18;

pub struct Entry {
    pub name: Vec<u8>,
    inode: [u8; 8],
    kind: u8,
}

impl Entry {
    pub fn length(&self) -> usize {
        (HEAD + self.name.len() + 2).next_multiple_of(8)
    }

    /// Appends it as that call would.
    pub fn encode(&self, call: c_long, next: u64, out: &mut Vec<u8>) {
        let (start, is_new) = (out.len(), call == libc::SYS_getdents64);
        out.extend(
            self.inode.into_iter().chain(next.to_ne_bytes()).chain((self.length() as u16).to_ne_bytes()),
        );
        out.extend(is_new.then_some(self.kind));
        out.extend(&self.name);
        out.resize(start + self.length() - 1, 0);
        out.push(if is_new { 0 } else { self.kind });
    }
}

/// From the folder's position to its end.
pub fn entries(folder: &File) -> io::Result<Vec<Entry>> {
    let (mut entries, mut buffer) = (Vec::new(), vec![0_u8; 32 << 10]);
    loop {
        // SAFETY: the kernel writes no more than the buffer's length.
        let count = checked(unsafe {
            libc::syscall(libc::SYS_getdents64, folder.as_raw_fd(), buffer.as_mut_ptr(), buffer.len())
        })?;
        if count == 0 {
            return Ok(entries);
        }
        let mut rest = &buffer[..count as usize];
        while let Some((head, tail)) = rest.split_first_chunk::<{ HEAD + 1 }>() {
            let name = CStr::from_bytes_until_nul(tail).map_err(io::Error::other)?.to_bytes().to_vec();
            entries.push(Entry { name, inode: std::array::from_fn(|at| head[at]), kind: head[HEAD] });
            rest = &rest[u16::from_ne_bytes([head[16], head[17]]).into()..];
        }
    }
}
