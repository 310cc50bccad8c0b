//! Folders that finished work has left, from which the next copy of a similar tree is made.
//!
//! Nothing in such a *spare* is believed. A file stays only if it still has the stamp that it got when it was written,
//! and all else is taken out. A write through a memory map need not change the stamp, but making the map marks the
//! file as read. So a file that has been read is hashed as well.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use nix::dir::Dir;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag};
use nix::sys::stat::{FileStat, Mode, fstatat};
use nix::sys::statfs::{BTRFS_SUPER_MAGIC, EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, statfs};
use nix::sys::statvfs::FsFlags;
use rayon::prelude::*;

use crate::census::{SPARES, space};
use crate::checkout::{fix_time_at, mode};
use crate::error::During;
use crate::hashing::holds;
use crate::seal::BOOT;
use crate::stat_cache::{Seen, SeenFolder, await_tick};
use crate::view::view_key;
use crate::{Costless, Digest, FIXED_TIME, Node, Result, Stamp, Store, Table, remove_all};

/// By a spare's name: the boot's id, and its files as they were written. The first copy in a role leaves `None`.
const COPIES: Table<Option<(Vec<u8>, SeenFolder)>> = Table::new("spare-1");

/// A writable copy of a tree, as it was made.
pub struct Copied {
    name: Digest,
    files: SeenFolder,
    is_new: bool,
}

impl Copied {
    /// That of the file at this path in the copy, if nothing has read it or written to it.
    pub fn digest_of(&self, path: &[u8], now: &FileStat) -> Option<Digest> {
        let mut folder = &self.files;
        for name in path.split(|byte| *byte == b'/') {
            match folder.find(name)? {
                Seen::Folder(inner) => folder = inner,
                Seen::File(stamp, digest) => {
                    return (*stamp == Stamp::from_stat(now) && is_unread(now)).then_some(*digest);
                }
            }
        }
        None
    }
}

impl Store {
    /// As [`Store::checkout`], for one of a series of similar trees, such as one source after each edit. From the
    /// second tree in this role on, it gives what [`Store::keep_spare`] needs.
    pub fn checkout_as(&self, root: Digest, destination: &Path, role: Digest) -> Result<Option<Copied>> {
        let name = view_key(SPARES, role);
        let Some(last) = self.peek(&COPIES, name).filter(|_| shows_each_write(destination)) else {
            self.put(&COPIES, name, &None).or_do_without();
            return self.checkout(root, destination).map(|()| None);
        };
        self.check_extent(root)?;
        let rubbish = self.scratch()?;
        let renewal = Renewal { store: self, rubbish: rubbish.path(), count: 0.into() };
        let last = last.filter(|(boot, _)| *boot == *BOOT && self.take_spare(name, destination));
        let renewed =
            last.and_then(|(_, last)| renewal.folder(root, destination, true, Some(&last)).or_miss());
        let is_new = renewed.is_none();
        let afresh = || {
            self.gather_tree(root)
                .and_then(|()| renewal.folder(root, destination, destination.exists(), None))
        };
        let mut files = renewed.map_or_else(afresh, Ok)?;
        forget_since(&mut files, next_tick(rubbish.path())?);
        self.discard(rubbish.path());
        let record = Some((BOOT.clone(), files));
        self.put(&COPIES, name, &record).or_do_without();
        Ok(record.map(|(_, files)| Copied { name, files, is_new }))
    }

    /// Moves a copy, with all that has been done to it, to where the next one in its role finds it.
    pub fn keep_spare(&self, folder: &Path, copied: &Copied) -> Result<()> {
        if let Some(_claim) = self.try_claim(copied.name)? {
            let place = self.view_path(SPARES, copied.name);
            self.discard(&place);
            if copied.is_new {
                self.grow(space(folder, &folder.metadata().during("read", folder)?, &mut Vec::new()));
            }
            self.publish(folder, &place)?;
        }
        Ok(())
    }

    /// The claim keeps out a collection that is removing it.
    fn take_spare(&self, name: Digest, destination: &Path) -> bool {
        let claim = self.try_claim(name).or_miss().flatten();
        claim.is_some_and(|_held| fs::rename(self.view_path(SPARES, name), destination).is_ok())
    }
}

/// Makes a folder equal to a new copy.
struct Renewal<'a> {
    store: &'a Store,
    /// What is in the way goes here, to be removed later.
    rubbish: &'a Path,
    count: AtomicU64,
}

