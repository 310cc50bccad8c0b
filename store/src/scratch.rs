//! Room for unfinished work, on the store's file system so that it can be published by a rename.
//!
//! Each process has one folder under `tmp/` and a claim on its name. A folder whose claim is free
//! belongs to a process that died, and the next process that opens the store removes it.

use std::fs::{self, File, Permissions};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::JoinHandle;

use crate::error::During;
use crate::{Claim, Costless, Digest, Result, Store};

/// A folder that is removed when this is dropped.
pub struct Scratch(PathBuf);

impl Scratch {
    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        remove_all(&self.0).or_do_without();
    }
}

/// Removals that are under way. They end before the workspace is removed.
#[derive(Default)]
struct Removals(Mutex<Vec<JoinHandle<()>>>);

impl Drop for Removals {
    fn drop(&mut self) {
        self.0.lock().unwrap().drain(..).for_each(|removal| drop(removal.join()));
    }
}

pub(crate) struct Workspace {
    removals: Removals,
    folder: Scratch,
    names: AtomicU64,
    _claim: Claim,
}

fn key(workspace: &[u8]) -> Digest {
    Digest::of_fields("workspace", [workspace])
}

impl Store {
    /// A new, empty folder.
    pub fn scratch(&self) -> Result<Scratch> {
        let path = self.temporary_name()?;
        fs::create_dir(&path).during("create", &path)?;
        Ok(Scratch(path))
    }

    /// Starts to remove a large folder of a [`Scratch`], while the caller goes on.
    pub fn discard(&self, folder: &Path) {
        let Some(aside) = self.temporary_name().or_miss().filter(|aside| fs::rename(folder, aside).is_ok())
        else {
            return;
        };
        if let (Some(workspace), Ok(removal)) =
            (self.workspace.get(), std::thread::Builder::new().spawn(|| drop(Scratch(aside))))
        {
            let mut removals = workspace.removals.0.lock().unwrap();
            removals.retain(|removal| !removal.is_finished());
            removals.push(removal);
        }
    }

    pub(crate) fn temporary_file(&self) -> Result<(PathBuf, File)> {
        let path = self.temporary_name()?;
        let file = File::create_new(&path).during("create", &path)?;
        Ok((path, file))
    }

    pub(crate) fn temporary_name(&self) -> Result<PathBuf> {
        let workspace = match self.workspace.get() {
            Some(workspace) => workspace,
            None => {
                let new = self.new_workspace()?;
                self.workspace.get_or_init(|| new)
            }
        };
        Ok(workspace.folder.0.join(workspace.names.fetch_add(1, Ordering::Relaxed).to_string()))
    }

    /// Removes the work of processes that died.
    pub(crate) fn sweep(&self) -> Result<()> {
        for entry in fs::read_dir(self.root.join("tmp")).into_iter().flatten().flatten() {
            if let Some(_abandoned) = self.try_claim(key(entry.file_name().as_encoded_bytes()))? {
                remove_all(&entry.path()).or_do_without();
            }
        }
        Ok(())
    }

    fn new_workspace(&self) -> Result<Workspace> {
        let parent = self.root.join("tmp");
        let name = format!("{:016x}", RandomState::new().hash_one(std::process::id()));
        let claim = self.claim(key(name.as_bytes()))?;
        let path = parent.join(name);
        fs::create_dir_all(&path).during("create", &path)?;
        Ok(Workspace {
            removals: Removals::default(),
            folder: Scratch(path),
            names: AtomicU64::new(0),
            _claim: claim,
        })
    }
}

/// Removes whatever is at `path`, read-only folders included. It follows no link.
pub fn remove_all(path: &Path) -> io::Result<()> {
    fn unlock(folder: &Path) -> io::Result<()> {
        fs::set_permissions(folder, Permissions::from_mode(0o700))?;
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                unlock(&entry.path())?;
            }
        }
        Ok(())
    }
    match fs::remove_dir_all(path) {
        Err(error) => match error.kind() {
            ErrorKind::NotFound => Ok(()),
            ErrorKind::NotADirectory => fs::remove_file(path),
            ErrorKind::PermissionDenied => unlock(path).and_then(|()| fs::remove_dir_all(path)),
            _ => Err(error),
        },
        done => done,
    }
}
