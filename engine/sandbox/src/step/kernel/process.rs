//! Another process or thread, seen through `/proc`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use engine_store::Costless;
use nix::fcntl::{self, OFlag};
use nix::sys::stat::Mode;
use nix::unistd::Pid;

use crate::memory;
use crate::setup::uses_chroot;

/// How often each thread has been scheduled. Two equal answers show that none ran in between.
pub type Sleepers = BTreeMap<i32, String>;

/// Whether the error says that the process has ended.
pub fn is_gone(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::NotFound || error.raw_os_error() == Some(libc::ESRCH)
}

/// The path as a process with this root knows it, unless it lies elsewhere.
pub fn under_root(root: &Path, path: &Path) -> Option<PathBuf> {
    Some(Path::new("/").join(path.strip_prefix(root).or_miss()?))
}

/// As [`under_root`], but one that lies elsewhere stays as it is.
pub fn within(root: &Path, path: PathBuf) -> Vec<u8> {
    under_root(root, &path).unwrap_or(path).into_os_string().into_vec()
}

/// It stays open, since each path from a container's root may cost a request to its file system's daemon.
fn proc() -> io::Result<&'static OwnedFd> {
    static PROC: OnceLock<OwnedFd> = OnceLock::new();
    if let Some(folder) = PROC.get() {
        return Ok(folder);
    }
    let folder = fcntl::open("/proc", OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?;
    Ok(PROC.get_or_init(|| folder))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Process(pub Pid);

impl Process {
    /// Opens one of its files in `/proc`.
    pub(super) fn open(&self, name: &str, flags: OFlag) -> io::Result<File> {
        let path = format!("{}/{name}", self.0);
        Ok(fcntl::openat(proc()?, path.as_str(), flags | OFlag::O_CLOEXEC, Mode::empty())?.into())
    }

    /// What one of its links in `/proc` says to engine.
    pub fn target(&self, name: &str) -> io::Result<PathBuf> {
        Ok(fcntl::readlinkat(proc()?, format!("{}/{name}", self.0).as_str())?.into())
    }

    /// Where a link such as `cwd` or `fd/3` points, as a path in the process's own root.
    pub fn link(&self, name: &str) -> io::Result<Vec<u8>> {
        // The kernel gives it from the reader's root, unless it lies in other mounts.
        Ok(if uses_chroot() {
            within(&self.target("root")?, self.target(name)?)
        } else {
            self.target(name)?.into_os_string().into_vec()
        })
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

    /// One of its files in `/proc`.
    pub fn bytes(&self, name: &str) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(4096);
        // Through `take`, which does not ask for the size that `/proc` cannot give.
        self.open(name, OFlag::O_RDONLY)?.take(u64::MAX).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub(super) fn file(&self, name: &str) -> io::Result<String> {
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

pub(super) fn field_of<'a>(status: &'a str, field: &str) -> io::Result<&'a str> {
    let value = status.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.trim()));
    Ok(value.ok_or(io::ErrorKind::NotFound)?)
}
