//! From files on disk to a tree in the store, in parallel.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::SystemTime;

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{self, AtFlags, OFlag};
use nix::sys::stat::{FileStat, Mode, fstatat};
use rayon::prelude::*;

use crate::blobs::Intake;
use crate::error::During;
use crate::stat_cache::{STAT_CACHE, Seen, SeenFolder};
use crate::{Digest, Error, Node, Result, Selection, Stamp, Store, tree};

/// How to import a folder. The default takes all of it, and remembers nothing.
#[derive(Clone, Copy)]
pub struct Import<'a> {
    pub selection: &'a Selection,
    /// Asked with each selected path, relative to the folder, and whether it is a folder.
    pub admit: Option<&'a Admit<'a>>,
    /// Asked with each folder that ends up empty. By default they stay.
    pub drop_if_empty: Option<&'a (dyn Fn(&Path) -> bool + Sync)>,
    /// The name under which the files' stamps are kept for the next import.
    pub stat_cache: Option<Digest>,
    /// Stores the folders but not the files' contents: enough to fingerprint and compare.
    pub hash_only: bool,
}

type Admit<'a> = dyn Fn(&Path, bool) -> bool + Sync + 'a;

impl Default for Import<'_> {
    fn default() -> Self {
        Self {
            selection: &Selection::Everything,
            admit: None,
            drop_if_empty: None,
            stat_cache: None,
            hash_only: false,
        }
    }
}

impl Store {
    /// Stores the folder at `path`, and gives its digest.
    pub fn import(&self, path: &Path, how: Import) -> Result<Digest> {
        let intake = if how.hash_only { Intake::HashOnly } else { Intake::Copy };
        self.scan(path, how, intake)
    }

    /// Like [`Store::import`], for a folder of the caller's own that is about to be removed:
    /// large files are moved out of it, and modes that forbid reading are overridden.
    pub fn adopt(&self, path: &Path) -> Result<Digest> {
        fs::set_permissions(path, Permissions::from_mode(0o700)).during("read", path)?;
        self.scan(path, Import::default(), Intake::Move)
    }

    fn scan(&self, root: &Path, how: Import, intake: Intake) -> Result<Digest> {
        // What is known of a hashed file does not show that its content is stored.
        let cache =
            how.stat_cache.map(|name| Digest::of_fields("stat", [name.as_ref(), &[how.hash_only.into()]]));
        let before = cache.filter(|_| !self.is_wary()).and_then(|name| self.get(&STAT_CACHE, name));
        let scan = Scan {
            store: self,
            root,
            how,
            intake,
            started: SystemTime::now(),
            learned: false.into(),
            entries: 0.into(),
        };
        let (now, _) = scan.folder(Path::new(""), how.selection, before.as_ref(), 0)?;
        if let Some(name) = cache
            && scan.learned.into_inner()
        {
            self.set(&STAT_CACHE, name, &now)?;
        }
        Ok(now.digest)
    }
}

struct Scan<'a> {
    store: &'a Store,
    root: &'a Path,
    how: Import<'a>,
    intake: Intake,
    started: SystemTime,
    /// Whether the stat cache is out of date.
    learned: AtomicBool,
    entries: AtomicU64,
}

/// An entry of the folder that is being scanned.
struct Found<'a> {
    name: Vec<u8>,
    selection: &'a Selection,
    stat: FileStat,
    node: Option<Node>,
    seen: Option<Seen>,
}

