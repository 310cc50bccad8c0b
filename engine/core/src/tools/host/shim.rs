//! Version managers (pyenv, rbenv, asdf, mise, rustup) put a shim on `PATH`. This finds what it runs.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use engine_base::Host;
use engine_store::Digest;

use super::ask::ask;
use super::closure::Closure;
use super::{folder_of, name_of, python, script};

/// Files that choose a version, in the current folder or one above it.
const VERSION_FILES: [&str; 10] = [
    ".python-version",
    ".ruby-version",
    ".node-version",
    ".perl-version",
    ".tool-versions",
    "mise.toml",
    ".mise.toml",
    "mise.local.toml",
    "rust-toolchain",
    "rust-toolchain.toml",
];

/// How the names of variables that choose a version begin.
const VARIABLES: [&str; 8] = ["PWD", "PYENV_", "RBENV_", "NODENV_", "PLENV_", "ASDF_", "MISE_", "RUSTUP_"];

/// All that a shim reads, apart from files.
pub(super) fn context(host: &Host) -> Digest {
    let chooses = |name: &[u8]| VARIABLES.iter().any(|start| name.starts_with(start.as_bytes()));
    let variables = host.variables().filter(|(name, _)| chooses(name.as_bytes()));
    let fields = variables.flat_map(|(name, value)| [name, value]).chain([host.folder().as_os_str()]);
    Digest::of_fields("shim", fields.map(OsStrExt::as_bytes))
}

/// What `path` runs from the caller's folder, if it is a shim.
pub(super) fn target(closure: &Closure, path: &Path) -> Result<Option<PathBuf>> {
    let name = name_of(path);
    let mut root = folder_of(folder_of(path)).to_owned();
    let mut question = match manager(path) {
        Some(manager) => {
            let mut command = closure.host.command(&manager);
            command.args(["which", &name]);
            // The shim tells its manager where the versions are, which the caller's shell may not.
            if let Some((variable, folder)) = exported_root(path) {
                command.env(variable, &folder);
                root = folder;
            }
            command
        }
        None if folder_of(path).ends_with("shims") && python::is_named(&name) => {
            let mut command = closure.host.command(path);
            command.args(["-E", "-B", "-c", "import sys; print(sys.executable)"]);
            command
        }
        None => return Ok(None),
    };
    watch_choice(closure, &root, &name);
    Ok(Some(ask(&mut question)?.trim_end_matches('\n').into()))
}

/// The program that answers `which NAME` for this shim.
fn manager(path: &Path) -> Option<PathBuf> {
    let rustup = path.with_file_name("rustup");
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    if path != rustup && identity(path) == identity(&rustup) {
        return Some(rustup);
    }
    if !folder_of(path).ends_with("shims") {
        return None;
    }
    if let Some(mise) = path.canonicalize().ok().filter(|real| real.ends_with("mise")) {
        return Some(mise);
    }
    script::text(path)?.lines().find_map(|line| match script::words(line).as_slice() {
        [first, manager, verb, ..] if first == "exec" && verb == "exec" && !manager.contains('$') => {
            Some(manager.into())
        }
        _ => None,
    })
}

/// From a line such as `export PYENV_ROOT="/home/me/.pyenv"`.
fn exported_root(shim: &Path) -> Option<(String, PathBuf)> {
    script::text(shim)?.lines().filter_map(|line| line.strip_prefix("export ")).find_map(|line| {
        let word = script::words(line).into_iter().next()?;
        let (name, value) = word.split_once('=')?;
        (name.ends_with("_ROOT") && value.starts_with('/')).then(|| (name.to_owned(), value.into()))
    })
}

fn watch_choice(closure: &Closure, root: &Path, name: &str) {
    closure.found().used_shim = true;
    let variable = |name| closure.host.variable(name).map(|value| closure.host.folder().join(value));
    let home = variable("HOME").unwrap_or_else(|| "/".into());
    let starts =
        [Some(closure.host.folder().to_owned()), variable("PWD"), variable("PYENV_DIR"), Some(home.clone())];
    for folder in starts.iter().flatten().flat_map(|start| start.ancestors()) {
        for file in VERSION_FILES {
            closure.watch(&folder.join(file));
        }
    }
    let rustup = variable("RUSTUP_HOME").unwrap_or_else(|| home.join(".rustup"));
    for file in [root.join("version"), rustup.join("settings.toml"), home.join(".config/mise/config.toml")] {
        closure.watch(&file);
    }
    // A version such as `3.12` means the newest of those installed, and several may be listed.
    for version in closure.list(&root.join("versions")) {
        closure.watch(&version.join("bin").join(name));
    }
    for tool in closure.list(&root.join("installs")) {
        closure.list(&tool);
    }
    // The version `system` means the next one on `PATH`.
    for folder in closure.host.search_path() {
        closure.watch(&folder.join(name));
    }
}
