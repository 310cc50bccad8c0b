//! A cache in a folder, on this machine or on NFS. It takes no lock: a file appears by a rename.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::{Backend, LARGEST_FILE};
use crate::net::retry::Fault;
use crate::problem;

pub(super) struct Folder(pub PathBuf);

impl Folder {
    fn found<T>(&self, name: &str, outcome: io::Result<T>) -> Result<Option<T>, Fault> {
        match outcome {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            outcome => outcome.map(Some).map_err(|error| fault("read", name, &error)),
        }
    }
}

impl Backend for Folder {
    fn get(&self, name: &str) -> Result<Option<Vec<u8>>, Fault> {
        let mut bytes = Vec::new();
        let read = |file: File| file.take(LARGEST_FILE as u64 + 1).read_to_end(&mut bytes);
        let found = self.found(name, File::open(self.0.join(name)).and_then(read))?;
        Ok(found.map(|_| bytes))
    }

    fn size(&self, name: &str) -> Result<Option<u64>, Fault> {
        self.found(name, fs::metadata(self.0.join(name)).map(|found| found.len()))
    }

    fn put(&self, name: &str, bytes: &[u8]) -> Result<(), Fault> {
        write(&self.0.join(name), bytes).map_err(|error| fault("write", name, &error))
    }
}

fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    // The umask decides who else may read it.
    let mode = Permissions::from_mode(0o666);
    let mut file = tempfile::Builder::new().prefix(".part-").permissions(mode).tempfile_in(folder)?;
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
