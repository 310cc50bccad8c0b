//! The shared libraries of a program or library, as the real loader finds them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use anyhow::Result;
use engine_base::elf::Elf;
use engine_base::problem;

use super::closure::Closure;
use super::{folder_of, name_of};

/// A library names no loader, so it gets the shell's.
static SHELL: LazyLock<Elf> = LazyLock::new(|| {
    let samples = ["/bin/sh", "/usr/bin/env", "/proc/self/exe"].map(Path::new);
    samples.into_iter().filter_map(Elf::read).find(|elf| elf.loader.is_some()).unwrap_or_default()
});

/// Takes what a file loads, if it is ELF. A plug-in whose library is missing is as broken on the host.
pub(super) fn add_needs(closure: &Closure, real: &Path) {
    if let Some(elf) = Elf::read(real) {
        add(closure, real, &elf, "libraries of a file");
    }
}

/// Takes what a program loads, all of which must exist.
pub(super) fn add_needs_of_program(closure: &Closure, real: &Path, elf: &Elf) -> Result<()> {
    match add(closure, real, elf, "libraries of a program").first() {
        None => Ok(()),
        Some(missing) => {
            Err(problem!("`{}` needs `{missing}`, which the loader cannot find", real.display())
                .hint("install that library, or add its folder to LD_LIBRARY_PATH")
                .into())
        }
    }
}

/// The folder of the system's C library.
pub(super) fn system_folder(closure: &Closure) -> Option<PathBuf> {
    let loader = SHELL.loader.as_ref()?;
    let listed = list(closure, closure.command(loader).env_remove("LD_LIBRARY_PATH"), "/bin/sh".as_ref()).0;
    let libc = listed.into_iter().find(|(name, _)| name.starts_with("libc."))?.1?;
    Some(folder_of(&libc).to_owned())
}

/// Gives the names of what is missing.
fn add(closure: &Closure, real: &Path, elf: &Elf, job: &'static str) -> Vec<String> {
    let usual = SHELL.loader.as_ref().filter(|_| elf.machine == SHELL.machine && !elf.needs.is_empty());
    let Some(loader) = elf.loader.as_ref().or(usual) else { return Vec::new() };
    // Most files ask for the same few libraries, and one answer serves them all.
    let origin = elf.needs.iter().any(|(_, text)| text.contains('$')).then(|| folder_of(real));
    if !closure.is_new(job, format!("{loader:?} {origin:?} {:?}", elf.needs)) {
        return Vec::new();
    }
    if closure.add(loader).is_none() {
        return vec![loader.display().to_string()];
    }
    if is_musl(loader) {
        closure.add(&Path::new("/etc").join(name_of(loader).replace(".so.1", ".path")));
    }
    closure.watch("/etc/ld.so.cache".as_ref());
    let (listed, log) = list(closure, closure.command(loader).env("LD_DEBUG", "libs"), real);
    for (_, tried) in log.lines().filter_map(|line| line.split_once("trying file=")) {
        if !listed.values().flatten().any(|path| path == Path::new(tried)) {
            closure.watch(tried.as_ref());
        }
    }

    // A sandbox has no ld.so.cache and not the caller's variables. What would it find?
    let mut bare = closure.command(loader);
    bare.env_remove("LD_LIBRARY_PATH").args((!is_musl(loader)).then_some("--inhibit-cache"));
    let unaided = list(closure, &mut bare, real).0;

    let mut missing = Vec::new();
    for (name, path) in listed {
        let Some(path) = path else {
            missing.push(name);
            continue;
        };
        match unaided.get(&name).and_then(Option::as_ref) {
            Some(other) if other.canonicalize().ok() == path.canonicalize().ok() => {
                closure.add(other);
                if *other != path {
                    closure.watch(&path);
                }
            }
            _ => {
                closure.add(&path);
                closure.search("LD_LIBRARY_PATH", folder_of(&path));
            }
        }
    }
    missing
}

fn is_musl(loader: &Path) -> bool {
    name_of(loader).contains("musl")
}

/// Each library's name and place, and the loader's log. The file is mapped, and not run.
fn list(closure: &Closure, loader: &mut Command, file: &Path) -> (BTreeMap<String, Option<PathBuf>>, String) {
    // glibc's `--list` stops at the first missing library.
    match is_musl(loader.get_program().as_ref()) {
        true => loader.arg("--list"),
        false => loader.env("LD_TRACE_LOADED_OBJECTS", "1"),
    };
    let [listing, log] = closure.overhear(loader.arg(file));
    (parse(&listing), log)
}

fn parse(listing: &str) -> BTreeMap<String, Option<PathBuf>> {
    let entry = |line: &str| {
        let line = line.strip_prefix('\t')?;
        let line = line.rsplit_once(" (0x").map_or(line, |(before, _)| before);
        match line.split_once(" => ").unwrap_or((line, line)) {
            (name, "not found") => Some((name.to_owned(), None)),
            (name, path) => path.starts_with('/').then(|| (name.to_owned(), Some(path.into()))),
        }
    };
    listing.lines().filter_map(entry).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_gives_places_and_gaps() {
        let listing = "\tlinux-vdso.so.1 (0x7f)\n\tliba.so => /my (old) libs/liba.so (0x7f)\n\
                       \tlibb.so => not found\n\t/lib64/ld.so (0x7f)\n";
        let expected = [
            ("/lib64/ld.so".into(), Some("/lib64/ld.so".into())),
            ("liba.so".into(), Some("/my (old) libs/liba.so".into())),
            ("libb.so".into(), None),
        ];
        assert_eq!(parse(listing), BTreeMap::from(expected));
    }
}
