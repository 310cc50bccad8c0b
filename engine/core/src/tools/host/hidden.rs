//! Finds on the host what a stage missed, and the argument of `host_tools` that would bring it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use bincode::{Decode, Encode};
use engine_base::{Host, is_program};
use engine_sandbox::sought::{Sought, Wants};
use engine_store::{Digest, Store, Table};

use super::closure::Closure;
use super::library::{self, Libraries, link_name, prefix_of};
use super::watch::Watch;
use super::{digest_of, folder_of, folders_in, name_of, packages};

/// By what was sought and where. While the watch holds, a reused stage warns without a search.
const ANSWERS: Table<(Watch, Vec<Hidden>)> = Table::new("hidden-1");

#[derive(Encode, Decode)]
pub(crate) struct Hidden {
    pub sought: Sought,
    pub file: String,
    pub remedy: Remedy,
}

#[derive(Encode, Decode)]
pub(crate) enum Remedy {
    Library(String),
    Path(String),
    Program(String),
}

impl Remedy {
    pub fn name(&self) -> &str {
        let (Self::Library(name) | Self::Path(name) | Self::Program(name)) = self;
        name
    }
}

/// It only serves messages, so a fault gives nothing.
pub(crate) fn find_hidden(store: &Store, host: &Host, wants: &Wants) -> Vec<Hidden> {
    if wants.is_empty() {
        return Vec::new();
    }
    let folders =
        library::VARIABLES.map(|name| folders_in(host, name)).into_iter().chain([host.search_path()]);
    let folders = folders.map(|list| digest_of("folders", &list));
    let key = Digest::of_fields("hidden", folders.chain([Digest::of(format!("{wants:?}").as_bytes())]));
    if let Some((_, hidden)) = store.get(&ANSWERS, key).filter(|(watch, _)| watch.holds()) {
        return hidden;
    }
    let Ok(closure) = Closure::new(store, host, &library::VARIABLES) else { return Vec::new() };
    let search = Search { closure: &closure, libraries: Libraries::new(&closure) };
    let hidden = wants.iter().filter_map(|sought| {
        let (file, remedy) = search.find(sought)?;
        // Each Python brings its own, and another's would not fit.
        let is_python = matches!(&remedy, Remedy::Library(name) if name.starts_with("python"));
        (!is_python).then(|| Hidden { sought: sought.clone(), file: file.display().to_string(), remedy })
    });
    let hidden = hidden.collect();
    let Ok(found) = closure.finish() else { return hidden };
    let answer = (found.watch, hidden);
    let _ = store.set(&ANSWERS, key, &answer);
    answer.1
}

/// The names for `libraries` that bring what this machine has of these, beyond what each compiler comes with.
pub fn libraries_for(store: &Store, host: &Host, wants: &Wants) -> anyhow::Result<Vec<String>> {
    let closure = Closure::new(store, host, &library::VARIABLES)?;
    let (search, mut names) = (Search { closure: &closure, libraries: Libraries::new(&closure) }, Vec::new());
    let files_with = |file: &Path| packages::owner(&closure, file, "").into_iter().flat_map(|it| it.files);
    let usual = ["stdio.h", "linux/types.h"].into_iter().filter_map(|it| search.header_file(it));
    let mut brought: HashSet<_> = usual.flat_map(|file| Vec::from_iter(files_with(&file))).collect();
    for sought in wants {
        let is_brought = |file: &Path| brought.contains(file) || name_of(file).starts_with("libpython");
        // Looking for a file's package is slow, and most headers are the C library's.
        if matches!(sought, Sought::Header(name) if search.header_file(name).is_some_and(|it| is_brought(&it)))
        {
            continue;
        }
        if let Some((file, Remedy::Library(name))) = search.find(sought).filter(|(file, _)| !is_brought(file))
            && !name.starts_with("python")
            && !names.contains(&name)
        {
            brought.extend(files_with(&file));
            names.push(name);
        }
    }
    names.sort();
    Ok(names)
}

struct Search<'a> {
    closure: &'a Closure<'a>,
    libraries: Libraries<'a>,
}

