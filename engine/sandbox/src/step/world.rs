//! The files of a running sandbox, as facts that a step can depend on.
//!
//! A path here is absolute in the sandbox, as bytes, with no link, `.` or `..` on the way. The root is empty.
//! Read-only mounts are answered from their trees, and the rest from the disk.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use engine_store::{Costless, Digest, FIXED_TIME, Node, Stamp, Store};
use nix::errno::Errno;
use nix::fcntl::{self, AtFlags, OFlag, OpenHow, ResolveFlag};
use nix::sys::stat::{FileStat, Mode, fstatat};

use super::fact::{Depth, Fact, Listing, READ_ONLY, SECOND, digest_of, fact_of};
use super::kernel::{Process, Sleepers, within};
use super::path::{base_name, below, parent, show};
use super::record::{Writers, changed};
use super::{Proxy, Spec, Uncached, uncached};
use crate::layout::{ANSWERS, BUILD, INPUTS, STAGES};
use crate::setup::{Emulator, Started};

/// What is mounted where, and what else the steps need to know of their stage.
pub struct Layout {
    /// The toolchains, at `/`.
    pub root: Digest,
    pub mounts: BTreeMap<PathBuf, Digest>,
    /// Those of the mounts that are toolchains.
    pub pinned: Vec<PathBuf>,
    /// The processor that the sandbox shows, as `uname -m` names it.
    pub arch: &'static str,
    pub emulator: Option<Emulator>,
    pub writable: Vec<PathBuf>,
    /// The variables that no key covers, with the values that engine gave them.
    pub unkeyed: BTreeMap<String, String>,
    /// Those that lead to the proxy, with their values.
    pub for_proxy: BTreeMap<String, String>,
    /// The folders of `PATH` that hold nothing but an interpreter.
    pub interpreters: Vec<String>,
    pub pending: std::sync::Arc<super::Pending>,
    /// A moment before the sandbox was made.
    pub began: SystemTime,
    /// What was put into [`BUILD`].
    pub copied: Option<std::sync::Arc<engine_store::Copied>>,
}

/// A fact, and what `stat` said if it came from the disk.
#[derive(Clone)]
pub(super) struct Found {
    pub fact: Fact,
    pub stat: Option<FileStat>,
}

pub(super) struct World<'a> {
    pub store: &'a Store,
    pub proxy: Option<&'a dyn Proxy>,
    pub layout: Layout,
    pub init: Process,
    pub writers: Writers,
    /// For `genuine`.
    pub marked: Mutex<HashMap<Digest, bool>>,
    root: OwnedFd,
    chroot: Option<PathBuf>,
    digests: Mutex<HashMap<Vec<u8>, (Stamp, Digest)>>,
    /// Paths that are absent for as long as their folder has this stamp.
    absences: Mutex<HashMap<Vec<u8>, Stamp>>,
}

impl<'a> World<'a> {
    pub fn new(spec: &Spec<'a>, sandbox: &Started, layout: Layout) -> io::Result<Self> {
        let (init, chroot) = (sandbox.pid(), sandbox.chroot().map(|it| it.folder.clone()));
        let folder = chroot.clone().unwrap_or_else(|| format!("/proc/{init}/root").into());
        let root = fcntl::open(&folder, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?;
        Ok(Self {
            store: spec.store,
            proxy: spec.proxy,
            layout,
            init: Process(init),
            writers: Writers::default(),
            marked: Mutex::default(),
            root,
            chroot,
            digests: Mutex::default(),
            absences: Mutex::default(),
        })
    }

    pub fn is_writable(&self, path: &[u8]) -> bool {
        // An SDK may be mounted under `/tmp`.
        let holds = |top: &PathBuf| below(path, top).is_some();
        self.layout.writable.iter().any(holds) && !self.layout.mounts.keys().any(holds)
    }

    /// Whether it lies in a tree, and so cannot change.
    pub fn is_fixed(&self, path: &[u8]) -> bool {
        self.tree_of(path).is_some()
    }

    pub fn is_toolchain(&self, path: &[u8]) -> bool {
        self.tree_of(path).is_some_and(|(_, rest)| rest.len() == path.len())
    }

    /// The file that a process runs, under the emulator too.
    pub fn program_of(&self, process: Process) -> io::Result<Vec<u8>> {
        match process.link("exe")? {
            path if self.layout.emulator.as_ref().is_some_and(|it| it.path.as_bytes() == path) => {
                Ok(process.bytes("cmdline")?.split(|byte| *byte == 0).nth(1).unwrap_or_default().to_vec())
            }
            path => Ok(path),
        }
    }

    /// Once the sandbox has ended its mounts are gone, and their files seem absent.
    pub fn is_standing(&self) -> bool {
        if self.chroot.is_some() {
            matches!(self.init.is_alive(), Ok(true))
        } else {
            self.init.link("root").is_ok()
        }
    }

    /// The stage's processes outside a step, if they are all asleep.
    pub fn others(&self, step: Process) -> io::Result<Option<Sleepers>> {
        self.init.sleepers(step, |_| Ok(true))
    }

    /// Asks for sleepers a few times, since a step's parent may be on its way into a wait.
    pub fn quiet(&self, ask: impl Fn() -> io::Result<Option<Sleepers>>) -> io::Result<Option<Sleepers>> {
        let attempt = |number: u64| {
            std::thread::sleep(Duration::from_millis(number * number));
            ask().transpose()
        };
        (0..4).find_map(attempt).transpose()
    }

    /// A path by which engine reaches the same file.
    pub fn on_host(&self, path: &[u8]) -> PathBuf {
        std::ffi::OsString::from_vec(
            [format!("/proc/self/fd/{}", self.root.as_raw_fd()).as_bytes(), path].concat(),
        )
        .into()
    }

    /// Opens the folder that holds `path`, following no link, and gives the name in it.
    pub fn open_parent<'p>(&self, path: &'p [u8]) -> io::Result<(OwnedFd, &'p [u8])> {
        let how =
            OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
        Ok((fcntl::openat2(&self.root, relative(parent(path)), how)?, base_name(path)))
    }

