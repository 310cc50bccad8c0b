//! The host's own programs as a toolchain: found once, copied into the store, then checked by `stat`.
//!
//! Discovery gives the files to import, and a watch list of every other path that steered it. A later
//! run starts no process: if the watch list holds and the files give the same digest, so would discovery.

mod archiver;
mod ask;
mod base;
mod bytecode;
mod closure;
mod command;
mod compiler;
mod headers;
mod hidden;
mod library;
mod linker;
mod loader;
mod locate;
mod mounted;
mod packages;
mod program;
mod python;
mod script;
mod shim;
mod watch;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use bincode::{Decode, Encode};
use engine_base::{Host, problem};
pub use engine_sandbox::sought::Sought;
use engine_store::{Digest, Import, Node, Selection, Store, Table};
use rayon::prelude::*;

use self::closure::Closure;
pub use self::command::{add_command, add_program};
pub use self::hidden::libraries_for;
pub(crate) use self::hidden::{Hidden, Remedy, find_hidden};
pub(crate) use self::mounted::{Mounted, needs_of};
pub use self::python::is_named as is_python;
use self::watch::Watch;
use crate::model::{HostTools, Toolchain};

/// The version changes with the type, and also whenever discovery learns to find other files.
const DISCOVERIES: Table<Discovery> = Table::new("host-tools-5");

/// How often discovery starts over because files changed under it.
const ATTEMPTS: usize = 3;

#[derive(Encode, Decode)]
struct Discovery {
    watch: Watch,
    selection: Selection,
    stat_cache: Digest,
    /// The digest of the selected files. The toolchain's root adds generated ones.
    imported: Digest,
    toolchain: Toolchain,
}

/// The requested programs, libraries and paths, with all that they need.
pub fn resolve(store: &Store, host: &Host, tools: &HostTools) -> Result<Toolchain> {
    let names = Digest::of_fields("programs", &tools.programs);
    let libraries = Digest::of_fields("libraries", &tools.libraries);
    let bytecode = (!tools.bytecode.is_empty()).then(|| Digest::of_fields("bytecode", tools.bytecode));
    let parts = [names, libraries, digest_of("paths", &tools.paths)].into_iter().chain(bytecode);
    let request = Digest::of_fields("host tools", parts);
    let mut variables = vec!["LD_LIBRARY_PATH", "HOME"];
    if !tools.libraries.is_empty() {
        variables.extend(library::VARIABLES);
    }
    let mut toolchain = remembered(store, host, request, &variables, tools.bytecode, |closure| {
        let programs: Vec<_> =
            tools.programs.par_iter().map(|name| program::add_requested(closure, name)).collect();
        // Gathered in order, so that of two errors the same one is shown on every run.
        let programs = programs.into_iter().collect::<Result<_>>()?;
        tools.libraries.iter().try_for_each(|name| library::add_requested(closure, name))?;
        tools.paths.iter().try_for_each(|path| add_path(closure, path))?;
        Ok(programs)
    })?;
    toolchain.variables = command::variables(tools, &toolchain.programs);
    Ok(toolchain)
}

/// What every stage has: a shell, the usual utilities, and the libraries that most programs need.
pub(crate) fn base(store: &Store, host: &Host) -> Result<Toolchain> {
    remembered(store, host, Digest::of(b"base"), &[], &[], base::add)
}

fn add_path(closure: &Closure, path: &Path) -> Result<()> {
    let shown = path.display();
    let Some(real) = closure.add(path) else {
        let siblings = closure.list(folder_of(path));
        return Err(problem!("the path `{shown}` does not exist on this machine")
            .suggest(&name_of(path), siblings.iter().map(|sibling| name_of(sibling)))
            .hint("`paths` of host_tools names files and folders of the host; use source() for the project's")
            .into());
    };
    if closure.is_forbidden(&real) {
        let problem =
            problem!("the path `{shown}` holds the store or the kernel's files, which no stage may see");
        return Err(problem.hint("name only the folders that the tools need").misuse().into());
    }
    closure.add_whole(&real);
    Ok(())
}

