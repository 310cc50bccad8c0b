//! From a tree in the store to files on disk.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, FileTimes, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, UNIX_EPOCH};

use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{UtimensatFlags, utimensat};
use nix::sys::time::TimeSpec;
use rayon::prelude::*;

use crate::blobs::LARGE;
use crate::error::During;
use crate::hashing::holds;
use crate::{Costless, Digest, Node, Result, Store, remove_all};

/// The time of every checked-out file, in seconds since 1970. It is 1980-01-02, a day after the
/// earliest that a zip file can hold, so that it is valid in any time zone.
pub const FIXED_TIME: i64 = 315_619_200;

static USER: LazyLock<u32> = LazyLock::new(|| nix::unistd::geteuid().as_raw());

/// The files of another output, by their digest and whether they can be run.
pub(crate) type Twins = HashMap<(Digest, bool), PathBuf>;

#[derive(Clone, Copy)]
pub(crate) enum Style<'a> {
    /// Private files that the caller may change.
    Writable,
    /// For a read-only mount. Large files are hard links to their blobs. The modes allow writing,
    /// so that a script's copy of an input can be changed.
    Mounted,
    /// The same for a tree that is about to be handed over to this user.
    Lent(u32),
    /// Files with read-only modes: an edit by hand is hard to make, and harms no blob that was made here.
    /// They are hard links to their twins.
    Shown(&'a Twins),
}

impl Store {
    /// Writes a tree into the existing, empty folder `destination`, as files that may be changed.
    pub fn checkout(&self, root: Digest, destination: &Path) -> Result<()> {
        self.lay_out(None, root, destination, Style::Writable).map(drop)
    }

    /// As [`Store::checkout`], for files that nothing can write to. They may share storage with blobs.
    pub fn checkout_shared(&self, root: Digest, destination: &Path) -> Result<()> {
        self.lay_out(None, root, destination, Style::Mounted).map(drop)
    }

    /// Gives the number of files, plus the KiB of those that are no links to blobs. If the folder holds the tree `old`, it writes only what differs.
    pub(crate) fn lay_out(
        &self,
        old: Option<Digest>,
        root: Digest,
        destination: &Path,
        style: Style,
    ) -> Result<u64> {
        self.check_extent(root)?;
        let mut plan = Plan { is_partial: old.is_some(), ..Plan::default() };
        self.make_folders(old, root, destination.to_owned(), &mut plan)?;
        self.gather(plan.files.iter().map(|file| (file.digest, file.size)));
        let write = |file: &Planned| self.make_file(file, style);
        if plan.files.len() > 16 || plan.files.iter().filter(|it| it.may_link).count() > 1 {
            plan.files.par_iter().try_for_each(write)?;
        } else {
            plan.files.iter().try_for_each(write)?;
        }
        plan.dated.iter().try_for_each(|path| fix_time_at(path))?;
        let is_copy = |it: &&Planned| !it.may_link || matches!(style, Style::Shown(_));
        Ok(plan.files.len() as u64 + (plan.files.iter().filter(is_copy).map(|it| it.size).sum::<u64>() >> 10))
    }

    fn make_folders(
        &self,
        old: Option<Digest>,
        digest: Digest,
        folder: PathBuf,
        plan: &mut Plan,
    ) -> Result<()> {
        // The caller's umask must not show.
        fs::set_permissions(&folder, Permissions::from_mode(0o755)).during("write", &folder)?;
        let (before, now) =
            (old.map(|it| self.tree(it)).transpose()?.unwrap_or_default(), self.tree(digest)?);
        let stay = |old: &Node, new: Option<&Node>| {
            Some(old) == new || matches!((old, new), (Node::Folder(_), Some(Node::Folder(_))))
        };
        for (name, _) in before.iter().filter(|(name, old)| !stay(old, now.get(*name))) {
            remove_all(&folder.join(name)).during("remove", &folder.join(name))?;
        }
        for (name, node) in now.iter().filter(|(name, node)| before.get(*name) != Some(node)) {
            let path = folder.join(name);
            match *node {
                Node::File { digest, size, executable } => {
                    // Programs such as `tar` and `cp -a` notice when two names have one inode.
                    let is_alone = || {
                        !plan.is_partial
                            || self.blob_path(digest).metadata().or_miss().is_some_and(|it| it.nlink() == 1)
                    };
                    let is_first = plan.digests.insert(digest);
                    let may_link = size >= LARGE && is_first && is_alone();
                    plan.files.push(Planned { path, digest, size, executable, is_first, may_link });
                }
                Node::Link(ref target) => {
                    symlink(target, &path).during("create", &path)?;
                    plan.dated.push(path);
                }
                Node::Folder(inner) => {
                    let old = if let Some(Node::Folder(old)) = before.get(name) { Some(*old) } else { None };
                    if old.is_none() {
                        fs::create_dir(&path).during("create", &path)?;
                    }
                    self.make_folders(old, inner, path, plan)?;
                }
            }
        }
        plan.dated.push(folder);
        Ok(())
    }

