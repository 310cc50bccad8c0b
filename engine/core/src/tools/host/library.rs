//! A library to link against: its binaries, headers, pkg-config and CMake files, and what they require.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use engine_base::problem;

use super::closure::Closure;
use super::headers::is_triple;
use super::linker::{add_binary, add_linked};
use super::packages::{self, Package};
use super::{folder_of, loader, name_of, script};

/// The caller's variables that say where libraries are.
pub(super) const VARIABLES: [&str; 3] = ["LIBRARY_PATH", "PKG_CONFIG_PATH", "CMAKE_PREFIX_PATH"];

/// These come with the compiler.
const STANDARD: [&str; 9] = ["c", "m", "dl", "rt", "pthread", "util", "gcc", "gcc_s", "stdc++"];

pub(super) struct Libraries<'a> {
    closure: &'a Closure<'a>,
    pub folders: Vec<PathBuf>,
    /// Those of the folders that the loader searches unaided, as real paths.
    system: Vec<PathBuf>,
    /// Where pkg-config files are.
    pub descriptions: Vec<PathBuf>,
}

pub(super) fn add_requested(closure: &Closure, name: &str) -> Result<()> {
    let libraries = Libraries::new(closure);
    if let Some(file) = name.strip_prefix(':') {
        return libraries.add_file(file);
    }
    if !name.contains('/') && (libraries.add(name, &[]) || libraries.add_described(name)) {
        return Ok(());
    }
    let files = libraries.folders.iter().flat_map(|folder| closure.list(folder)).map(|path| name_of(&path));
    let plain = name.strip_prefix("-l").or(name.strip_prefix("lib")).unwrap_or(name);
    Err(problem!("the library `{name}` is not installed: there is no lib{name}.so or lib{name}.a")
        .suggest(plain, files.filter_map(|file| link_name(&file)))
        .hint("install its development package, or add its folder to LIBRARY_PATH")
        .into())
}

/// The name for `-l` of a library's file.
pub(super) fn link_name(file: &str) -> Option<String> {
    let (name, end) = file.strip_prefix("lib")?.rsplit_once('.')?;
    matches!(end, "so" | "a").then(|| name.to_owned())
}

impl<'a> Libraries<'a> {
    pub fn new(closure: &'a Closure<'a>) -> Self {
        let libc = loader::system_folder(closure).unwrap_or_default();
        let triple = Some(name_of(&libc)).filter(|name| is_triple(name));
        let under = |prefix: PathBuf| {
            let names =
                triple.iter().map(|triple| format!("lib/{triple}")).chain(["lib64".into(), "lib".into()]);
            names.map(move |name| prefix.join(name))
        };
        let system: Vec<_> = ["/usr", "/"].into_iter().map(PathBuf::from).flat_map(under).collect();
        let mut descriptions = closure.folders_in("PKG_CONFIG_PATH");
        let mut folders = closure.folders_in("LIBRARY_PATH");
        folders.extend(descriptions.iter().map(|folder| folder_of(folder).to_owned()));
        folders.extend(closure.folders_in("CMAKE_PREFIX_PATH").into_iter().flat_map(under));
        folders.extend(under("/usr/local".into()));
        folders.extend(system.iter().cloned());
        descriptions.extend(folders.iter().map(|folder| folder.join("pkgconfig")));
        descriptions.extend(["/usr/local/share/pkgconfig", "/usr/share/pkgconfig"].map(PathBuf::from));
        let system = system.iter().flat_map(|folder| folder.canonicalize()).collect();
        Self { closure, folders, system, descriptions }
    }