/// `variables` are those that discovery may read, besides `PATH`. It gives the requested programs.
fn remembered(
    store: &Store,
    host: &Host,
    request: Digest,
    variables: &[&str],
    more_bytecode: &[&str],
    discover: impl Fn(&Closure) -> Result<Vec<(String, PathBuf)>>,
) -> Result<Toolchain> {
    let settings = variables.iter().map(|name| folders_in(host, name));
    let folders = [host.search_path()].into_iter().chain(settings).map(|list| digest_of("folders", &list));
    let anywhere = Digest::of_fields("key", [request].into_iter().chain(folders));
    // What a shim runs depends on the current folder. Other answers serve every project.
    let here = Digest::of_fields("key", [anywhere, shim::context(host)]);

    for key in [anywhere, here] {
        if !store.is_wary()
            && let Some(known) = store.get(&DISCOVERIES, key)
            && known.watch.holds()
            && import(store, &known.selection, known.stat_cache).is_ok_and(|now| now == known.imported)
        {
            return Ok(known.toolchain);
        }
    }
    for _ in 0..ATTEMPTS {
        let started = SystemTime::now();
        let closure = Closure::new(store, host, variables)?;
        let programs = discover(&closure)?;
        let programs: Vec<_> =
            programs.into_iter().map(|(name, path)| Ok((name, text_of(&path)?))).collect::<Result<_>>()?;
        let found = closure.finish()?;
        let selection = found.selection();
        let paths = programs.iter().map(|(_, path)| path.as_bytes());
        let stat_cache = Digest::of_fields("host files", paths.chain([request.as_ref()]));
        let imported = import(store, &selection, stat_cache)?;

        let mut layers = archiver::wrappers(store, host, imported)?;
        layers.push(imported);
        for (path, target) in &found.links {
            layers.push(store.nest(path, Node::Link(target.clone()))?);
        }
        for interpreter in &found.interpreters {
            let compile = |modules| bytecode::compile(store, imported, &found, interpreter, modules);
            layers.push(compile(&[])?);
            layers.extend((!more_bytecode.is_empty()).then(|| compile(more_bytecode)).transpose()?);
        }
        if !found.is_current() {
            continue;
        }
        let root = store.overlay(&layers)?;
        let search_paths = found.search_paths(host)?;
        let toolchain = Toolchain { programs, search_paths, ..Toolchain::of(root) };
        let is_settled = found.is_settled_at(started);
        let discovery = Discovery { watch: found.watch, selection, stat_cache, imported, toolchain };
        if is_settled {
            store.set(&DISCOVERIES, if found.used_shim { here } else { anywhere }, &discovery)?;
        }
        return Ok(discovery.toolchain);
    }
    Err(problem!("the host's tools kept changing while they were read")
        .hint("wait until the installation or upgrade has ended, and run again")
        .into())
}

fn import(store: &Store, selection: &Selection, stat_cache: Digest) -> Result<Digest> {
    let admit = |path: &Path, is_folder: bool| !(is_folder && path.ends_with(bytecode::FOLDER));
    let how = Import { selection, admit: Some(&admit), stat_cache: Some(stat_cache), ..Import::default() };
    Ok(store.import(Path::new("/"), how)?)
}

/// The folders of a variable such as `LIBRARY_PATH`, made absolute.
fn folders_in(host: &Host, variable: &str) -> Vec<PathBuf> {
    let folders = host.variable(variable).into_iter().flat_map(std::env::split_paths);
    folders.filter(|folder| !folder.as_os_str().is_empty()).map(|folder| host.folder().join(folder)).collect()
}

fn digest_of(purpose: &str, paths: &[PathBuf]) -> Digest {
    Digest::of_fields(purpose, paths.iter().map(|path| path.as_os_str().as_encoded_bytes()))
}

/// A folder that cannot be read has none.
fn paths_in(folder: &Path) -> Vec<PathBuf> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

/// A path's last name, for comparing and showing.
fn name_of(path: &Path) -> String {
    path.file_name().map(OsStr::to_string_lossy).unwrap_or_default().into_owned()
}

/// The folder of a file.
fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// A path as it goes into a variable such as `PATH`.
fn text_of(path: &Path) -> Result<String> {
    let text = path.to_str().filter(|text| !text.contains(':')).ok_or_else(|| {
        problem!("the path `{}` holds a colon or is not UTF-8, so it cannot be searched", path.display())
            .hint("move the tool to a folder with a plainer name")
    })?;
    Ok(text.to_owned())
}
