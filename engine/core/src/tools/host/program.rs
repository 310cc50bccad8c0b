//! A program with all that it needs: libraries or an interpreter, and the files of tools that we know.

use std::path::{Path, PathBuf};

use anyhow::Result;
use engine_base::elf::Elf;
use engine_base::{is_program, problem};

use super::ask::ask;
use super::closure::Closure;
use super::locate::locate;
use super::{compiler, folder_of, loader, name_of, python, script};

/// Gives the name by which a stage runs it, and its path.
pub(super) fn add_requested(closure: &Closure, name: &str) -> Result<(String, PathBuf)> {
    if name.is_empty() || (name.contains('/') && !name.starts_with('/')) {
        return Err(problem!("`{name}` is neither a program's name nor an absolute path")
            .hint("a program of the project belongs in `src` or `inputs`, from source()")
            .misuse()
            .into());
    }
    let Some(path) = locate(closure, name)? else {
        let (problem, folders) = match name.starts_with('/') {
            true => {
                (problem!("`{name}` is not a program on this machine"), vec![folder_of(name.as_ref()).into()])
            }
            false => (problem!("the program `{name}` is not on PATH"), closure.host.search_path()),
        };
        let known = folders.iter().flat_map(|folder| closure.list(folder)).filter(|path| is_program(path));
        return Err(problem
            .suggest(&name_of(name.as_ref()), known.map(|path| name_of(&path)))
            .hint("install it, add its folder to PATH, or give host_tools its absolute path")
            .into());
    };
    add(closure, &path)?;
    Ok((name_of(name.as_ref()), path))
}

/// A helper that is of use if the host has it, found as the caller's shell would find it.
pub(super) fn add_if_there(closure: &Closure, name: &str) -> Option<PathBuf> {
    let path = locate(closure, name).ok()??;
    if !name.starts_with('/') {
        closure.search("PATH", folder_of(&path));
    }
    add_helper(closure, &path);
    Some(path)
}

/// A helper that is absent or broken fails in a stage as it would on the host, and only if it is used.
pub(super) fn add_helper(closure: &Closure, path: &Path) {
    let _ = add_as(closure, path, "helper");
}

/// Takes those of `names` that lie beside `path` and are the same program.
pub(super) fn add_aliases(closure: &Closure, path: &Path, names: impl IntoIterator<Item = String>) {
    for alias in names.into_iter().map(|name| path.with_file_name(name)) {
        if closure.watch(&alias) && alias.canonicalize().ok() == path.canonicalize().ok() {
            closure.add(&alias);
        }
    }
}

pub(super) fn add(closure: &Closure, path: &Path) -> Result<()> {
    add_as(closure, path, "program")
}

fn add_as(closure: &Closure, path: &Path, job: &'static str) -> Result<()> {
    if !closure.is_new(job, path) {
        return Ok(());
    }
    let Some(real) = closure.add(path) else { return Ok(()) };
    let elf = Elf::read(&real);
    match &elf {
        Some(elf) if job == "program" => loader::add_needs_of_program(closure, &real, elf)?,
        Some(_) => loader::add_needs(closure, &real),
        None => script::add_needs(closure, path, &real)?,
    }
    let name = name_of(&real);
    if compiler::is_named(&name_of(path)) || compiler::is_named(&name) {
        return compiler::add_files(closure, path);
    }
    if let Some(interpreter) = name_of(path).strip_suffix("-config").filter(|name| python::is_named(name)) {
        add_helper(closure, &path.with_file_name(interpreter));
    }
    let prefix = folder_of(folder_of(&real));
    if elf.is_none() {
        add_autotools(closure, &name, prefix);
        return Ok(());
    }
    match name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') {
        _ if python::is_named(&name) => python::add_files(closure, path)?,
        "cmake" => add_cmake(closure, path, &real)?,
        "ctest" | "cpack" => add_helper(closure, &real.with_file_name("cmake")),
        "perl" => add_perl(closure, path)?,
        "git" => {
            closure.add_whole(ask(closure.command(path).arg("--exec-path"))?.trim_end().as_ref());
            closure.add_whole(&prefix.join("share/git-core/templates"));
        }
        "cargo" => add_helper(closure, &real.with_file_name("rustc")),
        "rustc" => add_rustc(closure, path)?,
        "bison" => {
            closure.add_whole(&prefix.join("share/bison"));
            add_if_there(closure, "m4");
        }
        "flex" => drop(add_if_there(closure, "m4")),
        "swig" => closure.add_whole(ask(closure.command(path).arg("-swiglib"))?.trim_end().as_ref()),
        _ => {}
    }
    Ok(())
}

fn add_cmake(closure: &Closure, path: &Path, real: &Path) -> Result<()> {
    let scratch = closure.store.scratch()?;
    let question = scratch.path().join("root.cmake");
    std::fs::write(&question, r#"message(STATUS "${CMAKE_ROOT}")"#)?;
    let answer = ask(closure.command(path).arg("-P").arg(&question))?;
    let root = Path::new(answer.trim_end().trim_start_matches("-- "));
    for folder in ["Modules", "Templates"] {
        closure.add_whole(&root.join(folder));
    }
    for cmake in [path, real] {
        closure.add_whole(&cmake.with_file_name("ctest"));
    }
    // CMake chooses between `lib` and `lib64` by whether these exist.
    for marker in ["/etc/debian_version", "/etc/arch-release", "/etc/alpine-release"] {
        closure.add(marker.as_ref());
    }
    Ok(())
}

/// These scripts start each other by name, and all read macros and Perl modules from `share`.
fn add_autotools(closure: &Closure, name: &str, prefix: &Path) {
    const SUITE: [&str; 7] =
        ["autoreconf", "autoconf", "autoheader", "autom4te", "aclocal", "automake", "libtoolize"];
    if !SUITE.contains(&name.split('-').next().unwrap_or(name)) || !closure.is_new("autotools", prefix) {
        return;
    }
    for helper in SUITE.into_iter().chain(["m4", "perl", "autopoint"]) {
        if let Some(found) = add_if_there(closure, helper) {
            // A generated Makefile names `automake-1.16`.
            let siblings = closure.list(folder_of(&found)).into_iter().map(|path| name_of(&path));
            add_aliases(closure, &found, siblings.filter(|name| name.starts_with(&format!("{helper}-"))));
        }
    }
    let data = ["autoconf", "automake", "aclocal", "libtool", "gettext"];
    closure.add_some(&prefix.join("share"), |name| data.iter().any(|start| name.starts_with(start)));
}

/// The modules that come with Perl, and not those installed later.
fn add_perl(closure: &Closure, path: &Path) -> Result<()> {
    let question = r#"print "$_\n" for @Config{"privlibexp", "archlibexp"}, grep /perl-base$/, @INC"#;
    for folder in ask(closure.command(path).args(["-MConfig", "-e", question]))?.lines() {
        closure.add_some(folder.as_ref(), |name| name != "pod");
    }
    Ok(())
}

fn add_rustc(closure: &Closure, path: &Path) -> Result<()> {
    // This is `rustlib/TARGET/lib`; the linker that comes with Rust lies beside it.
    let libraries = ask(closure.command(path).args(["--print", "target-libdir"]))?;
    closure.add_whole(folder_of(libraries.trim_end().as_ref()));
    add_if_there(closure, "cc");
    Ok(())
}