    /// Looks in `first` before the usual folders. Says whether there is such a library.
    fn add(&self, name: &str, first: &[PathBuf]) -> bool {
        let folders = [first, &self.folders].concat();
        let Some(file) = add_linked(self.closure, &folders, name).into_iter().next() else { return false };
        if STANDARD.contains(&name) || !self.closure.is_new("library", &file) {
            return true;
        }
        // A link made by update-alternatives has no owner, but what it leads to has.
        let links = std::iter::successors(Some(file.clone()), |link| {
            Some(folder_of(link).join(fs::read_link(link).ok()?))
        });
        match links.take(4).find_map(|path| packages::owner(self.closure, &path, name)) {
            Some(package) => self.add_package(&package),
            None => self.add_unpackaged(name, folder_of(&file)),
        }
        self.announce(folder_of(&file));
        true
    }

    /// Takes what `-l:FILE` means. That may be a library to run with, which has no development files.
    fn add_file(&self, name: &str) -> Result<()> {
        let is_plain = !name.contains('/');
        let found = is_plain.then(|| self.closure.add_first(&self.folders, name)).flatten();
        let Some(file) = found.filter(|file| file.is_file()) else {
            return Err(problem!("the library `:{name}` is not installed: there is no file of that name")
                .hint("install its package, or add its folder to LIBRARY_PATH")
                .into());
        };
        add_binary(self.closure, &self.folders, &file);
        self.announce(folder_of(&file));
        Ok(())
    }

    fn add_package(&self, package: &Package) {
        if !self.closure.is_new("package", format!("{:?}", package.files)) {
            return;
        }
        for file in package.files.iter().filter(|file| !file.starts_with("/usr/share/doc")) {
            match file.extension().and_then(|end| end.to_str()) {
                Some("so" | "a") => add_binary(self.closure, &self.folders, file),
                Some("pc") => self.add_description(file),
                Some("cmake") => self.add_cmake_file(file),
                Some("h" | "hpp") => drop(self.closure.add(file)),
                _ if file.iter().any(|name| name == "include") => drop(self.closure.add(file)),
                _ => {}
            }
        }
        package.requirements(self.closure).iter().for_each(|required| self.add_package(required));
    }

    /// Nothing says which headers of a prefix belong to which library, so all are taken.
    fn add_unpackaged(&self, name: &str, folder: &Path) {
        let prefix = prefix_of(folder);
        self.closure.add_whole(&prefix.join("include"));
        let flag = format!("-l{name}");
        let descriptions = [folder.join("pkgconfig"), prefix.join("share/pkgconfig")];
        for file in descriptions.iter().flat_map(|folder| self.closure.list(folder)) {
            if self.closure.read(&file).is_some_and(|text| text.split_whitespace().any(|word| word == flag)) {
                self.add_description(&file);
            }
        }
        let homes = [folder.join("cmake"), prefix.join("share/cmake"), prefix.join("share")];
        for package in homes.iter().flat_map(|home| self.closure.list(home)) {
            let files =
                self.closure.list(&package).into_iter().chain(self.closure.list(&package.join("cmake")));
            let files: Vec<_> = files.filter(|file| name_of(file).ends_with(".cmake")).collect();
            let mentions = |file: &PathBuf| {
                self.closure.read(file).is_some_and(|text| text.contains(&format!("/lib{name}.")))
            };
            if name_of(&package).eq_ignore_ascii_case(name) || files.iter().any(mentions) {
                files.iter().for_each(|file| self.add_cmake_file(file));
            }
        }
    }

    /// Tells a stage's tools of a folder that they would not search by themselves.
    fn announce(&self, folder: &Path) {
        let is_system = |real: &Path| self.system.iter().any(|system| real == system);
        if folder.canonicalize().is_ok_and(|real| is_system(&real) || is_system(folder_of(&real))) {
            return;
        }
        let prefix = prefix_of(folder);
        self.closure.search("LIBRARY_PATH", folder);
        self.closure.search("LD_LIBRARY_PATH", folder);
        self.closure.search("CMAKE_PREFIX_PATH", prefix);
        self.closure.search("CPATH", &prefix.join("include"));
    }