    pub fn look(&self, path: &[u8], depth: Depth) -> Result<Found, Uncached> {
        if let Some([_, question @ ..]) = below(path, ANSWERS.as_ref()) {
            let answer = self.proxy.and_then(|proxy| proxy.answer(&show(question)));
            return Ok(Found { fact: answer.map_or(Fact::Absent, Fact::of_answer), stat: None });
        }
        let Found { mut fact, stat } = match self.tree_of(path) {
            Some((tree, rest)) => Found { fact: fact_of(self.node(tree, rest)?), stat: None },
            None => {
                self.look_on_disk(path).map_err(|error| uncached!("cannot read {}: {error}", show(path)))?
            }
        };
        match (&mut fact, &stat) {
            (Fact::File { content, .. }, Some(stat)) if depth == Depth::Content => {
                *content = Some(self.digest(path, stat)?)
            }
            (Fact::Folder { listing, .. }, _) if depth == Depth::Content => {
                *listing = Some(digest_of(&self.list(path)?))
            }
            _ => {}
        }
        Ok(Found { fact: fact.limited(depth), stat })
    }

    /// `folder` is what `stat` said of its folder after the moment `asked`.
    pub fn is_absent(&self, path: &[u8], folder: Option<Stamp>, asked: SystemTime) -> bool {
        if folder.is_some() && self.absences.lock().unwrap().get(path) == folder.as_ref() {
            return true;
        }
        let is_absent =
            self.look(path, Depth::Kind).or_miss().is_some_and(|found| found.fact == Fact::Absent);
        if let Some(stamp) = folder.filter(|stamp| is_absent && stamp.is_settled_at(asked)) {
            self.absences.lock().unwrap().insert(path.to_vec(), stamp);
        }
        is_absent
    }

    pub fn list(&self, path: &[u8]) -> Result<Listing, Uncached> {
        if let Some((tree, rest)) = self.tree_of(path) {
            let Some(Node::Folder(folder)) = self.node(tree, rest)? else { return Ok(Listing::new()) };
            let entry = |(name, node): (&std::ffi::OsString, &Node)| {
                (name.as_bytes().to_vec(), fact_of(Some(node.clone())).kind())
            };
            return Ok(self.store.tree(folder)?.iter().map(entry).collect());
        }
        let mut listing = Listing::new();
        for entry in fs::read_dir(self.on_host(path))? {
            let entry = entry?;
            let kind = entry.file_type()?;
            let kinds = [(kind.is_file(), b'f'), (kind.is_dir(), b'd'), (kind.is_symlink(), b'l')];
            listing
                .insert(entry.file_name().into_vec(), kinds.iter().find(|it| it.0).map_or(b's', |it| it.1));
        }
        Ok(listing)
    }

    /// Where a path leads when its links are followed, if that is a file of machine code.
    pub fn compiled_program(&self, path: &[u8]) -> io::Result<Option<Vec<u8>>> {
        let ((file, real), mut magic) = (self.follow(path, OFlag::O_NONBLOCK)?, [0; 4]);
        let is_code = io::Read::read(&mut &file, &mut magic)? == 4 && magic == *b"\x7fELF";
        Ok(is_code.then_some(real))
    }

    /// Where a folder's path leads when its links are followed.
    pub fn real_folder(&self, path: &[u8]) -> io::Result<Vec<u8>> {
        Ok(Some(self.follow(path, OFlag::O_PATH)?.1).filter(|it| it != b"/").unwrap_or_default())
    }

    /// Opens what a path leads to when its links are followed, and gives its path.
    pub fn follow(&self, path: &[u8], flag: OFlag) -> io::Result<(File, Vec<u8>)> {
        let how = OpenHow::new().flags(OFlag::O_CLOEXEC | flag).resolve(ResolveFlag::RESOLVE_IN_ROOT);
        let file = File::from(fcntl::openat2(&self.root, path, how)?);
        let real = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
        Ok((file, within(self.chroot.as_deref().unwrap_or("/".as_ref()), real)))
    }