impl Search<'_> {
    fn find(&self, sought: &Sought) -> Option<(PathBuf, Remedy)> {
        let name = sought.name();
        if name.starts_with('/') || name.contains("..") {
            return None;
        }
        match sought {
            Sought::Header(_) => self.header(name),
            Sought::Library(_) => self.library(name),
            Sought::Package(_) => {
                let lower = name.to_lowercase();
                (self.described(name).or_else(|| self.cmake_package(&lower)))
                    .or_else(|| self.described(&lower))
                    .or_else(|| self.library(lower.strip_prefix("lib").unwrap_or(&lower)))
            }
            Sought::Program(_) => {
                let file =
                    self.first(&self.closure.host.search_path(), name).filter(|file| is_program(file))?;
                Some((file, Remedy::Program(name.to_owned())))
            }
            Sought::Network | Sought::TwinHeaders(..) | Sought::Caveat(_) | Sought::Gap(..) => None,
        }
    }

    /// With its folder made real, as toolchains have it.
    fn first(&self, folders: &[PathBuf], name: &str) -> Option<PathBuf> {
        let folder = folders.iter().find(|folder| self.closure.watch(&folder.join(name)))?;
        Some(folder.canonicalize().ok()?.join(name))
    }

    fn library(&self, name: &str) -> Option<(PathBuf, Remedy)> {
        let with_ending = |end| self.first(&self.libraries.folders, &format!("lib{name}.{end}"));
        let file = with_ending("so").or_else(|| with_ending("a"))?;
        Some((file, Remedy::Library(name.to_owned())))
    }

    fn described(&self, name: &str) -> Option<(PathBuf, Remedy)> {
        let file = self.first(&self.libraries.descriptions, &format!("{name}.pc"))?;
        let library = self.library_of(&file, name).unwrap_or_else(|| name.to_owned());
        Some((file, Remedy::Library(library)))
    }

    fn cmake_package(&self, name: &str) -> Option<(PathBuf, Remedy)> {
        let shared = self.libraries.folders.iter().map(|folder| prefix_of(folder).join("share"));
        let homes = self.libraries.folders.iter().cloned().chain(shared).map(|folder| folder.join("cmake"));
        let folders = homes.flat_map(|home| self.closure.list(&home));
        let configs = [format!("{name}config.cmake"), format!("{name}-config.cmake")];
        let is_config = |file: &PathBuf| configs.contains(&name_of(file).to_lowercase());
        let mut files = folders
            .filter(|folder| name_of(folder).to_lowercase().starts_with(name))
            .flat_map(|folder| self.closure.list(&folder));
        let file = files.find(is_config)?.canonicalize().ok()?;
        let remedy = self.remedy(&file, name, folder_of(&file));
        Some((file, remedy))
    }

    fn header_file(&self, name: &str) -> Option<PathBuf> {
        let mut folders = Vec::new();
        for folder in &self.libraries.folders {
            let include = prefix_of(folder).join("include");
            folders.extend([include.join(name_of(folder)), include]);
        }
        self.first(&folders, name).filter(|file| file.is_file())
    }

    fn header(&self, name: &str) -> Option<(PathBuf, Remedy)> {
        let file = self.header_file(name)?;
        let top = file.ancestors().nth(name.matches('/').count())?;
        let stem = top.file_stem()?.to_str()?;
        let remedy = self.remedy(&file, stem.strip_prefix("lib").unwrap_or(stem), top);
        Some((file, remedy))
    }

    /// A library that brings `file`, or else `path`.
    fn remedy(&self, file: &Path, likely: &str, path: &Path) -> Remedy {
        let library = self.library_of(file, likely).or_else(|| self.library(likely).map(|_| likely.into()));
        library.map_or_else(|| Remedy::Path(path.display().to_string()), Remedy::Library)
    }

    /// Any library of a package brings all of it, so this gives the one that a reader would expect.
    fn library_of(&self, file: &Path, likely: &str) -> Option<String> {
        let files = packages::owner(self.closure, file, likely)?.files;
        let linked = files.iter().filter_map(|file| link_name(&name_of(file)));
        let described = files.iter().filter_map(|file| Some(name_of(file).strip_suffix(".pc")?.to_owned()));
        let distance = |name: &String| (strsim::levenshtein(name, likely), name.clone());
        linked
            .filter(|name| self.library(name).is_some())
            .min_by_key(distance)
            .or(described.min_by_key(distance))
    }
}
