//! Makes a chroot's files act as if they were mounted.
//!
//! A call gets the error that a read-only mount would give it. One whose path leads through `/proc` or a device,
//! which the chroot lacks, is made by engine instead.

use std::ffi::{CString, OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use engine_store::{Costless, MAX_LINKS};
use libc::*;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, OpenHow, ResolveFlag, fcntl, openat2, readlinkat};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::stat::Mode;
use nix::unistd::Pid;

use super::calls::{FileCall, Flags, Memory, Name, Use};
use super::{Question, Verdict, is_inside};
use crate::layout::HOST_NAME;
use crate::step::kernel::{Gift, Process, pairs, under_root, within};

/// Where a path leads.
struct End {
    /// In the sandbox. `None` for what a descriptor is open on, if that is not there.
    path: Option<PathBuf>,
    /// How engine reaches it.
    real: PathBuf,
    /// Whether the kernel could not find the way in the chroot.
    is_roundabout: bool,
}

impl Question<'_> {
    pub(super) fn judge_files(&self, FileCall { mut names, memory }: FileCall) -> io::Result<Verdict> {
        let (name, mut opening) = (&mut names[0], None);
        if let (Use::Open(place), Some(at)) = (name.purpose, name.path) {
            let (flags, mode) = match place {
                Flags::InArguments => (self.arguments[at + 1], self.arguments[at + 2]),
                Flags::InMemory => {
                    pairs(&self.thread.read(self.arguments[at + 1], 16)?).next().unwrap_or((0, 0))
                }
                Flags::OfCreat => ((O_CREAT | O_WRONLY | O_TRUNC) as u64, self.arguments[at + 1]),
            };
            let flags = flags as i32;
            let is_new = flags & (O_CREAT | O_EXCL) == O_CREAT | O_EXCL;
            name.follows = flags & O_NOFOLLOW == 0 && !is_new;
            name.purpose = match () {
                () if !is_new && flags & (O_ACCMODE | O_TRUNC) != 0 => name.purpose,
                () if flags & O_CREAT != 0 => Use::Create,
                () => Use::Look,
            };
            opening = Some((flags, mode as u32));
        }
        let ends = names.iter().map(|name| self.find(name)).collect::<io::Result<Option<Vec<_>>>>()?;
        let Some(ends) = ends else { return Ok(Verdict::Pass) };
        if let Some(error) = self.refusal(&names, &ends, opening.map_or(0, |it| it.0)) {
            return Ok(Verdict::refuse(error));
        } else if !ends.iter().any(|it| it.is_roundabout) {
            return Ok(Verdict::Pass);
        }
        let outcome = match (opening, names[0]) {
            (Some((flags, mode)), _) => open(&ends[0], flags, mode),
            (_, Name { purpose: Use::ReadLink, path: Some(at), .. }) => self.tell_target(&ends[0], at),
            _ if memory == Memory::Other => Ok(Verdict::refuse(EOPNOTSUPP)),
            _ => self.perform(&names, &ends, memory),
        };
        outcome.or_else(|error| error.raw_os_error().map(Verdict::refuse).ok_or(error))
    }

    /// `None` if the kernel is to be left to it.
    fn find(&self, name: &Name) -> io::Result<Option<End>> {
        let address = name.path.map(|at| self.arguments[at]).filter(|it| *it != 0);
        let Some(text) = address.map_or(Ok(Some(Vec::new())), |it| self.thread.read_path(it))? else {
            return Ok(None);
        };
        let mut path = PathBuf::from(OsString::from_vec(text));
        if !path.is_absolute() {
            let base = match name.folder.map(|at| self.int(at)) {
                None | Some(AT_FDCWD) => "cwd".to_owned(),
                Some(number) => format!("fd/{number}"),
            };
            let Ok(target) = self.thread.target(&base) else { return Ok(None) };
            let inside = self.inside(&target);
            if path.as_os_str().is_empty() {
                let real = format!("/proc/{}/{base}", self.thread.0).into();
                return Ok(Some(End { path: inside, real, is_roundabout: false }));
            }
            path = inside.unwrap_or(target).join(path);
        }
        let only_looks = matches!(name.purpose, Use::Look | Use::ReadLink);
        Ok(if only_looks && self.stays_inside(&path) { None } else { self.walk(&path, name.follows) })
    }

    /// A quick test, which most paths pass: no link lies on the way, and no folder that the chroot lacks.
    fn stays_inside(&self, path: &Path) -> bool {
        let tops = self.chroot.windows.iter().filter_map(|it| it.iter().nth(1)).chain(["proc".as_ref()]);
        let how =
            OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
        !path.iter().any(|name| tops.clone().any(|it| it == name))
            && path.components().all(|it| it != Component::ParentDir)
            && matches!(openat2(&self.chroot.opened, &from_root(path), how), Ok(_) | Err(Errno::ENOENT))
    }

    fn inside(&self, real: &Path) -> Option<PathBuf> {
        under_root(&self.chroot.folder, real)
    }

    fn is_outside(&self, path: &Path) -> bool {
        (path.starts_with("/proc") && path != Path::new("/proc"))
            || self.chroot.windows.iter().any(|it| path.starts_with(it))
    }

    fn real(&self, path: &Path) -> PathBuf {
        if self.is_outside(path) {
            return path.to_owned();
        }
        OsString::from_vec([&self.chroot.folder, path].map(|it| it.as_os_str().as_bytes()).concat()).into()
    }

    fn target(&self, path: &Path) -> io::Result<PathBuf> {
        match path.as_os_str().as_bytes() {
            b"/proc/self" => Ok(self.thread.leader()?.0.to_string().into()),
            b"/proc/thread-self" => Ok(format!("{}/task/{}", self.thread.leader()?.0, self.thread.0).into()),
            _ if self.is_outside(path) => fs::read_link(path),
            _ => Ok(readlinkat(&self.chroot.opened, &from_root(path))?.into()),
        }
    }

    /// `None` if the way is broken, so that the kernel will refuse the call.
    fn walk(&self, path: &Path, follows: bool) -> Option<End> {
        let names = |path: &Path| Vec::from_iter(path.components().rev().map(|it| it.as_os_str().to_owned()));
        let follows =
            follows || [&b"/"[..], b"/."].iter().any(|end| path.as_os_str().as_bytes().ends_with(end));
        let (mut here, mut rest, mut links, mut is_roundabout) = (PathBuf::new(), names(path), 0, false);
        while let Some(name) = rest.pop() {
            match Path::new(&name).components().next()? {
                Component::ParentDir => _ = here.pop(),
                Component::CurDir => {}
                _ => here.push(&name),
            }
            let process =
                (here.parent() == Some("/proc".as_ref())).then(|| name.to_str()?.parse().or_miss()).flatten();
            if process.is_some_and(|it| !is_inside(self.chroot, Process(Pid::from_raw(it)))) {
                return None;
            }
            is_roundabout |= self.is_outside(&here);
            if rest.is_empty() && !follows {
                break;
            }
            let Ok(mut target) = self.target(&here) else { continue };
            // Such a link leads to the very file that a process has open, whatever it says.
            if here.starts_with("/proc")
                && (target.is_absolute() || target.as_os_str().as_bytes().contains(&b':'))
            {
                if rest.is_empty() {
                    return Some(End { path: self.inside(&target), real: here, is_roundabout });
                }
                target = self.inside(&target)?;
            }
            links = Some(links + 1).filter(|it| *it <= MAX_LINKS)?;
            here.pop();
            rest.extend(names(&target));
        }
        Some(End { real: self.real(&here), path: Some(here), is_roundabout })
    }

    /// Where the mount would be that holds the path, and whether it is writable.
    fn mount_of(&self, path: &Path) -> (&Path, bool) {
        if path.starts_with("/proc") {
            let is_own = path.iter().nth(2).is_some_and(|it| it.as_bytes().iter().all(u8::is_ascii_digit));
            return ("/proc".as_ref(), self.chroot.may_write_proc && is_own);
        }
        let around = self.chroot.mounts.iter().filter(|(at, _)| path.starts_with(at));
        around
            .max_by_key(|(at, _)| at.as_os_str().len())
            .map_or(("/".as_ref(), false), |(at, writable)| (at, *writable))
    }

    /// `flags` are those of `open`.
    fn refusal(&self, names: &[Name], ends: &[End], flags: i32) -> Option<i32> {
        let mount = |at: usize| {
            let path = ends[at].path.as_deref()?;
            let is_entry = matches!(names[at].purpose, Use::Create | Use::Remove | Use::Move);
            Some(self.mount_of(path.parent().filter(|_| is_entry).unwrap_or(path)))
        };
        let has_folder = |end: &End| end.real.parent().is_some_and(Path::exists);
        let kind = |end: &End| match end.path.as_ref().map(|it| self.real(it).symlink_metadata()) {
            Some(Ok(found)) => Some(found.file_type()),
            _ => None,
        };
        if let [from, to] = ends
            && mount(0).zip(mount(1)).is_some_and(|(one, other)| one.0 != other.0)
            && has_folder(to)
            && if names[0].purpose == Use::Move {
                has_folder(from)
            } else {
                kind(from).is_some() && kind(to).is_none()
            }
        {
            return Some(EXDEV);
        }
        names.iter().zip(ends).enumerate().find_map(|(at, (name, end))| {
            let is_mount = || self.chroot.mounts.iter().any(|(at, _)| Some(at) == end.path.as_ref());
            let is_refused = match name.purpose {
                Use::Look | Use::ReadLink | Use::Share => false,
                Use::Remove | Use::Move if mount(at)?.1 => return is_mount().then_some(EBUSY),
                _ if mount(at)?.1 => false,
                Use::Remove | Use::Move => has_folder(end),
                Use::Create => kind(end).is_none() && has_folder(end),
                Use::Alter => kind(end).is_some_and(|it| it.is_file() || it.is_dir() || it.is_symlink()),
                Use::Open(_) => match kind(end) {
                    Some(kind) => kind.is_file() || (kind.is_dir() && flags & O_TMPFILE == O_TMPFILE),
                    None => flags & O_CREAT != 0 && has_folder(end),
                },
            };
            is_refused.then_some(EROFS)
        })
    }

    /// The room for it is in the two arguments after the one at this position.
    fn tell_target(&self, end: &End, at: usize) -> io::Result<Verdict> {
        let mut text = within(&self.chroot.folder, self.target(end.path.as_ref().unwrap_or(&end.real))?);
        text.truncate(self.int(at + 2).max(0) as usize);
        self.thread.write(self.arguments[at + 1], &text).map(|()| Verdict::Answer(text.len() as i64))
    }

    /// Makes the call with engine's own paths for the same files.
    fn perform(&self, names: &[Name], ends: &[End], memory: Memory) -> io::Result<Verdict> {
        let (mut arguments, mut room) = (self.arguments, [0_u64; 32]);
        let paths: Vec<_> =
            ends.iter().map(|it| CString::new(it.real.as_os_str().as_bytes())).collect::<Result<_, _>>()?;
        for (name, path) in names.iter().zip(&paths) {
            name.folder.inspect(|at| arguments[*at] = AT_FDCWD as u64);
            name.path.inspect(|at| arguments[*at] = path.as_ptr() as u64);
        }
        if let Memory::In(at, size) = memory
            && arguments[at] != 0
        {
            let given = self.thread.read(arguments[at], size)?;
            room.iter_mut()
                .zip(given.as_chunks().0)
                .for_each(|(word, bytes)| *word = u64::from_ne_bytes(*bytes));
        }
        if let Memory::In(at, _) | Memory::Out(at, _) = memory
            && arguments[at] != 0
        {
            arguments[at] = room.as_mut_ptr() as u64;
        }
        let [a, b, c, d, e, _] = arguments;
        // SAFETY: `calls` lists each argument of this call that is an address. They now point to live locals, and
        // `room` is as large as the largest structure.
        let result = unsafe { syscall(self.number, a, b, c, d, e) };
        if result < 0 {
            return Err(io::Error::last_os_error());
        } else if let Memory::Out(at, size) = memory {
            self.thread.write(self.arguments[at], &room.map(u64::to_ne_bytes).as_flattened()[..size])?;
        }
        Ok(Verdict::Answer(result))
    }
}

/// An absolute path in the sandbox, as a relative one.
fn from_root(path: &Path) -> PathBuf {
    OsString::from_vec([b"./", path.as_os_str().as_bytes()].concat()).into()
}

fn open(end: &End, flags: i32, mode: u32) -> io::Result<Verdict> {
    let file = if end.real == OsStr::new("/proc/sys/kernel/hostname") {
        let mut file = File::from(memfd_create("hostname", MFdFlags::MFD_CLOEXEC)?);
        writeln!(file, "{HOST_NAME}").and_then(|()| file.rewind())?;
        file
    } else {
        // A named pipe must not make engine wait, and a listener cannot pass on a descriptor that is only a path.
        let own = OFlag::from_bits_retain(flags & !O_PATH | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
        let file = File::from(nix::fcntl::open(&end.real, own, Mode::from_bits_truncate(mode))?);
        fcntl(&file, FcntlArg::F_SETFL(OFlag::from_bits_retain(flags & (O_APPEND | O_NONBLOCK))))?;
        file
    };
    Ok(Verdict::Give(Gift { file, number: None, closes_on_exec: flags & O_CLOEXEC != 0 }))
}
