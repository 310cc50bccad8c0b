//! The running engine with its loader and libraries, so that it starts on a worker that has no file at all.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use engine_store::{Digest, Store, Tree};

use super::WORKER_ARGUMENT;
use super::job::PROGRAM;

pub(super) struct Program {
    /// A folder of files.
    pub tree: Digest,
    pub arguments: Vec<String>,
}

impl Program {
    pub fn find(store: &Store) -> Result<Self> {
        let import = |path: &Path| {
            let real = path.canonicalize().with_context(|| format!("cannot read {}", path.display()))?;
            anyhow::Ok(store.import_file(&real)?)
        };
        let mut files = Tree::from([("engine".into(), import(&std::env::current_exe()?)?)]);
        let mut arguments = vec![format!("./{PROGRAM}/engine"), WORKER_ARGUMENT.to_owned()];
        // SAFETY: it takes a number, and only reads what the kernel gave this process.
        let loader = unsafe { libc::getauxval(libc::AT_BASE) };
        for (address, path) in loaded() {
            // The program itself and the kernel's own library have no path.
            let Some(name) = path.file_name().filter(|_| path.components().count() > 1) else { continue };
            files.insert(name.to_owned(), import(&path)?);
            if address == loader {
                let start = format!("./{PROGRAM}/{}", name.display());
                arguments.splice(..0, [start, "--library-path".to_owned(), format!("./{PROGRAM}")]);
            }
        }
        Ok(Self { tree: store.put_tree(files)?, arguments })
    }
}

/// The address and path of each object that the loader has mapped.
fn loaded() -> Vec<(u64, PathBuf)> {
    unsafe extern "C" fn note(object: *mut libc::dl_phdr_info, _: usize, all: *mut c_void) -> c_int {
        // SAFETY: the loader passes a live description whose name ends in NUL, and the list from below.
        unsafe {
            let name = OsStr::from_bytes(CStr::from_ptr((*object).dlpi_name).to_bytes());
            (*all.cast::<Vec<(u64, PathBuf)>>()).push(((*object).dlpi_addr, name.into()));
        }
        0
    }
    let mut all: Vec<(u64, PathBuf)> = Vec::new();
    // SAFETY: `note` takes the pointer for what it is, and the list outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut all).cast()) };
    all
}
