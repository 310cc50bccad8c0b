//! What `stat` says of all that lies under a path. While two snapshots are equal, nothing was written between them.

use std::ffi::OsStr;
use std::os::fd::AsFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, bail};
use bincode::Encode;
use engine_store::Stamp;
use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, readlinkat};
use nix::sys::stat::{FileStat, Mode, fstatat};
use nix::unistd::{AccessFlags, Gid, Uid, faccessat, getegid, geteuid, getgroups};
use rayon::prelude::*;

const MAX_DEPTH: usize = 200;

static USER: LazyLock<(Uid, Vec<Gid>)> =
    LazyLock::new(|| (geteuid(), getgroups().into_iter().flatten().chain([getegid()]).collect()));

#[derive(PartialEq, Encode)]
pub(super) enum Snapshot {
    File {
        stamp: Stamp,
        executable: bool,
    },
    Link {
        stamp: Stamp,
        target: Vec<u8>,
    },
    /// Its stamp shows a file that was made in it and removed again. Its entries are in order.
    Folder {
        stamp: Stamp,
        is_mount: bool,
        entries: Vec<(Vec<u8>, Snapshot)>,
    },
    /// A socket, a pipe, a device, or something that a stage may not read. It has no fingerprint, so it is covered up.
    Opaque {
        is_folder: bool,
    },
}

impl Snapshot {
    pub fn take(path: &Path) -> Result<Self> {
        let found = Self::look(&AT_FDCWD, path.as_os_str().as_bytes(), None);
        let (mut top, device) = found.with_context(|| format!("cannot read {}", path.display()))?;
        top.fill(path, device, 0)?;
        Ok(top)
    }

    /// Leaves a folder empty. Also gives the device that it lies on.
    fn look(folder: &impl AsFd, name: &[u8], device: Option<u64>) -> nix::Result<(Self, u64)> {
        let stat = fstatat(folder, name, AtFlags::AT_SYMLINK_NOFOLLOW)?;
        let stamp = Stamp::from_stat(&stat);
        let allows = |access| allows(folder, name, &stat, access);
        let found = match stat.st_mode & libc::S_IFMT {
            libc::S_IFLNK => Self::Link { stamp, target: readlinkat(folder, name)?.into_vec() },
            libc::S_IFREG if allows(AccessFlags::R_OK) => {
                Self::File { stamp, executable: stat.st_mode & 0o111 != 0 }
            }
            libc::S_IFDIR if allows(AccessFlags::R_OK | AccessFlags::X_OK) => {
                let is_mount = device.is_some_and(|outer| outer != stat.st_dev);
                Self::Folder { stamp, is_mount, entries: Vec::new() }
            }
            kind => Self::Opaque { is_folder: kind == libc::S_IFDIR },
        };
        Ok((found, stat.st_dev))
    }

    fn fill(&mut self, path: &Path, device: u64, depth: usize) -> Result<()> {
        let Self::Folder { entries, .. } = self else { return Ok(()) };
        if depth > MAX_DEPTH {
            bail!("{} lies more than {MAX_DEPTH} folders deep", path.display());
        }
        let mut found = match list(path, device) {
            // It is gone, which the stamp of its parent will show.
            Err(Errno::ENOENT | Errno::ENOTDIR) => Vec::new(),
            outcome => outcome.with_context(|| format!("cannot list {}", path.display()))?,
        };
        let folders: Vec<_> =
            found.iter_mut().filter(|(_, it, _)| matches!(it, Self::Folder { .. })).collect();
        let fill = |(name, inner, device): &mut (Vec<u8>, Self, u64)| {
            inner.fill(&path.join(OsStr::from_bytes(name)), *device, depth + 1)
        };
        // Waking other threads costs more than a few folders do.
        match folders.len() > 3 {
            true => folders.into_par_iter().try_for_each(fill)?,
            false => folders.into_iter().try_for_each(fill)?,
        }
        *entries = found.into_iter().map(|(name, inner, _)| (name, inner)).collect();
        Ok(())
    }

    pub fn stamp(&self) -> Option<Stamp> {
        match self {
            Self::File { stamp, .. } | Self::Link { stamp, .. } | Self::Folder { stamp, .. } => Some(*stamp),
            Self::Opaque { .. } => None,
        }
    }

    /// The entries, at any depth and with this one, that are `wanted` by their name and state.
    pub fn select(&self, path: &Path, wanted: &impl Fn(&[u8], &Self) -> bool) -> Vec<(PathBuf, &Self)> {
        let mut found = Vec::new();
        let mut pending = vec![(path.to_owned(), self)];
        if wanted(path.file_name().unwrap_or_default().as_bytes(), self) {
            found.push((path.to_owned(), self));
        }
        while let Some((folder, snapshot)) = pending.pop() {
            let Self::Folder { entries, .. } = snapshot else { continue };
            for (name, inner) in entries {
                let entry = || (folder.join(OsStr::from_bytes(name)), inner);
                found.extend(wanted(name, inner).then(entry));
                pending.extend(matches!(inner, Self::Folder { .. }).then(entry));
            }
        }
        found
    }

    /// The innermost path at which two snapshots of `path` differ.
    pub fn difference(&self, other: &Self, path: &Path) -> Option<PathBuf> {
        if let (Self::Folder { entries: ours, .. }, Self::Folder { entries: theirs, .. }) = (self, other) {
            for at in 0..ours.len().max(theirs.len()) {
                match (ours.get(at), theirs.get(at)) {
                    (a, b) if a == b => {}
                    (Some(a), Some(b)) if a.0 == b.0 => {
                        return a.1.difference(&b.1, &path.join(OsStr::from_bytes(&a.0)));
                    }
                    (a, b) => {
                        let name = a.into_iter().chain(b).map(|(name, _)| name).min()?;
                        return Some(path.join(OsStr::from_bytes(name)));
                    }
                }
            }
        }
        (self != other).then(|| path.to_owned())
    }
}

fn list(path: &Path, device: u64) -> nix::Result<Vec<(Vec<u8>, Snapshot, u64)>> {
    let mut folder =
        Dir::open(path, OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC, Mode::empty())?;
    let mut names: Vec<_> =
        folder.iter().map(|entry| Ok(entry?.file_name().to_bytes().to_vec())).collect::<nix::Result<_>>()?;
    names.retain(|name| name != b"." && name != b"..");
    names.sort_unstable();
    let mut entries = Vec::with_capacity(names.len());
    for name in names {
        match Snapshot::look(&folder, &name, Some(device)) {
            Ok((found, device)) => entries.push((name, found, device)),
            Err(Errno::ENOENT) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(entries)
}

/// Whether a stage has this access. It is the caller, without the powers that root has.
fn allows(folder: &impl AsFd, name: &[u8], stat: &FileStat, access: AccessFlags) -> bool {
    let (user, groups) = &*USER;
    let shift = match (stat.st_uid == user.as_raw(), groups.contains(&Gid::from_raw(stat.st_gid))) {
        (true, _) => 6,
        (_, true) => 3,
        _ => 0,
    };
    let bits = access.bits() as u32;
    // An access control list may grant what the mode does not.
    (stat.st_mode >> shift) & bits == bits
        || (!user.is_root() && faccessat(folder, name, access, AtFlags::AT_EACCESS).is_ok())
}