    /// The first bytes of a file.
    pub fn read(&self, path: &[u8], most: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(4096);
        io::Read::read_to_end(&mut io::Read::take(self.open(path, OFlag::empty())?, most), &mut bytes)?;
        Ok(bytes)
    }

    /// A file's time in nanoseconds, unless it is merely when this run of the stage wrote the file.
    pub fn chosen_time(&self, stat: &FileStat) -> Option<i64> {
        let seconds = |time: SystemTime| {
            time.duration_since(UNIX_EPOCH).or_miss().map_or(0, |since| since.as_secs() as i64)
        };
        let this_run = seconds(self.layout.began) - 5..seconds(SystemTime::now()) + 5;
        (!this_run.contains(&stat.st_mtime)).then(|| modified(stat))
    }

    /// The tree that holds `path`, and the rest of the path.
    fn tree_of<'p>(&self, path: &'p [u8]) -> Option<(Digest, &'p [u8])> {
        let mounted = self.layout.mounts.iter().find_map(|(top, tree)| Some((*tree, below(path, top)?)));
        let is_live = || {
            self.is_writable(path) || [STAGES, INPUTS].iter().any(|top| below(path, top.as_ref()).is_some())
        };
        mounted.or_else(|| (!is_live()).then_some((self.layout.root, path)))
    }

    fn node(&self, tree: Digest, path: &[u8]) -> Result<Option<Node>, Uncached> {
        let mut node = Some(Node::Folder(tree));
        for name in path.split(|byte| *byte == b'/').skip(1) {
            let Some(Node::Folder(folder)) = node else { return Ok(None) };
            node = self.store.tree(folder)?.get(OsStr::from_bytes(name)).cloned();
        }
        Ok(node)
    }

    fn look_on_disk(&self, path: &[u8]) -> io::Result<Found> {
        let stat = match fstatat(&self.root, relative(path), AtFlags::AT_SYMLINK_NOFOLLOW) {
            Err(Errno::ENOENT | Errno::ENOTDIR) => return Ok(Found { fact: Fact::Absent, stat: None }),
            Err(Errno::ENAMETOOLONG) if base_name(path).len() > 255 => {
                return Ok(Found { fact: Fact::Absent, stat: None });
            }
            outcome => outcome?,
        };
        let mode = stat.st_mode & 0o7777 | if self.is_writable(path) { 0 } else { READ_ONLY };
        let fact = match stat.st_mode & libc::S_IFMT {
            libc::S_IFREG => {
                let (time, size) = (self.chosen_time(&stat), Some(stat.st_size as u64));
                Fact::File { mode, has_twin: stat.st_nlink > 1, time, size, content: None }
            }
            libc::S_IFDIR => Fact::Folder {
                mode,
                time: self.chosen_time(&stat).filter(|_| stat.st_mtime != FIXED_TIME),
                listing: None,
            },
            libc::S_IFLNK => Fact::Link(fcntl::readlinkat(&self.root, relative(path))?.into_vec()),
            _ => Fact::Special,
        };
        Ok(Found { fact, stat: Some(stat) })
    }

    /// Whether this is the fact on the path now. It is not, if the path cannot be looked at.
    pub fn holds(&self, path: &[u8], depth: Depth, fact: &Fact) -> bool {
        self.look(path, depth).or_miss().is_some_and(|now| now.fact == *fact)
    }

    fn digest(&self, path: &[u8], stat: &FileStat) -> Result<Digest, Uncached> {
        if let (Some(copied), Some([_, inner @ ..])) = (&self.layout.copied, below(path, BUILD.as_ref()))
            && let Some(digest) = copied.digest_of(inner, stat)
        {
            return Ok(digest);
        }
        let (expected, now) = (Stamp::from_stat(stat), SystemTime::now());
        if let Some((_, digest)) =
            self.digests.lock().unwrap().get(path).filter(|(stamp, _)| *stamp == expected)
        {
            return Ok(*digest);
        }
        // It may have become a link or a pipe: follow nothing, and wait for nothing.
        let file = self.open(path, OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK)?;
        let digest = Digest::of_file(&file, stat.st_size as u64);
        if Stamp::of(&file.metadata()?) != expected {
            return Err(changed(path));
        }
        let digest = digest?;
        if expected.is_settled_at(now) {
            self.digests.lock().unwrap().insert(path.to_vec(), (expected, digest));
        }
        Ok(digest)
    }

    fn open(&self, path: &[u8], flags: OFlag) -> io::Result<File> {
        Ok(fcntl::openat(&self.root, relative(path), flags | OFlag::O_CLOEXEC, Mode::empty())?.into())
    }
}

pub(super) fn modified(stat: &FileStat) -> i64 {
    stat.st_mtime.saturating_mul(SECOND).saturating_add(stat.st_mtime_nsec)
}

fn relative(path: &[u8]) -> &[u8] {
    path.get(1..).unwrap_or(b".")
}
