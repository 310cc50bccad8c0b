//! Reaches another process's memory, descriptors and limits.
//!
//! The system calls for that want `CAP_SYS_PTRACE` if the process is another user's, as in a chroot, and a container
//! may deny them altogether. There, all goes through `/proc`.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Seek, SeekFrom};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::{FileExt, OpenOptionsExt};

use nix::fcntl::OFlag;
use nix::sys::resource::Resource;
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};

use super::process::field_of;
use super::{Process, checked};
use crate::setup::uses_chroot;

/// No page is smaller, so a read that stays within one such block succeeds or fails as a whole.
const BLOCK: usize = 4096;

impl Process {
    /// Its own limit on a resource, or `None` if there is none.
    pub fn limit(&self, resource: Resource) -> io::Result<Option<u64>> {
        if uses_chroot() {
            // Under a heading, each resource has a line, whose name takes 26 columns.
            let text = self.file("limits")?;
            let word = text.lines().nth(resource as usize + 1).and_then(|it| it.get(26..)?.split(' ').next());
            let word = Some(word.ok_or(io::ErrorKind::NotFound)?).filter(|it| *it != "unlimited");
            return word.map(|it| it.parse().map_err(io::Error::other)).transpose();
        }
        let mut limits = [0_u64; 2];
        // SAFETY: the kernel writes two words to a live local, and is given no new limits.
        checked(unsafe {
            libc::syscall(libc::SYS_prlimit64, self.0, resource as usize, 0_usize, &raw mut limits)
        })?;
        Ok(Some(limits[0]).filter(|limit| *limit != u64::MAX))
    }

    /// A copy of one of its descriptors. It shares its position, but in a chroot only starts at the same one.
    pub fn descriptor(&self, number: i32) -> io::Result<File> {
        if uses_chroot() {
            return self.reopen(number);
        }
        // SAFETY: the call takes numbers alone.
        let open = |process: Self| checked(unsafe { libc::syscall(libc::SYS_pidfd_open, process.0, 0) });
        // The call refuses a thread that is not its process's first.
        let handle = open(*self).or_else(|_| open(self.leader()?))?;
        // SAFETY: this call too takes numbers alone, and each has given a descriptor that nothing else owns.
        unsafe {
            let handle = OwnedFd::from_raw_fd(handle as i32);
            let copy = checked(libc::syscall(libc::SYS_pidfd_getfd, handle.as_raw_fd(), number, 0))?;
            Ok(File::from_raw_fd(copy as i32))
        }
    }

    /// Up to `length` bytes: fewer where the memory ends, but never none.
    pub fn read(&self, address: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        let (mut base, end) = (address as usize, (address as usize).saturating_add(length));
        let blocks = std::iter::from_fn(|| {
            let len = (BLOCK - base % BLOCK).min(end - base);
            base += len;
            (len > 0).then_some(RemoteIoVec { base: base - len, len })
        });
        let count = match uses_chroot() && length > 0 {
            true => self.in_memory(|memory| memory.read_at(&mut bytes, address))?,
            false => {
                process_vm_readv(self.0, &mut [IoSliceMut::new(&mut bytes)], &blocks.collect::<Vec<_>>())?
            }
        };
        bytes.truncate(count);
        Ok(bytes)
    }

    /// A path that ends in NUL. It is `None` if the kernel could not read it either.
    pub fn read_path(&self, address: u64) -> io::Result<Option<Vec<u8>>> {
        for length in [256, libc::PATH_MAX as usize] {
            let mut bytes = match self.read(address, length) {
                Err(error) if error.raw_os_error() == Some(libc::EFAULT) => break,
                outcome => outcome?,
            };
            if let Some(end) = bytes.iter().position(|byte| *byte == 0) {
                bytes.truncate(end);
                return Ok(Some(bytes));
            }
        }
        Ok(None)
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        let place = RemoteIoVec { base: address as usize, len: bytes.len() };
        let count = match uses_chroot() && !bytes.is_empty() {
            true => self.in_memory(|memory| memory.write_at(bytes, address))?,
            false => process_vm_writev(self.0, &[IoSlice::new(bytes)], &[place])?,
        };
        if count == bytes.len() { Ok(()) } else { Err(io::ErrorKind::WriteZero.into()) }
    }

    /// As [`Process::write`], for code.
    pub(super) fn overwrite(&self, address: u64, code: &[u8]) -> io::Result<()> {
        let count = self.in_memory(|memory| memory.write_at(code, address))?;
        if count == code.len() { Ok(()) } else { Err(io::ErrorKind::WriteZero.into()) }
    }

    /// The position of one of its descriptors, and the flags that it was opened with.
    pub fn descriptor_state(&self, number: i32) -> io::Result<(u64, i32)> {
        let text = self.file(&format!("fdinfo/{number}"))?;
        let position = field_of(&text, "pos")?.parse().map_err(io::Error::other)?;
        Ok((position, i32::from_str_radix(field_of(&text, "flags")?, 8).map_err(io::Error::other)?))
    }

    fn reopen(&self, number: i32) -> io::Result<File> {
        let (position, flags) = self.descriptor_state(number)?;
        let (access, kept) = (flags & libc::O_ACCMODE, flags & (libc::O_APPEND | libc::O_PATH));
        let mut file = File::options()
            .read(access != libc::O_WRONLY)
            .write(access != libc::O_RDONLY)
            .custom_flags(kept | libc::O_NONBLOCK | libc::O_NOCTTY)
            .open(format!("/proc/{}/fd/{number}", self.0))?;
        if position != 0 {
            file.seek(SeekFrom::Start(position))?;
        }
        Ok(file)
    }

    /// Fails as the system calls do.
    fn in_memory(&self, work: impl FnOnce(File) -> io::Result<usize>) -> io::Result<usize> {
        let error = match self.open("mem", OFlag::O_RDWR).and_then(work) {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EIO | libc::EINVAL)) => libc::EFAULT,
            // A process that is ending has no memory.
            Ok(0) => libc::ESRCH,
            outcome => return outcome,
        };
        Err(io::Error::from_raw_os_error(error))
    }
}
