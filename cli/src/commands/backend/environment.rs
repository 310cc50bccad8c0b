//! The user's own environment, from the one that a front end gives its hooks.
//!
//! A front end makes a new folder of packages for each build. Nothing of it may reach a key, and yet
//! `python3` must be the Python that it installs for.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use engine_base::{Host, problem, text};
use engine_store::Store;

use super::Settings;
use crate::arguments::Python;

pub fn restore(host: &Host, store: &Store, settings: &Settings, flags: &Python) -> Result<Host> {
    let given: Vec<_> =
        std::env::split_paths(host.variable("PATH").unwrap_or("/usr/bin:/bin".as_ref())).collect();
    let mut path: Vec<_> = given.iter().filter(|folder| !is_temporary(folder)).cloned().collect();
    let is_isolated = path != given;
    let mut variables: BTreeMap<OsString, OsString> = std::env::vars_os().collect();
    variables.retain(|name, value| {
        !(name == "PYTHONPATH" || name == "VIRTUAL_ENV") || !is_temporary(value.as_ref())
    });
    variables.insert("PATH".into(), std::env::join_paths(&path)?);

    if settings.environment && (is_isolated || is_temporary(&flags.python)) {
        bail!(
            problem!("`environment` is set, but the front end has made a temporary one for this build")
                .hint("pass `--no-build-isolation` to pip or uv, or `--no-isolation` to build")
        );
    }
    let python = if settings.environment { flags.python.clone() } else { flags.base_python.clone() };
    if !is_first_on_path(&python, settings.environment, &variables) {
        path.insert(0, shims(store, &python)?);
        variables
            .insert("PATH".into(), std::env::join_paths(&path).context("the store's path holds a colon")?);
    }
    Ok(Host::new(variables, host.folder().to_owned()))
}

/// pip, build and PDM have `build-env-` in such a folder's name, and uv keeps its own in `builds-v0`.
fn is_temporary(path: &Path) -> bool {
    let mut names = path.iter().map(|name| name.to_string_lossy());
    names.any(|name| {
        let is_made = ["pip-", "pdm-", ""].iter().any(|tool| name.starts_with(&format!("{tool}build-env-")));
        is_made || name.strip_prefix("builds-v").is_some_and(|version| version.parse::<u32>().is_ok())
    })
}

/// If so, `PATH` is left as it is, and the keys are those of `engine realize`.
fn is_first_on_path(python: &Path, in_venv: bool, variables: &BTreeMap<OsString, OsString>) -> bool {
    const QUESTION: &str = "import os, sys; os.write(1, os.fsencode(sys.executable))";
    let mut command = Command::new("python3");
    command.env_clear().envs(variables).args(["-I", "-S", "-c", QUESTION]).stdin(Stdio::null());
    let Ok(answer) = command.output() else { return false };
    let first = Path::new(std::ffi::OsStr::from_bytes(&answer.stdout));
    let is_venv = first.ancestors().skip(1).take(2).any(|folder| folder.join("pyvenv.cfg").exists());
    is_same(first, python) && if in_venv { first.parent() == python.parent() } else { !is_venv }
}

fn is_same(one: &Path, other: &Path) -> bool {
    one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
}

/// A version manager with one version. `host_tools` sees through its shims, so their folder is in no key.
/// Putting the Python's own folder first would also change which compiler is found.
fn shims(store: &Store, python: &Path) -> Result<PathBuf> {
    let config = PathBuf::from(format!("{}-config", python.canonicalize()?.display()));
    let mut manager = "#!/bin/sh\ncase $2 in\n".to_owned();
    let mut files = Vec::new();
    for (name, program) in [("python3", python), ("python", python), ("python3-config", &config)] {
        // The usual name gives the fingerprint that the same Python has when it is first on PATH.
        let usual = program.with_file_name(name);
        let target = if is_same(&usual, program) { &usual } else { program };
        manager += &format!("{name}) program={} ;;\n", text::quote(&target.to_string_lossy()));
        files.push((name, format!("#!/bin/sh\nexec engine-python exec {name} \"$@\"\n")));
    }
    manager += "esac\nif [ \"$1\" = which ]; then printf '%s\\n' \"$program\"; else shift 2; exec \"$program\" \"$@\"; fi\n";
    files.push(("engine-python", manager));
    let file = |(name, text): &(&str, String)| {
        store.nest(&Path::new("shims").join(name), store.put_file(text.as_bytes(), true)?)
    };
    let tree = store.overlay(&files.iter().map(file).collect::<Result<Vec<_>, _>>()?)?;
    Ok(store.mountable(tree)?.join("shims"))
}
