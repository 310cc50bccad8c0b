//! Where `engine.lock` lies, and how many processes read and write it.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{ErrorKind, Write as _};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use engine_base::{Cancel, problem, text};

use super::Installer;
use super::lock::Lock;

pub fn lock_beside(definition: &str) -> PathBuf {
    Path::new(definition).with_file_name("engine.lock")
}

pub(crate) struct LockFile<'a> {
    cancel: &'a Cancel,
    path: PathBuf,
    pub shown: &'a Path,
}

impl<'a> LockFile<'a> {
    pub fn new(installer: &Installer<'a>, shown: &'a Path) -> Self {
        Self { cancel: installer.cancel, path: installer.host.folder().join(shown), shown }
    }

    /// A file that is missing has none.
    pub fn bytes(&self) -> Result<Vec<u8>> {
        match fs::read(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            Err(error) => bail!(problem!("cannot read {}: {error}", self.shown.display()).misuse()),
            Ok(bytes) => Ok(bytes),
        }
    }

    pub fn read(&self) -> Result<Lock> {
        Lock::parse(&self.bytes()?, self.shown)
    }

    /// Keeps other writers away until it is dropped. It locks the folder, since the file gets replaced.
    pub fn guard(&self) -> Result<Option<File>> {
        let Some(folder) = self.target().parent().and_then(|folder| File::open(folder).ok()) else {
            return Ok(None);
        };
        loop {
            match folder.try_lock() {
                Ok(()) => return Ok(Some(folder)),
                Err(TryLockError::WouldBlock) => self.cancel.sleep(Duration::from_millis(50))?,
                // As on NFS. Of two writers one may then lose its entry, which its next run writes again.
                Err(TryLockError::Error(_)) => return Ok(None),
            }
        }
    }

    /// Reads the file, lets `change` work on it, and writes it back.
    pub fn update<T>(&self, change: impl FnOnce(&mut Lock) -> Result<T>) -> Result<T> {
        let _guard = self.guard()?;
        let mut lock = self.read()?;
        let before = lock.render();
        let result = change(&mut lock)?;
        if lock.render() != before {
            self.write(&lock)?;
        }
        Ok(result)
    }

    pub fn exists(&self) -> bool {
        self.path.exists()
    }

    pub fn write(&self, lock: &Lock) -> Result<()> {
        let (text, target) = (lock.render(), self.target());
        if text::decode(&self.bytes()?, self.shown).is_ok_and(|old| old == text) {
            return Ok(());
        }
        let replace = || -> Result<()> {
            let folder = target.parent().context("it is in no folder")?;
            let mode = target.metadata().map_or(Permissions::from_mode(0o666), |old| old.permissions());
            let mut new =
                tempfile::Builder::new().prefix(".engine.lock").permissions(mode).tempfile_in(folder)?;
            new.write_all(text.as_bytes())?;
            new.as_file().sync_all()?;
            new.persist(&target)?;
            Ok(())
        };
        Ok(replace().map_err(|error| {
            problem!("cannot write {}: {error}", self.shown.display())
                .hint("run `engine lock` where the project is writable, and commit the file")
        })?)
    }

    /// A lock file that is a link stays one.
    fn target(&self) -> PathBuf {
        self.path.canonicalize().unwrap_or_else(|_| self.path.clone())
    }
}
