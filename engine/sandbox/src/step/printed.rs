//! What a step prints to a file, which other processes may be printing to as well.
//!
//! The bytes of each `write` to descriptor 1 or 2 are copied as it is made. Once the step could write in
//! another way, the file is read back instead, which is right only if nobody else has written to it.

use std::fs::{File, Metadata};
use std::io::{self, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};

use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::kernel::{Process, Sleepers};
use super::world::World;
use super::{Uncached, uncached};

pub(super) const MOST_KEPT: usize = 256 << 20;

pub(super) struct PrintedFile {
    pub original: File,
    /// Its device and inode.
    pub identity: (u64, u64),
    pub was_empty: bool,
    appends: bool,
    start: u64,
    copy: Vec<u8>,
    /// From when the step could write unseen: those who could write too, if they were asleep and had not.
    unseen: Option<Option<Sleepers>>,
}

impl PrintedFile {
    pub fn new(original: File, found: &Metadata) -> io::Result<Self> {
        let (identity, appends) = ((found.dev(), found.ino()), flags(&original)?.contains(OFlag::O_APPEND));
        let mut file =
            Self { original, identity, was_empty: false, appends, start: 0, copy: Vec::new(), unseen: None };
        file.start = file.end()?;
        file.was_empty = found.len() == 0 && file.start == 0;
        Ok(file)
    }

    /// Whether a write to `other`, which is the same file, goes where one to this descriptor would.
    pub fn is_written_like(&self, other: &File) -> io::Result<bool> {
        let before = flags(other)?;
        if self.appends {
            return Ok(before.contains(OFlag::O_APPEND));
        }
        // Descriptors share their flags if they share a position. This flag means nothing for a file.
        let own = flags(&self.original)?;
        fcntl(&self.original, FcntlArg::F_SETFL(own ^ OFlag::O_NONBLOCK))?;
        let is_shared = flags(other)? != before;
        fcntl(&self.original, FcntlArg::F_SETFL(own))?;
        Ok(is_shared)
    }

    pub fn note(&mut self, bytes: &[u8]) -> Result<(), Uncached> {
        self.copy.extend(bytes);
        if self.copy.len() > MOST_KEPT { Err(too_much()) } else { Ok(()) }
    }

    /// The step is about to get a way to write that is not followed.
    pub fn lose_sight(&mut self, world: &World, root: Process) -> io::Result<()> {
        if self.unseen.is_none() {
            let others = world.quiet(|| self.others(world, root))?;
            let is_alone = self.end()? == self.start + self.copy.len() as u64;
            self.unseen = Some(others.filter(|_| is_alone));
        }
        Ok(())
    }

    /// All that the step printed.
    pub fn finish(&mut self, world: &World, root: Process) -> Result<Vec<u8>, Uncached> {
        let (copy, end) = (std::mem::take(&mut self.copy), self.end()?);
        if end < self.start + copy.len() as u64 {
            return Err(uncached!("not all that it printed reached its file"));
        }
        let Some(others) = &self.unseen else { return Ok(copy) };
        if end - self.start > MOST_KEPT as u64 {
            return Err(too_much());
        }
        let mut bytes = vec![0; (end - self.start) as usize];
        File::open(format!("/proc/self/fd/{}", self.original.as_raw_fd()))?
            .read_exact_at(&mut bytes, self.start)?;
        let is_own = bytes == copy || (others.is_some() && *others == self.others(world, root)?);
        if is_own && self.original.metadata()?.len() == end {
            return Ok(bytes);
        }
        Err(uncached!("what it printed to a file cannot be told from what others did"))
    }

    /// Where the next write goes.
    fn end(&self) -> io::Result<u64> {
        if self.appends { Ok(self.original.metadata()?.len()) } else { (&self.original).stream_position() }
    }

    /// Anyone may open a file to append to it.
    fn others(&self, world: &World, root: Process) -> io::Result<Option<Sleepers>> {
        world.init.sleepers(root, |process| Ok(self.appends || process.holds(self.identity)?))
    }
}

fn flags(file: &File) -> io::Result<OFlag> {
    Ok(OFlag::from_bits_retain(fcntl(file, FcntlArg::F_GETFL)?))
}

fn too_much() -> Uncached {
    uncached!("it printed more than 256 MiB")
}
