//! Another process or thread, seen through `/proc` and its memory.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, IoSlice, IoSliceMut, Read};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;

use super::checked;

/// No page is smaller, so a read that stays within one such block succeeds or fails as a whole.
const BLOCK: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Process(pub Pid);

impl Process {
    /// Where a link such as `cwd` or `fd/3` points, as a path in the process's own root.
    pub fn link(&self, name: &str) -> io::Result<Vec<u8>> {
        Ok(fs::read_link(format!("/proc/{}/{name}", self.0))?.into_os_string().into_vec())
    }

    /// One field of `/proc/…/status`.
    pub fn status(&self, field: &str) -> io::Result<String> {
        let text = self.file("status")?;
        Ok(field_of(&text, field).ok_or(io::ErrorKind::NotFound)?.to_owned())
    }

    /// The id by which the process knows itself.
    pub fn inner_id(&self) -> io::Result<String> {
        Ok(self.status("NStgid")?.rsplit('\t').next().unwrap_or_default().to_owned())
    }

    pub fn parent(&self) -> Option<Self> {
        Some(Self(Pid::from_raw(self.status("PPid").ok()?.parse().ok()?)))
    }

    pub fn has_thread(&self, thread: Self) -> bool {
        thread == *self || Path::new(&format!("/proc/{}/task/{}", self.0, thread.0)).exists()
    }

    /// Whether it or one of its descendants has this id in the sandbox.
    pub fn is_or_started(&self, id: i32) -> bool {
        self.inner_id().is_ok_and(|own| own == id.to_string())
            || self.children().is_ok_and(|children| children.iter().any(|child| child.is_or_started(id)))
    }

    pub fn is_alive(&self) -> bool {
        self.status("State").is_ok_and(|state| !state.starts_with(['Z', 'X']))
    }

    pub fn descriptors(&self) -> io::Result<Vec<i32>> {
        self.numbers("fd")
    }

    /// A copy of one of its descriptors, which shares its position.
    pub fn descriptor(&self, number: i32) -> io::Result<File> {
        // SAFETY: the calls take numbers alone, and each gives a descriptor that nothing else owns.
        unsafe {
            let handle =
                OwnedFd::from_raw_fd(checked(libc::syscall(libc::SYS_pidfd_open, self.0, 0))? as i32);
            let copy = checked(libc::syscall(libc::SYS_pidfd_getfd, handle.as_raw_fd(), number, 0))?;
            Ok(File::from_raw_fd(copy as i32))
        }
    }

    pub fn children(&self) -> io::Result<Vec<Self>> {
        let mut children = Vec::new();
        for thread in self.numbers("task")? {
            let listed = self.file(&format!("task/{thread}/children"))?;
            children.extend(listed.split(' ').filter_map(|pid| Some(Self(Pid::from_raw(pid.parse().ok()?)))));
        }
        Ok(children)
    }

    /// How often each thread among its descendants has been scheduled, apart from `spared` and all
    /// under it. It is `None` unless they all sleep. Two equal answers show that none ran in between.
    pub fn sleepers(&self, spared: Self) -> Option<BTreeMap<i32, String>> {
        let (mut sleepers, mut pending) = (BTreeMap::new(), self.children().ok()?);
        while let Some(process) = pending.pop() {
            if process == spared {
                continue;
            }
            for thread in process.numbers("task").ok()? {
                let text = process.file(&format!("task/{thread}/status")).ok()?;
                field_of(&text, "State").filter(|state| state.starts_with(['S', 'Z']))?;
                sleepers.insert(thread, field_of(&text, "voluntary_ctxt_switches")?.to_owned());
            }
            pending.extend(process.children().ok()?);
        }
        Some(sleepers)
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
        let count =
            process_vm_readv(self.0, &mut [IoSliceMut::new(&mut bytes)], &blocks.collect::<Vec<_>>())?;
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
        let count = process_vm_writev(self.0, &[IoSlice::new(bytes)], &[place])?;
        if count == bytes.len() { Ok(()) } else { Err(io::ErrorKind::WriteZero.into()) }
    }

    /// One of its files in `/proc`.
    pub fn bytes(&self, name: &str) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(BLOCK);
        // Through `take`, which does not ask for the size that `/proc` cannot give.
        File::open(format!("/proc/{}/{name}", self.0))?.take(u64::MAX).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn file(&self, name: &str) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes(name)?).into_owned())
    }

    fn numbers(&self, folder: &str) -> io::Result<Vec<i32>> {
        let entries = fs::read_dir(format!("/proc/{}/{folder}", self.0))?;
        Ok(entries.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
    }
}

fn field_of<'a>(status: &'a str, field: &str) -> Option<&'a str> {
    status.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.trim()))
}
