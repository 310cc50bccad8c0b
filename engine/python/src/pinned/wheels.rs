//! Wheels in the store: each is downloaded and unpacked once, and compiled once for each interpreter.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;

use anyhow::{Context, Result};
use engine_base::parallel::in_parallel;
use engine_core::fetch::unpack::extract;
use engine_core::fetch::{Expected, Wanted};
use engine_core::model::{Event, Package};
use engine_core::tools::pinned::{Built, Installer};
use engine_store::{Digest, Store, Table};

use super::python::Python;
use super::sdists;
use crate::index::Index;
use crate::index::pip::{Pip, ask_for_help};

/// By the wheel's sha256.
const UNPACKED: Table<Digest> = Table::new("wheel-1");
const COMPILED: Table<Digest> = Table::new("wheel-bytecode-1");

/// By the interpreter: what its pip says of its options.
const HELP: Table<String> = Table::new("pip-help-1");
const COMPILER: &str = include_str!("bytecode.py");
const DOWNLOADS_AT_ONCE: usize = 6;

/// A recorded tree, unless the store has lost part of it.
fn recall(store: &Store, table: &Table<Digest>, key: Digest) -> Option<Digest> {
    store.get(table, key).filter(|tree| store.trusts_tree(*tree))
}

/// Starts the interpreter's own pip.
pub(super) fn pip_command(installer: &Installer, python: &Python) -> Result<Command> {
    let mut command = python.command(installer)?;
    let glibc = python.facts.glibc.map(|minor| minor.to_string()).unwrap_or_default();
    command.args(["-I", "-c", include_str!("run_pip.py"), &glibc]);
    Ok(command)
}

pub(super) fn settings<'a>(installer: &'a Installer<'a>, python: &Python) -> Result<Pip<'a>> {
    let help = || {
        // Starting pip takes a moment, and under an emulator seconds.
        let key = python.identity();
        if let Some(known) = installer.store.get(&HELP, key) {
            return Ok(known);
        }
        let said = python.run(installer, ask_for_help(&mut pip_command(installer, python)?))?;
        said.is_success.then(|| installer.store.set(&HELP, key, &said.text)).transpose()?;
        Ok(said.text)
    };
    Pip::load(installer.host)?.defaulting_to(help)
}

/// The files of each wheel. `label` names the progress of the downloads.
pub(super) fn unpacked<'a>(
    installer: &Installer,
    python: &Python,
    label: &str,
    packages: &[Package],
    built: &'a Built,
) -> Result<Vec<Digest>> {
    let unpack = |(source, output): (&'a Package, &Digest)| {
        let wheel = sdists::wheel_in(installer.store, *output)?;
        Ok((source, keep(installer, &source.file, &engine_base::sha256::of(&wheel)?, &wheel)?))
    };
    let built = built.iter().map(unpack).collect::<Result<BTreeMap<_, _>>>()?;
    let known = |package: &Package| {
        let downloaded = || recall(installer.store, &UNPACKED, Digest::of(package.sha256.as_bytes()));
        built.get(package).copied().or_else(downloaded)
    };
    if let Some(trees) = packages.iter().map(known).collect() {
        return Ok(trees);
    }
    let pip = settings(installer, python)?;
    let index = Index::new(&pip, installer.cancel, installer.offline)?;
    let sizes = Mutex::new(vec![(0, 0); packages.len()]);
    in_parallel(packages, DOWNLOADS_AT_ONCE, |number, package| {
        if let Some(tree) = known(package) {
            return Ok(tree);
        }
        let progress = |done: u64, total: Option<u64>| {
            let mut sizes = sizes.lock().unwrap();
            sizes[number] = (done, total.unwrap_or(done));
            let (done, total) = sizes.iter().fold((0, 0), |sum, size| (sum.0 + size.0, sum.1 + size.1));
            installer.events.emit(Event::Progress(label, done, Some(total)));
        };
        let scratch = installer.store.scratch()?;
        let wanted = Wanted {
            name: &package.file,
            sha256: Expected::ByLock(&package.sha256),
            path: scratch.path().join("wheel"),
            log: &|line| installer.events.emit(Event::Note(line)),
            progress: &progress,
        };
        index.get(&package.name, &wanted)?;
        keep(installer, &package.file, &package.sha256, &wanted.path)
    })
}

/// Unpacks a wheel, whose hash has been checked, into the store.
pub(super) fn keep(installer: &Installer, file: &str, sha256: &str, path: &Path) -> Result<Digest> {
    let (store, key) = (installer.store, Digest::of(sha256.as_bytes()));
    if let Some(tree) = recall(store, &UNPACKED, key) {
        return Ok(tree);
    }
    let out = store.scratch()?;
    extract(path, out.path(), 0, installer.cancel).with_context(|| format!("cannot unpack {file}"))?;
    let tree = store.adopt(out.path())?;
    store.set(&UNPACKED, key, &tree)?;
    Ok(tree)
}

/// The `__pycache__` folders for a tree of modules. A stage cannot write them, and would otherwise
/// compile each module on every import.
pub(super) fn bytecode(installer: &Installer, python: &Python, modules: Digest) -> Result<Digest> {
    let store = installer.store;
    let key =
        Digest::of_fields("bytecode", [python.identity().as_ref(), modules.as_ref(), COMPILER.as_bytes()]);
    if let Some(tree) = recall(store, &COMPILED, key) {
        return Ok(tree);
    }
    let is_source = |path: &Path, is_folder: bool| is_folder || path.extension().is_some_and(|it| it == "py");
    let (sources, out) = (store.scratch()?, store.scratch()?);
    store.checkout(store.filter(modules, &is_source, &|_| true)?, sources.path())?;
    let mut command = python.command(installer)?;
    // The order of a set, and whether the host has bytecode of its own, must not show in the result.
    command.env("PYTHONHASHSEED", "0").env("PYTHONPYCACHEPREFIX", "/dev/null").env("LC_ALL", "C.UTF-8");
    python.ask(installer, command.args(["-S", "-c", COMPILER]).arg(sources.path()).arg(out.path()))?;
    let tree = store.adopt(out.path())?;
    store.set(&COMPILED, key, &tree)?;
    Ok(tree)
}
