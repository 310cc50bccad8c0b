//! Does again what a recorded step did: its files, and what it printed.

use std::collections::HashMap;
use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result};
use engine_store::Digest;
use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, openat};
use nix::sys::stat::{FchmodatFlags, Mode, UtimensatFlags, fchmodat, fstatat, mkdirat, utimensat};
use nix::sys::time::{TimeSpec, TimeValLike};
use nix::time::ClockId;
use nix::unistd::{UnlinkatFlags, symlinkat, unlinkat};

use super::fact::Depth;
use super::kernel::Process;
use super::record::quiet;
use super::stored::{self, Blob, Made, Step, StepName, Time, What};
use super::streams::Streams;
use super::world::{World, modified, show};
use crate::processor;
use crate::sought::Wants;

/// Files beyond this total are read twice: once to check them, and once to write them.
const MOST_IN_MEMORY: u64 = 64 << 20;

/// A step that holds, with all of its blobs checked, so that a damaged store is a miss.
pub(super) struct Replay {
    pub name: StepName,
    step: Step,
    pub wants: Wants,
    printed: Vec<Vec<u8>>,
    contents: HashMap<Digest, Vec<u8>>,
}

/// A reading of the clock from which files get their times.
#[derive(PartialEq)]
pub(super) struct Tick(nix::Result<TimeSpec>);

impl Tick {
    pub fn now() -> Self {
        Self(ClockId::CLOCK_REALTIME_COARSE.now())
    }

    /// A real run takes so long that its files are newer than all that came before it.
    pub fn pass(self) {
        while self.0.is_ok() && Self::now() == self {
            std::thread::sleep(std::time::Duration::from_micros(250));
        }
    }
}

pub(super) fn find(world: &World, key: Digest, process: &Process, streams: &Streams) -> Option<Replay> {
    let read =
        |blob: &Blob| if blob.size == 0 { Some(Vec::new()) } else { world.store.read(blob.digest).ok() };
    stored::candidates(world, key).find_map(|(name, step, wants)| {
        let common_age = |paths: &Vec<Vec<u8>>| {
            let mut ages = paths.iter().map(|path| age(world, path));
            ages.next()?.filter(|first| ages.all(|other| other == Some(*first)))
        };
        let holds =
            step.by_age.iter().map(common_age).collect::<Option<Vec<_>>>()?.is_sorted_by(|a, b| a < b)
                && step.processor.is_none_or(|it| it == *processor::IDENTITY)
                && (!step.needs_empty_streams || streams.are_all_empty())
                && step
                    .removed
                    .iter()
                    .chain(step.made.iter().map(|made| &made.path))
                    .all(|path| world.is_writable(path))
                && (!step.needs_quiet || quiet(world, *process).is_some());
        if !holds {
            return None;
        }
        let (mut contents, mut total) = (HashMap::new(), 0);
        for blob in step.files() {
            total += blob.size;
            if total <= MOST_IN_MEMORY || blob.size == 0 {
                contents.insert(blob.digest, read(&blob)?);
            } else if !world.store.holds_blob(blob.digest) {
                return None;
            }
        }
        Some(Replay {
            printed: step.printed.iter().map(read).collect::<Option<_>>()?,
            name,
            step,
            wants,
            contents,
        })
    })
}

impl Replay {
    pub fn is_native(&self) -> bool {
        self.step.processor.is_some()
    }

    pub fn perform(&self, world: &World, streams: &mut Streams) -> Result<()> {
        let Step { removed, made, .. } = &self.step;
        let failed = |path: &[u8]| format!("cannot write {}", show(path));
        let now = Tick::now().0.map(|now| now.num_nanoseconds()).ok();
        let time = |made: &Made| match &made.time {
            Time::Ago(0) => None,
            Time::Ago(ago) => Some(now? - i64::from(*ago)),
            Time::Of(path) => age(world, path),
            Time::At(time) => Some(*time),
        };
        let made: Vec<_> = made.iter().map(|made| (made, time(made))).collect();
        for path in removed {
            remove(world, path).with_context(|| failed(path))?;
        }
        for (made, time) in &made {
            self.make(world, made, *time).with_context(|| failed(&made.path))?;
        }
        // Last, since a folder's mode may forbid filling it, and filling it changes its time.
        for (made, time) in made.iter().rev().filter(|(made, _)| matches!(made.what, What::Folder)) {
            let settle = || {
                let (folder, name) = world.open_parent(&made.path)?;
                if made.mode != 0o755 {
                    set_mode(&folder, name, made.mode)?;
                }
                set_time(&folder, name, *time)
            };
            settle().with_context(|| failed(&made.path))?;
        }
        streams.replay(&self.printed).context("cannot pass on what it printed")
    }

    fn make(&self, world: &World, made: &Made, time: Option<i64>) -> Result<()> {
        let (folder, name) = world.open_parent(&made.path)?;
        match &made.what {
            What::Folder => match mkdirat(&folder, name, Mode::S_IRWXU) {
                Ok(()) | Err(Errno::EEXIST) => set_mode(&folder, name, 0o755)?,
                Err(error) => return Err(error.into()),
            },
            What::Link(target) => {
                symlinkat(target.as_slice(), &folder, name)?;
                set_time(&folder, name, time)?;
            }
            What::File(blob) => {
                let flags =
                    OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_TRUNC | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
                let open = || openat(&folder, name, flags, Mode::S_IRUSR | Mode::S_IWUSR);
                let mut file = File::from(
                    open().or_else(|error| set_mode(&folder, name, 0o600).map_or(Err(error), |()| open()))?,
                );
                match self.contents.get(&blob.digest) {
                    Some(bytes) => file.write_all(bytes)?,
                    None => world.store.write_blob(blob.digest, &file, &world.on_host(&made.path))?,
                }
                file.set_permissions(Permissions::from_mode(made.mode))?;
                if made.mode & 0o500 == 0o500 {
                    engine_store::wait_until_runnable(file, &world.on_host(&made.path))?;
                }
                set_time(&folder, name, time)?;
            }
        }
        Ok(())
    }
}

fn age(world: &World, path: &[u8]) -> Option<i64> {
    Some(modified(&world.look(path, Depth::Kind).ok()?.stat?))
}

fn remove(world: &World, path: &[u8]) -> io::Result<()> {
    let (folder, name) = world.open_parent(path)?;
    match unlinkat(&folder, name, UnlinkatFlags::NoRemoveDir) {
        Err(Errno::EISDIR) => Ok(unlinkat(&folder, name, UnlinkatFlags::RemoveDir)?),
        Err(Errno::ENOENT) => Ok(()),
        outcome => Ok(outcome?),
    }
}

fn set_mode(folder: &OwnedFd, name: &[u8], mode: u32) -> io::Result<()> {
    // A link's target would be looked up outside the sandbox.
    if fstatat(folder, name, AtFlags::AT_SYMLINK_NOFOLLOW)?.st_mode & libc::S_IFMT == libc::S_IFLNK {
        return Err(Errno::ELOOP.into());
    }
    Ok(fchmodat(folder, name, Mode::from_bits_truncate(mode), FchmodatFlags::FollowSymlink)?)
}

fn set_time(folder: &OwnedFd, name: &[u8], time: Option<i64>) -> io::Result<()> {
    let Some(nanoseconds) = time else { return Ok(()) };
    let time = TimeSpec::new(nanoseconds.div_euclid(1_000_000_000), nanoseconds.rem_euclid(1_000_000_000));
    Ok(utimensat(folder, name, &time, &time, UtimensatFlags::NoFollowSymlink)?)
}