impl Renewal<'_> {
    /// A folder stays if it is plain and there is a `last`, which says what was put into it.
    fn folder(
        &self,
        digest: Digest,
        path: &Path,
        is_there: bool,
        last: Option<&SeenFolder>,
    ) -> Result<SeenFolder> {
        let (last, mut folder) = match last.filter(|_| is_there).and_then(|it| Some((it, open_plain(path)?)))
        {
            Some((last, folder)) => (Some(last), folder),
            None => {
                self.clear(path, is_there)?;
                fs::create_dir(path).during("create", path)?;
                fs::set_permissions(path, Permissions::from_mode(0o755)).during("write", path)?;
                (None, open(path).during("list", path)?)
            }
        };
        let (tree, mut present) = (self.store.tree(digest)?, HashSet::new());
        for entry in Vec::from_iter(folder.iter()) {
            let entry = entry.during("list", path)?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            match tree.get_key_value(name) {
                Some((name, _)) => drop(present.insert(name)),
                None => self.clear(&path.join(name), name != "." && name != "..")?,
            }
        }
        let folder = folder.as_fd();
        let renew = |(name, node): (&OsString, &Node)| {
            let (path, is_there) = (path.join(name), present.contains(name));
            let seen = match (node, last.and_then(|it| it.find(name.as_bytes()))) {
                (Node::Link(target), _) => {
                    self.clear(&path, is_there)?;
                    symlink(target, &path).during("create", &path)?;
                    return fix_time_at(&path).map(|()| None);
                }
                (Node::Folder(inner), Some(Seen::Folder(last))) => {
                    Seen::Folder(self.folder(*inner, &path, is_there, Some(last))?)
                }
                (Node::Folder(inner), _) => Seen::Folder(self.folder(*inner, &path, is_there, None)?),
                (&Node::File { digest, executable, .. }, last) => {
                    let look = || fstatat(folder, name.as_os_str(), AtFlags::AT_SYMLINK_NOFOLLOW);
                    let is_as_written = |now: &FileStat| {
                        matches!(last, Some(Seen::File(stamp, had)) if (*stamp, *had) == (Stamp::from_stat(now), digest))
                            && now.st_mode == libc::S_IFREG | mode(executable)
                    };
                    let now = match is_there.then(look).and_then(|it| it.or_miss()).filter(is_as_written) {
                        Some(now) if is_unread(&now) => Ok(now),
                        Some(_) if holds(&path, digest) => fix_time_at(&path).map(|()| look())?,
                        _ => {
                            self.clear(&path, is_there)?;
                            self.store.write_file(digest, mode(executable), &path).map(|()| look())?
                        }
                    };
                    Seen::File(Stamp::from_stat(&now.during("read", &path)?), digest)
                }
            };
            Ok(Some((name.as_bytes().to_vec(), seen)))
        };
        let entries = Vec::from_iter(&*tree).into_par_iter().filter_map(|entry| renew(entry).transpose());
        let entries = entries.collect::<Result<_>>()?;
        fix_time_at(path).map(|()| SeenFolder { digest, entries })
    }

    /// Takes away what is at `path`. Where case does not count, a name that was not listed may be another entry's.
    fn clear(&self, path: &Path, is_there: bool) -> Result<()> {
        if !is_there {
            return Ok(());
        }
        let aside = self.rubbish.join(self.count.fetch_add(1, Ordering::Relaxed).to_string());
        // A read-only folder cannot be moved.
        fs::rename(path, aside).or_else(|_| remove_all(path)).during("remove", path)
    }
}

fn open(path: &Path) -> nix::Result<Dir> {
    Dir::openat(AT_FDCWD, path, OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC, Mode::empty())
}

/// A folder's stamp changes with its entries, so this looks at what else a program may have given it.
fn open_plain(path: &Path) -> Option<Dir> {
    let (folder, mut names) = (open(path).or_miss()?, [0u8; 256]);
    let length = match rustix::fs::flistxattr(&folder, &mut names[..]) {
        Err(rustix::io::Errno::NOTSUP) => 0,
        length => length.or_miss()?,
    };
    let is_the_systems = |name: &[u8]| name.is_empty() || name == b"security.selinux";
    let is_plain = nix::sys::stat::fstat(&folder).or_miss()?.st_mode == libc::S_IFDIR | 0o755
        && names[..length].split(|byte| *byte == 0).all(is_the_systems);
    is_plain.then_some(folder)
}

fn is_unread(file: &FileStat) -> bool {
    file.st_atime == FIXED_TIME
}

/// Whether it notes reads, or is known to note a write through a memory map.
fn shows_each_write(folder: &Path) -> bool {
    statfs(folder).or_miss().is_some_and(|disk| {
        !disk.flags().contains(FsFlags::ST_NOATIME)
            || [EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC].contains(&disk.filesystem_type())
    })
}

/// File times move in ticks, so a file could change unseen in the tick in which it was written. This touches `probe`
/// until a tick has passed, unless that takes longer than any of the kernel's does.
fn next_tick(probe: &Path) -> Result<Stamp> {
    let touch = || fix_time_at(probe).and_then(|()| Ok(Stamp::of(&probe.metadata().during("read", probe)?)));
    let first = touch()?;
    await_tick(touch, |now| first.is_before(*now))
}

fn forget_since(folder: &mut SeenFolder, moment: Stamp) {
    folder.entries.retain_mut(|(_, seen)| match seen {
        Seen::File(stamp, _) => stamp.is_before(moment),
        Seen::Folder(inner) => {
            forget_since(inner, moment);
            true
        }
    });
}
