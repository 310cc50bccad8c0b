//! A cache in a folder, on this machine or on NFS. No reader waits: a file appears by a rename.
//!
//! A file's time is that of its last use, by anyone who may write to it.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Once;

use engine_base::problem;
use nix::sys::time::TimeSpec;

use super::{Backend, LARGEST_FILE, Opened};
use crate::net::retry::Fault;

/// Holds files that are being written, each under its writer's lock.
const UNFINISHED: &str = "v1/unfinished";

struct Folder(PathBuf, Once);

pub(super) fn open(path: PathBuf) -> Opened {
    (path.display().to_string(), Box::new(Folder(path, Once::new())))
}

impl Folder {
    /// Removes what killed writers left.
    fn sweep(&self) {
        for entry in fs::read_dir(self.0.join(UNFINISHED)).into_iter().flatten().flatten() {
            if File::options().write(true).open(entry.path()).is_ok_and(|file| file.try_lock().is_ok()) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }

    fn found<T>(&self, name: &str, outcome: io::Result<T>) -> Result<Option<T>, Fault> {
        match outcome {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            outcome => outcome.map(Some).map_err(|error| fault("read", name, &error)),
        }
    }
}

impl Backend for Folder {
    fn is_local(&self) -> bool {
        true
    }

    fn get(&self, name: &str) -> Result<Option<Vec<u8>>, Fault> {
        let mut bytes = Vec::new();
        let read = |file: File| note_use(&file).take(LARGEST_FILE as u64 + 1).read_to_end(&mut bytes);
        let found = self.found(name, File::open(self.0.join(name)).and_then(read))?;
        Ok(found.map(|_| bytes))
    }

    fn size(&self, name: &str) -> Result<Option<u64>, Fault> {
        self.found(
            name,
            File::open(self.0.join(name)).and_then(|it| note_use(&it).metadata()).map(|found| found.len()),
        )
    }

    fn put(&self, name: &str, bytes: &[u8]) -> Result<(), Fault> {
        self.1.call_once(|| self.sweep());
        write(&self.0.join(UNFINISHED), &self.0.join(name), bytes).map_err(|error| match error.kind() {
            // Another's sweep came before the lock, or a clean-up removed the folder.
            ErrorKind::NotFound => Fault::Passing(problem!("cannot write {name}: {error}"), None),
            _ => fault("write", name, &error),
        })
    }
}

fn note_use(file: &File) -> &File {
    let _ = nix::sys::stat::futimens(file, &TimeSpec::UTIME_NOW, &TimeSpec::UTIME_NOW);
    file
}

fn write(folder: &Path, path: &Path, bytes: &[u8]) -> io::Result<()> {
    [folder, path.parent().unwrap_or(path)].into_iter().try_for_each(fs::create_dir_all)?;
    // The umask decides who else may read it.
    let mode = Permissions::from_mode(0o666);
    let mut file = tempfile::Builder::new().prefix(".part-").permissions(mode).tempfile_in(folder)?;
    let lock = file.as_file().try_clone()?;
    let _ = lock.lock();
    file.write_all(bytes)?;
    // NFS reports a full disk only when a file is closed, and its other clients see the bytes only then.
    let (file, name) = file.into_parts();
    nix::unistd::close(file)?;
    Ok(name.persist(path)?)
}

fn fault(action: &str, name: &str, error: &io::Error) -> Fault {
    let problem = problem!("cannot {action} {name}: {error}");
    match error.kind() {
        ErrorKind::StaleNetworkFileHandle | ErrorKind::TimedOut => Fault::Passing(problem, None),
        _ => Fault::Lasting(problem),
    }
}
