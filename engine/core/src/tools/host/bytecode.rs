//! Bytecode for Python's standard library, so that a stage does not compile it on each start.
//!
//! The host's own is left out: it comes and goes, and is tied to file times that a stage does not see.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::Result;
use engine_store::{Digest, Node, Store, Table};

use super::ask::ask;
use super::closure::Found;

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

/// A tree to lay over `/`. `root` holds the files of `found`, and so the interpreter's.
/// With no `modules`, it has the commonly used ones.
pub(super) fn compile(
    store: &Store,
    root: Digest,
    found: &Found,
    python: &Interpreter,
    modules: &[&str],
) -> Result<Digest> {
    let Interpreter { program, standard, library_path } = python;
    let nodes = [store.find(root, program, None)?, store.find(root, standard, None)?];
    let digests = nodes.iter().flatten().filter_map(|node| match node {
        Node::File { digest, .. } | Node::Folder(digest) => Some(digest.as_ref()),
        Node::Link(_) => None,
    });
    let fields = digests.chain([COMPILER.as_bytes(), standard.as_os_str().as_encoded_bytes()]);
    let key = Digest::of_fields("bytecode", fields.chain(modules.iter().map(|it| it.as_bytes())));
    if let Some(tree) = store.get(&COMPILED, key).filter(|_| !store.is_wary()) {
        return Ok(tree);
    }
    let scratch = store.scratch()?;
    let mut command = Command::new(program);
    command.env_clear().current_dir(scratch.path()).stdin(Stdio::null());
    command.env("LD_LIBRARY_PATH", std::env::join_paths(library_path)?);
    // The order of a set, and whether the host has bytecode of its own, must not show in the result.
    command.env("PYTHONHASHSEED", "0").env("PYTHONPYCACHEPREFIX", "/dev/null").env("LC_ALL", "C");
    ask(command.args(["-S", "-B", "-c", COMPILER]).arg(standard).arg(".").args(modules))?;
    let tree = store.nest(standard, Node::Folder(store.adopt(scratch.path())?))?;
    // The key is true of it only if the sources have not changed since they were imported.
    if found.is_current() {
        store.set(&COMPILED, key, &tree)?;
    }
    Ok(tree)
}
