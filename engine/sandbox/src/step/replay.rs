//! Does again what a recorded step did: its files, and what it printed.

use std::collections::HashMap;
use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result};
use engine_store::{Costless, Digest};
use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, openat};
use nix::sys::stat::{FchmodatFlags, Mode, UtimensatFlags, fchmodat, fstatat, mkdirat, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{UnlinkatFlags, symlinkat, unlinkat};

use super::disk::Disk;
use super::fact::Depth;
use super::glance::Glance;
use super::kernel::Process;
use super::path::{base_name, show};
use super::stored::{self, Blob, Facts, Made, Step, StepName, Time, What};
use super::streams::Streams;
use super::variables::{Loose, Unread};
use super::world::{World, modified};
use crate::processor;
use crate::sought::Wants;

/// Files beyond this total are read twice: once to check them, and once to write them.
const MOST_IN_MEMORY: u64 = 64 << 20;

/// A step that holds, with all of its blobs checked, so that a damaged store is a miss.
pub(super) struct Replay {
    pub name: StepName,
    pub step: Step,
    pub has_failed: bool,
    pub wants: Wants,
    pub inputs: Facts,
    pub parts: Vec<StepName>,
    pub printed: Vec<Vec<u8>>,
    pub contents: HashMap<Digest, Vec<u8>>,
}

/// `loose` are the variables that the key leaves out.
pub(super) fn find(
    world: &World,
    glance: Option<&Glance>,
    key: Digest,
    loose: Option<&Loose>,
    process: Process,
    streams: &Streams,
    adapt: &dyn Fn(StepName, Step) -> Option<Step>,
) -> Option<Replay> {
    stored::candidates(world, glance, key).find_map(|(name, step, inputs)| {
        let step = adapt(name, step)?;
        let allows = |now| {
            stored::part::<Unread>(world.store, name.tree, stored::UNREAD)
                .is_some_and(|it| it.allows(world, now))
        };
        if !may_be_done(world, &step, process, streams) || !loose.is_none_or(allows) {
            return None;
        }
        let contents = contents(world, &step)?;
        Some(Replay {
            printed: step.printed.iter().map(|blob| read(world, blob)).collect::<Option<_>>()?,
            name,
            step,
            has_failed: world
                .store
                .tree(name.tree)
                .or_miss()?
                .contains_key(std::ffi::OsStr::new(stored::FAILURE)),
            wants: stored::part(world.store, name.tree, stored::WANTS).unwrap_or_default(),
            inputs,
            parts: stored::part(world.store, name.tree, stored::PARTS).unwrap_or_default(),
            contents,
        })
    })
}

/// Whether all that a step needs beside its facts is so.
pub(super) fn may_be_done(world: &World, step: &Step, process: Process, streams: &Streams) -> bool {
    is_in_order(world, &step.by_age, |a, b| a.0 == a.1 && a.1 < b.0)
        && is_in_order(world, &step.by_loose_age, |a, b| a.1 <= b.0)
        && step.processor.is_none_or(|it| it == *processor::IDENTITY)
        && (!step.needs_empty_streams || streams.are_all_empty())
        && step
            .removed
            .iter()
            .chain(step.made.iter().map(|made| &made.path))
            .all(|path| world.is_writable(path))
        && (!step.needs_quiet || matches!(world.quiet(|| world.others(process)), Ok(Some(_))))
}

/// Checks all the files that it makes, and gives those that fit into memory.
pub(super) fn contents(world: &World, step: &Step) -> Option<HashMap<Digest, Vec<u8>>> {
    let (mut contents, mut total) = (HashMap::new(), 0);
    for blob in step.files() {
        total += blob.size;
        if total <= MOST_IN_MEMORY || blob.size == 0 {
            contents.insert(blob.digest, read(world, &blob)?);
        } else if !world.store.holds_blob(blob.digest) {
            return None;
        }
    }
    Some(contents)
}

fn read(world: &World, blob: &Blob) -> Option<Vec<u8>> {
    if blob.size == 0 { Some(Vec::new()) } else { world.store.read(blob.digest).or_miss() }
}

impl Replay {
    /// A real run takes so long that its files are newer than all before it `began`.
    pub fn perform(
        &self,
        world: &World,
        disk: &Disk,
        began: Option<i64>,
        streams: &mut Streams,
    ) -> Result<()> {
        let Step { removed, made, .. } = &self.step;
        let failed = |path: &[u8]| format!("cannot write {}", show(path));
        let oldest =
            made.iter().map(|it| if let Time::Ago(ago) = it.time { i64::from(ago) } else { 0 }).max();
        let now = match (began, oldest) {
            (None, Some(0)) | (_, None) => 0,
            (None, _) => disk.now()?,
            (Some(began), Some(oldest)) => disk.later_than(began + oldest)?,
        };
        let time = |made: &Made| match &made.time {
            Time::Ago(0) => Ok(None),
            Time::Ago(ago) => Ok(Some(now - i64::from(*ago))),
            Time::Of(path) => age(world, path).map(Some).with_context(|| format!("{} is gone", show(path))),
            Time::At(time) => Ok(Some(*time)),
        };
        let made = made.iter().map(|made| Ok((made, time(made)?))).collect::<Result<Vec<_>>>()?;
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
                let mut file = create(&folder, name)?;
                match self.contents.get(&blob.digest) {
                    Some(bytes) => file.write_all(bytes)?,
                    None => world.store.write_blob(blob.digest, &file, &world.on_host(&made.path))?,
                }
                file.set_permissions(Permissions::from_mode(made.mode))?;
                if made.mode & 0o500 == 0o500 {
                    engine_store::wait_until_runnable(file, &world.on_host(&made.path))?;
                } else {
                    // A file system on a network may tell of a failed write only now.
                    nix::unistd::close(file)?;
                }
                set_time(&folder, name, time)?;
            }
        }
        Ok(())
    }
}

/// Makes a file that no step has stored.
pub(super) fn write(world: &World, path: &[u8], bytes: &[u8]) -> io::Result<()> {
    let mut file = create(&world.open_parent(path)?.0, base_name(path))?;
    file.write_all(bytes)?;
    file.set_permissions(Permissions::from_mode(0o644))?;
    Ok(nix::unistd::close(file)?)
}

fn create(folder: &OwnedFd, name: &[u8]) -> io::Result<File> {
    let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_TRUNC | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    let open = || openat(folder, name, flags, Mode::S_IRUSR | Mode::S_IWUSR);
    Ok(open().or_else(|error| set_mode(folder, name, 0o600).or(Err(error)).and_then(|()| open()))?.into())
}

fn age(world: &World, path: &[u8]) -> Option<i64> {
    Some(modified(&world.look(path, Depth::Kind).or_miss()?.stat?))
}

/// `precedes` gets the oldest and the newest age in a group, and those in the next.
fn is_in_order(
    world: &World,
    groups: &[Vec<Vec<u8>>],
    precedes: fn(&(i64, i64), &(i64, i64)) -> bool,
) -> bool {
    let span = |paths: &Vec<Vec<u8>>| {
        let ages = paths.iter().map(|path| age(world, path)).collect::<Option<Vec<_>>>()?;
        Some((*ages.iter().min()?, *ages.iter().max()?))
    };
    let spans = groups.iter().map(span).chain([Some((i64::MAX, i64::MAX))]).collect::<Option<Vec<_>>>();
    spans.is_some_and(|spans| spans.is_sorted_by(precedes))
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
