//! The running engine with its loader and libraries, so that it starts on a worker that has no file at all.

use std::path::Path;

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
        for (path, is_loader) in engine_sandbox::process::loaded_objects() {
            // The program itself and the kernel's own library have no path.
            let Some(name) = path.file_name().filter(|_| path.components().count() > 1) else { continue };
            files.insert(name.to_owned(), import(&path)?);
            if is_loader {
                let start = format!("./{PROGRAM}/{}", name.display());
                arguments.splice(..0, [start, "--library-path".to_owned(), format!("./{PROGRAM}")]);
            }
        }
        Ok(Self { tree: store.put_tree(files)?, arguments })
    }
}
