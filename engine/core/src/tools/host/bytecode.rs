//! Bytecode for Python's standard library, so that a stage does not compile it on each start.
//!
//! The host's own is left out: it comes and goes, and is tied to file times that a stage does not see.

use std::path::PathBuf;

use anyhow::Result;
use engine_base::Host;
use engine_store::{Digest, Node, Store, Table};

use super::closure::ask;

pub(super) const FOLDER: &str = "__pycache__";

const COMPILER: &str = include_str!("python_bytecode.py");

const COMPILED: Table<Digest> = Table::new("bytecode-1");

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Interpreter {
    pub program: PathBuf,
    /// The standard library's folder.
    pub standard: PathBuf,
    pub library_path: Vec<PathBuf>,
}

pub(super) struct Bytecode {
    key: Digest,
    /// To lay over `/`.
    tree: Digest,
}

/// `root` holds the interpreter's files.
pub(super) fn compile(
    store: &Store,
    host: &Host,
    root: Digest,
    interpreter: &Interpreter,
) -> Result<Bytecode> {
    let Interpreter { program, standard, library_path } = interpreter;
    let nodes = [store.find(root, program, None)?, store.find(root, standard, None)?];
    let digests = nodes.iter().flatten().filter_map(|node| match node {
        Node::File { digest, .. } | Node::Folder(digest) => Some(digest.as_ref()),
        Node::Link(_) => None,
    });
    let key = Digest::of_fields(
        "bytecode",
        digests.chain([COMPILER.as_bytes(), standard.as_os_str().as_encoded_bytes()]),
    );
    if let Some(tree) = store.get(&COMPILED, key).filter(|_| !store.is_wary()) {
        return Ok(Bytecode { key, tree });
    }
    let scratch = store.scratch()?;
    let mut command = host.command(program);
    command
        .env_clear()
        .current_dir(scratch.path())
        .env("LD_LIBRARY_PATH", std::env::join_paths(library_path)?);
    // The order of a set, and whether the host has bytecode of its own, must not show in the result.
    command.env("PYTHONHASHSEED", "0").env("PYTHONPYCACHEPREFIX", "/dev/null").env("LC_ALL", "C");
    ask(command.args(["-S", "-B", "-c", COMPILER]).arg(standard).arg("."))?;
    Ok(Bytecode { key, tree: store.nest(standard, Node::Folder(store.adopt(scratch.path())?))? })
}

impl Bytecode {
    /// Call this once the sources are known not to have changed since they were imported.
    pub fn keep(self, store: &Store) -> Result<Digest> {
        store.set(&COMPILED, self.key, &self.tree)?;
        Ok(self.tree)
    }
}
