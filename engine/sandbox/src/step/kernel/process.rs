//! Another process or thread, seen through `/proc` and its memory.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, IoSlice, IoSliceMut, Read};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;

use engine_store::Costless;
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;

use super::checked;
use crate::memory;

/// No page is smaller, so a read that stays within one such block succeeds or fails as a whole.
const BLOCK: usize = 4096;

/// How often each thread has been scheduled. Two equal answers show that none ran in between.
pub type Sleepers = BTreeMap<i32, String>;

/// Whether the error says that the process has ended.
pub fn is_gone(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::NotFound || error.raw_os_error() == Some(libc::ESRCH)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Process(pub Pid);

impl Process {
    /// Where a link such as `cwd` or `fd/3` points, as a path in the process's own root.
    pub fn link(&self, name: &str) -> io::Result<Vec<u8>> {
        Ok(fs::read_link(format!("/proc/{}/{name}", self.0))?.into_os_string().into_vec())
    }

    /// One field of `/proc/…/status`.
    pub fn status(&self, field: &str) -> io::Result<String> {
        Ok(field_of(&self.file("status")?, field)?.to_owned())
    }

    /// The id by which the process knows itself.
    pub fn inner_id(&self) -> io::Result<i32> {
        self.id("NStgid")
    }

    /// The id by which the thread knows itself.
    pub fn inner_thread_id(&self) -> io::Result<i32> {
        self.id("NSpid")
    }

    pub fn inner_group_id(&self) -> io::Result<i32> {
        self.id("NSpgid")
    }

    pub fn parent(&self) -> io::Result<Self> {
        Ok(Self(Pid::from_raw(self.id("PPid")?)))
    }

    /// The process of which it is a thread.
    pub fn leader(&self) -> io::Result<Self> {
        Ok(Self(Pid::from_raw(self.id("Tgid")?)))
    }

    pub fn has_thread(&self, thread: Self) -> io::Result<bool> {
        Ok(thread == *self || fs::exists(format!("/proc/{}/task/{}", self.0, thread.0))?)
    }

    pub fn is_alive(&self) -> io::Result<bool> {
        match self.status("State") {
            Err(error) if is_gone(&error) => Ok(false),
            state => Ok(!state?.starts_with(['Z', 'X'])),
        }
    }

    /// Its own limit on a resource, or `None` if there is none.
    pub fn limit(&self, resource: nix::sys::resource::Resource) -> io::Result<Option<u64>> {
        let mut limits = [0_u64; 2];
        // SAFETY: the kernel writes two words to a live local, and is given no new limits.
        checked(unsafe {
            libc::syscall(libc::SYS_prlimit64, self.0, resource as usize, 0_usize, &raw mut limits)
        })?;
        Ok(Some(limits[0]).filter(|limit| *limit != u64::MAX))
    }

    /// What one of its descriptors is open on, if it is open.
    pub fn opened(&self, number: i32) -> io::Result<Option<fs::Metadata>> {
        match fs::metadata(format!("/proc/{}/fd/{number}", self.0)) {
            Err(error) if is_gone(&error) => Ok(None),
            found => found.map(Some),
        }
    }

    /// Whether it has the file with this device and inode open.
    pub fn holds(&self, file: (u64, u64)) -> io::Result<bool> {
        for number in self.descriptors()? {
            if self.opened(number)?.is_some_and(|it| (it.dev(), it.ino()) == file) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn descriptors(&self) -> io::Result<Vec<i32>> {
        self.numbers("fd")
    }

    /// A copy of one of its descriptors, which shares its position.
    pub fn descriptor(&self, number: i32) -> io::Result<File> {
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

    pub fn children(&self) -> io::Result<Vec<Self>> {
        let mut children = Vec::new();
        for thread in self.numbers("task")? {
            for pid in self.file(&format!("task/{thread}/children"))?.split_whitespace() {
                children.push(Self(Pid::from_raw(number_in(pid)?)));
            }
        }
        Ok(children)
    }

    /// The threads of those of its descendants that `count`, apart from `spared` and all under it.
    /// It is `None` unless they all sleep.
    pub fn sleepers(
        &self,
        spared: Self,
        count: impl Fn(Self) -> io::Result<bool>,
    ) -> io::Result<Option<Sleepers>> {
        let (mut sleepers, mut pending) = (Sleepers::new(), self.children()?);
        while let Some(process) = pending.pop() {
            let mut is_asleep = || {
                pending.extend(process.children()?);
                for thread in if count(process)? { process.numbers("task")? } else { Vec::new() } {
                    let text = process.file(&format!("task/{thread}/status"))?;
                    if !field_of(&text, "State")?.starts_with(['S', 'Z']) {
                        return Ok(false);
                    }
                    sleepers.insert(thread, field_of(&text, "voluntary_ctxt_switches")?.to_owned());
                }
                io::Result::Ok(true)
            };
            match if process == spared { Ok(true) } else { is_asleep() } {
                Ok(true) => {}
                // If it counted, an earlier answer had it, and this one differs.
                Err(error) if is_gone(&error) => {}
                awake => return awake.map(|_| None),
            }
        }
        Ok(Some(sleepers))
    }

    /// The memory of its own that it and its descendants have, and whether any of them is awake.
    pub fn load(&self) -> (u64, bool) {
        let (mut bytes, mut is_awake, mut pending) = (0, false, vec![*self]);
        while let Some(process) = pending.pop() {
            let Ok(status) = process.file("status") else { continue };
            bytes += memory::field(&status, "RssAnon:").unwrap_or(0) << 10;
            is_awake |= matches!(field_of(&status, "State"), Ok(state) if state.starts_with(['R', 'D']));
            // The state is that of the first thread alone.
            is_awake |= memory::field(&status, "Threads:") > Some(1);
            pending.extend(process.children().or_miss().into_iter().flatten());
        }
        (bytes, is_awake)
    }

    /// The most memory that it has had since its `exec`, without the files that it has mapped.
    pub fn peak(&self) -> Option<u64> {
        let status = self.file("status").or_miss()?;
        Some(memory::field(&status, "VmHWM:")?.saturating_sub(memory::field(&status, "RssFile:")?) << 10)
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
        entries.map(|entry| number_in(&entry?.file_name().to_string_lossy())).collect()
    }

    /// Such a field has an id for each namespace, the innermost last.
    fn id(&self, field: &str) -> io::Result<i32> {
        number_in(self.status(field)?.rsplit('\t').next().unwrap_or_default())
    }
}

fn number_in(text: &str) -> io::Result<i32> {
    text.parse().map_err(io::Error::other)
}

fn field_of<'a>(status: &'a str, field: &str) -> io::Result<&'a str> {
    let value = status.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.trim()));
    Ok(value.ok_or(io::ErrorKind::NotFound)?)
}
