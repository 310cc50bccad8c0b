//! A Python interpreter's files: its standard library, headers and, in a venv, its packages.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use engine_base::problem;
use serde::Deserialize;

use super::ask::ask;
use super::bytecode::Interpreter;
use super::closure::Closure;
use super::{folder_of, name_of, program};

/// Parts of the standard library that no build needs. Tk alone would bring in all of X11.
const LEFT_OUT: [&str; 7] =
    ["test", "idlelib", "tkinter", "turtledemo", "turtle.py", "site-packages", "dist-packages"];

/// What `python_layout.py` prints.
#[derive(Deserialize)]
struct Layout {
    version: String,
    base_executable: PathBuf,
    standard: Vec<PathBuf>,
    config: Option<PathBuf>,
    is_shared: bool,
    /// Files and folders to take whole, if they exist.
    files: Vec<PathBuf>,
    is_venv: bool,
    sites: Vec<PathBuf>,
}

/// What `python_imports.py` prints.
#[derive(Deserialize)]
struct Imports {
    files: Vec<PathBuf>,
    searched: Vec<PathBuf>,
    /// The user's own packages, if any are needed: a stage has another `$HOME`.
    user_site: Option<PathBuf>,
}

/// Such as `python`, `python3.13t` or `pypy3`.
pub fn is_named(name: &str) -> bool {
    let rest = ["python", "pypy", "platform-python"].iter().find_map(|stem| name.strip_prefix(stem));
    rest.is_some_and(|rest| rest.chars().all(|c| c.is_ascii_digit() || ".dmt".contains(c)))
}

pub(super) fn add_files(closure: &Closure, path: &Path) -> Result<()> {
    if path.canonicalize().is_ok_and(|real| name_of(&real).starts_with("python2")) {
        return Err(problem!("`{}` is Python 2, which host_tools does not support", path.display())
            .hint("ask for `python3`, of version 3.6 or later")
            .into());
    }
    for folder in path.ancestors().skip(1).take(2) {
        closure.add(&folder.join("pyvenv.cfg"));
    }
    let answer = ask(closure.command(path).args(["-I", "-B", "-c", include_str!("python_layout.py")]))?;
    let layout: Layout = parse(&answer, path)?;

    let names = ["python".into(), "python3".into(), format!("python{}", layout.version)];
    for executable in [path, &layout.base_executable] {
        closure.add_whole(executable);
        program::add_aliases(closure, executable, names.clone());
    }
    let real = layout.base_executable.canonicalize().unwrap_or_else(|_| path.into());
    let config = real.with_file_name(format!("python{}-config", layout.version));
    if closure.add(&config).is_some() {
        program::add_aliases(closure, &config, names.map(|name| format!("{name}-config")));
    }

    for folder in &layout.standard {
        closure.add_some(folder, |name| {
            !LEFT_OUT.contains(&name) && name != "lib-dynload" && !name.starts_with("config-")
        });
        let is_used = |name: &str| {
            !["_test", "_tkinter", "_xxtest", "_ctypes_test"].iter().any(|start| name.starts_with(start))
        };
        closure.add_some(&folder.join("lib-dynload"), is_used);
    }
    if let Some(config) = &layout.config {
        // The static library is the largest file of all.
        closure.add_some(config, |name| !(layout.is_shared && name.ends_with(".a")));
    }
    layout.files.iter().for_each(|file| closure.add_whole(file));
    if layout.is_venv {
        layout.sites.iter().for_each(|site| closure.add_whole(site));
        closure.add(&folder_of(folder_of(path)).join("lib64"));
    }
    if let Some(standard) = layout.standard.first().and_then(|folder| closure.add(folder)) {
        let library_path = closure.folders_in("LD_LIBRARY_PATH");
        closure.found().interpreters.insert(Interpreter { program: real, standard, library_path });
    }
    Ok(())
}

/// Takes the installed packages that a script imports, and those that they require.
pub(super) fn add_imports(closure: &Closure, interpreter: &Path, script: &Path) -> Result<()> {
    let mut question = closure.command(interpreter);
    let answer = ask(question.args(["-B", "-c", include_str!("python_imports.py")]).arg(script))?;
    let imports: Imports = parse(&answer, interpreter)?;
    for folder in &imports.searched {
        closure.list(folder);
    }
    imports.files.iter().for_each(|file| closure.add_whole(file));
    if let Some(site) = &imports.user_site {
        closure.search("PYTHONPATH", site);
    }
    Ok(())
}

/// The answer is the last line: a `.pth` file may print before it.
fn parse<T: for<'a> Deserialize<'a>>(answer: &str, interpreter: &Path) -> Result<T> {
    serde_json::from_str(answer.lines().last().unwrap_or_default())
        .with_context(|| format!("`{}` did not answer as Python 3 does", name_of(interpreter)))
}