    /// Takes the library that pkg-config knows as `name`, which may be headers alone.
    fn add_described(&self, name: &str) -> bool {
        let Some(file) = self.closure.add_first(&self.descriptions, &format!("{name}.pc")) else {
            return false;
        };
        self.add_description(&file);
        if let Some(package) = packages::owner(self.closure, &file, name) {
            self.add_package(&package);
        }
        true
    }

    fn add_description(&self, file: &Path) {
        if self.closure.add(file).is_none() || !self.closure.is_new("description", file) {
            return;
        }
        let is_system = file.canonicalize().is_ok_and(|real| {
            real.starts_with("/usr/share") || self.system.iter().any(|folder| real.starts_with(folder))
        });
        if !is_system {
            self.closure.search("PKG_CONFIG_PATH", folder_of(file));
        }
        let text = fs::read_to_string(file).unwrap_or_default();
        for (field, value) in description_fields(&text, folder_of(file)) {
            let words = script::words(&value);
            let flagged = |flag| words.iter().filter_map(move |word: &String| word.strip_prefix(flag));
            match field.as_str() {
                "Requires" | "Requires.private" => {
                    let names = value.split([' ', ',']).filter(|word| word.starts_with(char::is_alphabetic));
                    names.for_each(|name| _ = self.add_described(name));
                }
                "Libs" | "Libs.private" => {
                    let first: Vec<_> = flagged("-L").map(PathBuf::from).collect();
                    flagged("-l").for_each(|name| _ = self.add(name, &first));
                }
                "Cflags" if !is_system => {
                    let folders =
                        flagged("-I").filter(|folder| folder.starts_with('/') && *folder != "/usr/include");
                    folders.for_each(|folder| self.closure.add_whole(folder.as_ref()));
                }
                _ => {}
            }
        }
    }

    /// An exported target fails to load unless every file that it names exists.
    fn add_cmake_file(&self, file: &Path) {
        self.closure.add(file);
        let text = fs::read_to_string(file).unwrap_or_default();
        for named in text.split('"').filter_map(|piece| piece.strip_prefix("${_IMPORT_PREFIX}/")) {
            let mut candidates = file.ancestors().skip(1).map(|prefix| prefix.join(named));
            if let Some(found) = candidates.find(|path| path.is_file()) {
                add_binary(self.closure, &self.folders, &found);
            }
        }
    }
}

/// `/opt/a/lib` and `/opt/a/lib/x86_64-linux-gnu` give `/opt/a`. Any other folder is its own prefix.
pub(super) fn prefix_of(folder: &Path) -> &Path {
    let inner = if is_triple(&name_of(folder)) { folder_of(folder) } else { folder };
    if inner.ends_with("lib") || inner.ends_with("lib64") { folder_of(inner) } else { folder }
}

/// The fields of a pkg-config file in `folder`, with its variables filled in.
fn description_fields(text: &str, folder: &Path) -> Vec<(String, String)> {
    let mut variables = vec![("${pcfiledir}".to_owned(), folder.to_string_lossy().replace(' ', "\\ "))];
    let mut fields = Vec::new();
    for line in text.lines().filter(|line| !line.starts_with('#')) {
        let Some(at) = line.find([':', '=']) else { continue };
        let name = line[..at].trim();
        let value = variables
            .iter()
            .fold(line[at + 1..].trim().to_owned(), |text, (name, value)| text.replace(name, value));
        match &line[at..=at] {
            "=" => variables.push((format!("${{{name}}}"), value)),
            _ => fields.push((name.to_owned(), value)),
        }
    }
    fields
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_of_a_description_are_filled_in() {
        let text =
            "prefix=${pcfiledir}/..\r\nlibdir = ${prefix}/lib\r\n# Libs: no\r\nLibs: -L${libdir} -la\r\n";
        assert_eq!(description_fields(text, "/p".as_ref()), [("Libs".into(), "-L/p/../lib -la".into())]);
    }
}