impl Scan<'_> {
    /// Also says whether the folder is empty.
    fn folder(
        &self,
        relative: &Path,
        selection: &Selection,
        before: Option<&SeenFolder>,
        depth: usize,
    ) -> Result<(SeenFolder, bool)> {
        let path = self.root.join(relative);
        if depth > tree::MAX_DEPTH {
            return Err(Error::TooDeep(path));
        }
        let mut entries = self.list(&path, relative, selection)?;
        if self.entries.fetch_add(entries.len() as u64, Ordering::Relaxed) + entries.len() as u64
            > tree::MAX_ENTRIES
        {
            return Err(Error::TooMany(self.root.display().to_string()));
        } else if let Some(long) =
            entries.iter().find(|it| relative.as_os_str().len() + it.name.len() >= tree::MAX_PATH)
        {
            return Err(Error::TooLong(path.join(OsStr::from_bytes(&long.name))));
        }

        let mut slow = Vec::new();
        for entry in &mut entries {
            match before.and_then(|before| before.find(&entry.name)) {
                Some(&Seen::File(stamp, digest)) if stamp == Stamp::from_stat(&entry.stat) => {
                    let (size, executable) = (entry.stat.st_size as u64, entry.stat.st_mode & 0o100 != 0);
                    entry.node = Some(Node::File { digest, size, executable });
                    entry.seen = Some(Seen::File(stamp, digest));
                }
                seen => slow.push((entry, seen)),
            }
        }
        // Waking another thread costs more than a few links or small files do.
        let weight = |stat: &FileStat| match stat.st_mode & libc::S_IFMT {
            libc::S_IFLNK => 0,
            libc::S_IFDIR => 4,
            _ => 1 + stat.st_size / 16384,
        };
        if slow.len() > 1 && slow.iter().map(|(entry, _)| weight(&entry.stat)).sum::<i64>() > 32 {
            slow.into_par_iter().try_for_each(|(entry, seen)| self.read(entry, relative, seen, depth))?;
        } else {
            slow.into_iter().try_for_each(|(entry, seen)| self.read(entry, relative, seen, depth))?;
        }

        entries.retain(|entry| entry.node.is_some() || entry.seen.is_some());
        let nodes = entries.iter().filter_map(|entry| Some((entry.name.as_slice(), entry.node.as_ref()?)));
        let is_empty = nodes.clone().next().is_none();
        let bytes = tree::encode(nodes);
        let digest = Digest::of(&bytes);
        if before.is_none_or(|before| before.digest != digest) {
            self.store.keep_bytes(digest, &bytes)?;
            self.learned.store(true, Ordering::Relaxed);
        }
        let mut seen = Vec::with_capacity(entries.len());
        seen.extend(entries.into_iter().filter_map(|entry| Some((entry.name, entry.seen?))));
        Ok((SeenFolder { digest, entries: seen }, is_empty))
    }

    /// The admitted entries, in the order of their names.
    fn list<'s>(&self, path: &Path, relative: &Path, selection: &'s Selection) -> Result<Vec<Found<'s>>> {
        let flags = OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
        match selection {
            Selection::Everything => {
                let mut folder = Dir::open(path, flags, Mode::empty()).during("list", path)?;
                let mut names = Vec::new();
                for entry in folder.iter() {
                    let entry = entry.during("list", path)?;
                    if tree::is_valid_name(entry.file_name().to_bytes()) {
                        names.push(entry.file_name().to_bytes().to_vec());
                    }
                }
                names.sort_unstable();
                self.stat_each(&folder, relative, names.into_iter().map(|name| (name, selection)))
            }
            Selection::Only(names) => {
                // A folder on the way to a tool may allow no listing, as home folders often do not.
                let folder = fcntl::open(path, flags | OFlag::O_PATH, Mode::empty()).during("open", path)?;
                self.stat_each(&folder, relative, names.iter().map(|(name, inner)| (name.clone(), inner)))
            }
        }
    }

    fn stat_each<'s>(
        &self,
        folder: &impl AsFd,
        relative: &Path,
        names: impl ExactSizeIterator<Item = (Vec<u8>, &'s Selection)>,
    ) -> Result<Vec<Found<'s>>> {
        let mut entries = Vec::with_capacity(names.len());
        let mut path = relative.to_owned();
        for (name, selection) in names {
            let stat = match fstatat(folder, name.as_slice(), AtFlags::AT_SYMLINK_NOFOLLOW) {
                Ok(stat) => stat,
                Err(Errno::ENOENT) => continue,
                Err(error) => {
                    return Err(error)
                        .during("read", &self.root.join(relative).join(OsStr::from_bytes(&name)));
                }
            };
            if let Some(admit) = self.how.admit {
                path.clear();
                path.extend([relative.as_os_str(), OsStr::from_bytes(&name)]);
                if !admit(&path, stat.st_mode & libc::S_IFMT == libc::S_IFDIR) {
                    continue;
                }
            }
            entries.push(Found { name, selection, stat, node: None, seen: None });
        }
        Ok(entries)
    }

    /// Fills in an entry that the stat cache could not answer for.
    fn read(&self, entry: &mut Found, parent: &Path, before: Option<&Seen>, depth: usize) -> Result<()> {
        let relative = parent.join(OsStr::from_bytes(&entry.name));
        let path = self.root.join(&relative);
        let mode = entry.stat.st_mode;
        let allow = |bits: u32| match self.intake == Intake::Move && mode & bits != bits {
            true => {
                fs::set_permissions(&path, Permissions::from_mode(mode & 0o777 | bits)).during("read", &path)
            }
            false => Ok(()),
        };
        match mode & libc::S_IFMT {
            libc::S_IFREG => {
                allow(0o400)?;
                let (node, stamp) = self.store.take_file(&path, self.intake)?;
                if let Node::File { digest, .. } = node
                    && stamp.is_settled_at(self.started)
                {
                    entry.seen = Some(Seen::File(stamp, digest));
                    self.learned.store(true, Ordering::Relaxed);
                }
                entry.node = Some(node);
            }
            libc::S_IFLNK => entry.node = Some(Node::Link(fs::read_link(&path).during("read", &path)?)),
            libc::S_IFDIR => {
                allow(0o700)?;
                let before = match before {
                    Some(Seen::Folder(folder)) => Some(folder),
                    _ => None,
                };
                let (seen, is_empty) = self.folder(&relative, entry.selection, before, depth + 1)?;
                if !(is_empty && self.how.drop_if_empty.is_some_and(|drop| drop(&relative))) {
                    entry.node = Some(Node::Folder(seen.digest));
                }
                entry.seen = Some(Seen::Folder(seen));
            }
            libc::S_IFIFO => return Err(Error::Special { path, kind: "a named pipe" }),
            libc::S_IFSOCK => return Err(Error::Special { path, kind: "a socket" }),
            _ => return Err(Error::Special { path, kind: "a device" }),
        }
        Ok(())
    }
}