    fn make_file(&self, planned: &Planned, style: Style) -> Result<()> {
        let Planned { ref path, digest, executable, may_link, .. } = *planned;
        let mode = mode(executable) & if matches!(style, Style::Shown(_)) { 0o555 } else { 0o777 };
        if matches!(style, Style::Mounted | Style::Lent(_)) && may_link {
            let blob = self.blob_path(digest);
            // A stage can see who owns a file, and all of a file's names have one owner.
            let is_own = |found: &fs::Metadata| match style {
                Style::Lent(owner) => found.uid() == owner || found.nlink() == 1,
                _ => found.uid() == *USER,
            };
            let fits = fs::metadata(&blob)
                .or_miss()
                .is_some_and(|it| it.mode() & 0o7777 == mode && it.mtime() == FIXED_TIME && is_own(&it));
            if fits && fs::hard_link(&blob, path).is_ok() {
                return match self.vouches_for(digest) {
                    true => Ok(()),
                    false => self.check_file(digest, &File::open(path).during("read", path)?),
                };
            }
        }
        if let Style::Shown(twins) = style
            && !self.is_wary()
            && (matches!(self.share(planned, mode), Ok(true)) || link_to_twin(twins, planned, mode))
        {
            return Ok(());
        }
        if !matches!(style, Style::Writable) {
            self.grow(planned.size);
        }
        self.write_file(digest, mode, path)
    }

    pub(crate) fn write_file(&self, digest: Digest, mode: u32, path: &Path) -> Result<()> {
        let file =
            OpenOptions::new().write(true).create_new(true).mode(mode).open(path).during("create", path)?;
        self.write_blob(digest, &file, path)?;
        file.set_permissions(Permissions::from_mode(mode)).and(fix_time(&file)).during("write", path)?;
        if mode & 0o100 != 0 { wait_until_runnable(file, path) } else { close(file) }.during("write", path)
    }

    /// Links the file to its blob, if that has just been supplied and no other view has it.
    fn share(&self, planned: &Planned, mode: u32) -> io::Result<bool> {
        if planned.executable || !self.replaceable.lock().unwrap().remove(&planned.digest) {
            return Ok(false);
        }
        let blob = self.blob_path(planned.digest);
        let file = File::open(&blob)?;
        if file.metadata()?.nlink() > 1 {
            return Ok(false);
        }
        file.set_permissions(Permissions::from_mode(mode)).and(fix_time(&file))?;
        fs::hard_link(blob, &planned.path).map(|()| true)
    }
}

/// A twin may have been edited by hand, so it is read.
fn link_to_twin(twins: &Twins, planned: &Planned, mode: u32) -> bool {
    let Planned { ref path, digest, executable, is_first, .. } = *planned;
    if !is_first || twins.get(&(digest, executable)).is_none_or(|twin| fs::hard_link(twin, path).is_err()) {
        return false;
    }
    let fits = |it: fs::Metadata| it.mode() == libc::S_IFREG | mode && it.mtime() == FIXED_TIME;
    let is_right = path.symlink_metadata().or_miss().is_some_and(fits) && holds(path, digest);
    if !is_right {
        fs::remove_file(path).or_do_without();
    }
    is_right
}

#[derive(Default)]
struct Plan {
    /// Whether the folder has other files already.
    is_partial: bool,
    files: Vec<Planned>,
    digests: HashSet<Digest>,
    /// Links and folders, which get their time last.
    dated: Vec<PathBuf>,
}

struct Planned {
    path: PathBuf,
    digest: Digest,
    size: u64,
    executable: bool,
    /// Whether no earlier file of the plan has these bytes.
    is_first: bool,
    may_link: bool,
}

pub(crate) fn mode(executable: bool) -> u32 {
    if executable { 0o755 } else { 0o644 }
}

pub(crate) fn fix_time(file: &File) -> io::Result<()> {
    let time = UNIX_EPOCH + Duration::from_secs(FIXED_TIME as u64);
    file.set_times(FileTimes::new().set_accessed(time).set_modified(time))
}

pub(crate) fn fix_time_at(path: &Path) -> Result<()> {
    let time = TimeSpec::new(FIXED_TIME, 0);
    utimensat(AT_FDCWD, path, &time, &time, UtimensatFlags::NoFollowSymlink).during("write", path)
}

/// A file system on a network may tell of a failed write only now.
pub(crate) fn close(written: File) -> io::Result<()> {
    Ok(nix::unistd::close(written)?)
}

/// Closes a program that was just written, and returns when it can be run.
///
/// If another thread forked meanwhile, its child holds the descriptor for a moment, and running the
/// program would fail with "Text file busy". A lock that was taken through it lasts just as long.
pub fn wait_until_runnable(written: File, path: &Path) -> io::Result<()> {
    if written.lock().is_err() {
        return close(written);
    }
    close(written)?;
    File::open(path)?.lock_shared()
}
