//! Filling a folder with entries whose names come from someone else. Nothing is written or read outside it.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use engine_base::{Cancel, problem};

pub(crate) const MOST_BYTES: u64 = 64 << 30;
pub(crate) const MOST_ENTRIES: usize = 1_000_000;
const MOST_LEVELS: usize = 200;
const LONGEST_LINK: u64 = 4095;

/// One thing to put in the folder.
pub(crate) enum Entry<'a> {
    Folder,
    File {
        content: &'a mut dyn Read,
        size: u64,
        executable: bool,
        /// In seconds, if it is known.
        modified: Option<u64>,
    },
    /// Reading it gives the target, which may be anything: no link is followed here.
    Symlink(&'a mut dyn Read),
    /// A copy of the earlier entry of this name.
    HardLink(&'a [u8]),
    Special,
}

pub(super) struct Folder<'a> {
    root: &'a Path,
    strip: usize,
    cancel: &'a Cancel,
    /// Every folder made so far. None is ever replaced, so a path inside one passes through no link.
    folders: HashSet<PathBuf>,
    entries: usize,
    bytes: u64,
    buffer: Vec<u8>,
}

impl<'a> Folder<'a> {
    pub(super) fn new(root: &'a Path, strip: usize, cancel: &'a Cancel) -> Self {
        let folders = HashSet::from([PathBuf::new()]);
        Self { root, strip, cancel, folders, entries: 0, bytes: 0, buffer: vec![0; 128 << 10] }
    }

    /// Adds an entry, in place of an earlier file of its name. False if `strip` leaves nothing of the name.
    pub(super) fn add(&mut self, name: &[u8], entry: Entry) -> Result<bool> {
        self.cancel.check()?;
        self.place(name, entry).with_context(|| format!("entry `{}`", printable(name)))
    }

    fn place(&mut self, name: &[u8], entry: Entry) -> Result<bool> {
        self.count(1, if let Entry::File { size, .. } = entry { size } else { 0 })?;
        let Some(path) = self.path(name)? else { return Ok(false) };
        self.make_folders(path.parent().unwrap_or(&path))?;
        match entry {
            Entry::Folder => self.make_folders(&path)?,
            Entry::File { content, size, executable, .. } => self.write(&path, content, size, executable)?,
            Entry::Symlink(content) => {
                let mut target = Vec::new();
                content.take(LONGEST_LINK + 1).read_to_end(&mut target)?;
                symlink(OsStr::from_bytes(&target), self.vacate(&path)?)
                    .context("cannot make the symlink")?;
            }
            Entry::HardLink(target) => self
                .copy(target, &path)
                .with_context(|| format!("it is a hard link to `{}`", printable(target)))?,
            Entry::Special => bail!("it is a device or a pipe, which a tree cannot hold"),
        }
        Ok(true)
    }

    fn path(&self, name: &[u8]) -> Result<Option<PathBuf>> {
        let parts = name.split(|byte| *byte == b'/').filter(|part| !matches!(*part, b"" | b"."));
        if name.starts_with(b"/") || parts.clone().any(|part| part == b"..") {
            bail!(escape("that path leaves the folder"));
        }
        ensure!(parts.clone().count() <= MOST_LEVELS, "it is deeper than the limit of {MOST_LEVELS} folders");
        let path: PathBuf = parts.skip(self.strip).map(OsStr::from_bytes).collect();
        Ok(Some(path).filter(|path| !path.as_os_str().is_empty()))
    }

    fn count(&mut self, entries: usize, bytes: u64) -> Result<()> {
        self.entries += entries;
        self.bytes = self.bytes.saturating_add(bytes);
        ensure!(self.entries <= MOST_ENTRIES, "it passes the limit of {MOST_ENTRIES} entries");
        ensure!(self.bytes <= MOST_BYTES, "it passes the limit of {} GiB unpacked", MOST_BYTES >> 30);
        Ok(())
    }

    fn make_folders(&mut self, path: &Path) -> Result<()> {
        if self.folders.contains(path) {
            return Ok(());
        }
        self.make_folders(path.parent().unwrap_or(Path::new("")))?;
        ensure!(self.folders.len() <= MOST_ENTRIES, "it passes the limit of {MOST_ENTRIES} folders");
        let (full, name) = (self.root.join(path), printable(path.as_os_str().as_bytes()));
        match fs::create_dir(&full) {
            Err(_) if full.is_symlink() => {
                bail!(escape(&format!("its path goes through the symlink `{name}`")))
            }
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                bail!("`{name}` is both a file and a folder")
            }
            made => made?,
        }
        self.folders.insert(path.to_owned());
        Ok(())
    }

    /// The full path, with nothing at it.
    fn vacate(&self, path: &Path) -> Result<PathBuf> {
        ensure!(!self.folders.contains(path), "it is both a folder and a file");
        let full = self.root.join(path);
        match fs::remove_file(&full) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
            _ => Ok(full),
        }
    }

    fn write(&mut self, path: &Path, content: &mut dyn Read, size: u64, executable: bool) -> Result<()> {
        let mut file = File::create_new(self.vacate(path)?)?;
        file.set_permissions(Permissions::from_mode(if executable { 0o755 } else { 0o644 }))?;
        let mut left = size;
        loop {
            self.cancel.check()?;
            let length = content.read(&mut self.buffer)?;
            if length == 0 {
                break;
            }
            left = left.checked_sub(length as u64).context("it is longer than its header says")?;
            file.write_all(&self.buffer[..length])?;
        }
        ensure!(left == 0, "it ends {left} bytes early");
        Ok(())
    }

    fn copy(&mut self, target: &[u8], path: &Path) -> Result<()> {
        let from = self.path(target)?.context("`strip` leaves that file out")?;
        let full = self.root.join(&from);
        let inside = from.parent().is_some_and(|parent| self.folders.contains(parent));
        let found = inside.then(|| full.symlink_metadata().ok()).flatten().filter(|found| !found.is_dir());
        let found = found.context("no earlier file of the archive has that name")?;
        if from == path {
            // tar writes this when it is given one file twice.
            return Ok(());
        }
        if found.is_symlink() {
            return Ok(symlink(fs::read_link(&full)?, self.vacate(path)?)?);
        }
        self.count(0, found.len())?;
        self.write(path, &mut File::open(&full)?, found.len(), found.permissions().mode() & 0o100 != 0)
    }
}

fn escape(message: &str) -> engine_base::Problem {
    problem!("{message}").hint("this download is damaged or unsafe; ask its makers for a sound one")
}

/// A name that is safe for a terminal, and short enough to read.
pub(super) fn printable(name: &[u8]) -> String {
    let shown = |letter: char| if letter.is_control() { '\u{fffd}' } else { letter };
    String::from_utf8_lossy(name).chars().take(300).map(shown).collect()
}
