//! A closure while it is gathered, by many threads: the files taken so far, and what was looked at.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::fs;
use std::path::{Component, Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::SystemTime;

use anyhow::Result;
use engine_base::Host;
use engine_store::{MAX_LINKS, Scratch, Selection, Stamp, Store};
use rayon::prelude::*;

use super::ask::overhear;
use super::bytecode::{self, Interpreter};
use super::watch::{Aspect, Watch};
use super::{folders_in, loader, name_of, paths_in, text_of};

pub(super) struct Closure<'a> {
    pub store: &'a Store,
    pub host: &'a Host,
    /// The variables that the result is remembered under; no other may steer it.
    variables: &'a [&'a str],
    /// Where tools run when they are asked, in case one leaves a file behind.
    scratch: Scratch,
    found: Mutex<Found>,
    /// What kept a tool from answering.
    accident: OnceLock<anyhow::Error>,
}

#[derive(Default)]
pub(super) struct Found {
    /// By a path with no link before its last name.
    taken: HashMap<OsString, Entry>,
    whole: HashSet<PathBuf>,
    done: HashSet<(&'static str, OsString)>,
    search: BTreeMap<&'static str, BTreeSet<PathBuf>>,
    pub watch: Watch,
    /// Links that the host lacks, each with its target.
    pub links: BTreeMap<PathBuf, PathBuf>,
    pub interpreters: BTreeSet<Interpreter>,
    pub used_shim: bool,
}

#[derive(Clone, PartialEq)]
enum Entry {
    File(Stamp),
    Link(PathBuf),
    Folder,
}

impl Entry {
    fn at(path: &Path) -> Option<Self> {
        let found = path.symlink_metadata().ok()?;
        match found.file_type() {
            kind if kind.is_symlink() => fs::read_link(path).ok().map(Self::Link),
            kind if kind.is_dir() => Some(Self::Folder),
            _ => Some(Self::File(Stamp::of(&found))),
        }
    }
}

impl<'a> Closure<'a> {
    pub fn new(store: &'a Store, host: &'a Host, variables: &'a [&'a str]) -> Result<Self> {
        let scratch = store.scratch()?;
        Ok(Self { store, host, variables, scratch, found: Mutex::default(), accident: OnceLock::new() })
    }

    pub fn found(&self) -> MutexGuard<'_, Found> {
        self.found.lock().unwrap()
    }

    pub fn finish(self) -> Result<Found> {
        self.accident.into_inner().map_or(Ok(self.found.into_inner().unwrap()), Err)
    }

    /// True once for each job and subject. It ends cycles, and saves repeated work.
    pub fn is_new(&self, job: &'static str, subject: impl Into<OsString>) -> bool {
        self.found().done.insert((job, subject.into()))
    }

    /// Takes a file, or a folder without its content, and every link on the way. Gives its real path.
    /// If there is none, it takes nothing and watches for one.
    pub fn add(&self, path: &Path) -> Option<PathBuf> {
        let names = |path: &Path| -> Vec<OsString> {
            let parts = path.components().rev().filter(|part| *part != Component::CurDir);
            parts.map(|part| part.as_os_str().to_owned()).collect()
        };
        let mut found = self.found();
        let (mut pending, mut real, mut new, mut links) = (names(path), PathBuf::from("/"), Vec::new(), 0);
        while let Some(name) = pending.pop() {
            if name == ".." {
                real.pop();
                continue;
            }
            real.push(name);
            let entry = found.taken.get(real.as_os_str()).cloned().or_else(|| {
                Entry::at(&real).inspect(|entry| new.push((real.clone().into_os_string(), entry.clone())))
            });
            match entry {
                Some(Entry::Link(target)) if links < MAX_LINKS => {
                    links += 1;
                    real.pop();
                    pending.extend(names(&target));
                }
                Some(Entry::Folder) => {}
                Some(Entry::File(_)) if pending.is_empty() => {}
                _ => {
                    found.watch.note(path, Aspect::Identity);
                    return None;
                }
            }
        }
        found.taken.extend(new);
        Some(real)
    }

    /// Takes a file, or a folder with all that it holds, links to and loads.
    pub fn add_whole(&self, path: &Path) {
        let Some(real) = self.add(path) else { return };
        if !real.is_dir() {
            return loader::add_needs(self, &real);
        }
        if self.found().whole.insert(real.clone()) {
            self.walk(&real);
        }
    }

    fn walk(&self, folder: &Path) {
        // A link such as `up -> ..` or `root -> /` is no request for all of that.
        let is_too_much = |real: PathBuf| folder.starts_with(&real) || self.is_forbidden(&real);
        paths_in(folder).into_par_iter().for_each(|path| {
            let Some(entry) = Entry::at(&path).filter(|_| !path.ends_with(bytecode::FOLDER)) else { return };
            self.found().taken.entry(path.clone().into()).or_insert_with(|| entry.clone());
            match entry {
                Entry::Folder => self.walk(&path),
                Entry::File(_) if may_be_code(&path) => loader::add_needs(self, &path),
                Entry::Link(_) if !path.canonicalize().is_ok_and(is_too_much) => self.add_whole(&path),
                _ => {}
            }
        });
    }

    /// Whether a real path holds the store, or is the kernel's.
    pub fn is_forbidden(&self, real: &Path) -> bool {
        self.store.root().starts_with(real)
            || ["/proc", "/sys", "/dev"].iter().any(|top| real.starts_with(top))
    }

    /// Takes a folder, and those of its entries whose names are `wanted`.
    pub fn add_some(&self, folder: &Path, wanted: impl Fn(&str) -> bool + Sync) {
        if self.add(folder).is_some() {
            let paths = self.list(folder).into_par_iter().filter(|path| !path.ends_with(bytecode::FOLDER));
            paths.filter(|path| wanted(&name_of(path))).for_each(|path| self.add_whole(&path));
        }
    }

    /// Whether the path exists. Discovery is repeated when that or the file changes.
    pub fn watch(&self, path: &Path) -> bool {
        self.found().watch.note(path, Aspect::Identity)
    }

    /// A folder's entries, in order. Discovery is repeated when they change.
    pub fn list(&self, folder: &Path) -> Vec<PathBuf> {
        self.found().watch.note(folder, Aspect::Listing);
        let mut paths = paths_in(folder);
        paths.sort();
        paths
    }

    /// A file's text. Discovery is repeated when it changes.
    pub fn read(&self, path: &Path) -> Option<String> {
        self.watch(path);
        fs::read(path).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Takes `name` from the first of `folders` that has it, and gives its path there.
    pub fn add_first(&self, folders: &[PathBuf], name: &str) -> Option<PathBuf> {
        folders.iter().map(|folder| folder.join(name)).find(|path| self.add(path).is_some())
    }

    /// As [`Self::add_first`] for each name, with all that it holds or loads.
    pub fn add_each<'n>(&self, folders: &[PathBuf], names: impl IntoIterator<Item = &'n str>) {
        for path in names.into_iter().filter_map(|name| self.add_first(folders, name)) {
            self.add_whole(&path);
        }
    }

    /// Puts a folder into a variable of the sandbox.
    pub fn search(&self, variable: &'static str, folder: &Path) {
        if let Some(real) = self.add(folder)
            && !(variable == "PATH" && (real == Path::new("/usr/bin") || real == Path::new("/bin")))
        {
            self.found().search.entry(variable).or_default().insert(real);
        }
    }

    /// The folders in one of the caller's variables, if it may steer this discovery.
    pub fn folders_in(&self, variable: &str) -> Vec<PathBuf> {
        if self.variables.contains(&variable) { folders_in(self.host, variable) } else { Vec::new() }
    }

    /// A command that sees nothing of the caller but what the result is remembered under.
    pub fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("LC_ALL", "C").current_dir(self.scratch.path()).stdin(Stdio::null());
        let variables = ["LD_LIBRARY_PATH", "HOME"].map(|name| (name, self.folders_in(name)));
        for (name, folders) in variables.into_iter().chain([("PATH", self.host.search_path())]) {
            if let Some(value) = std::env::join_paths(folders).ok().filter(|value| !value.is_empty()) {
                command.env(name, value);
            }
        }
        command
    }

    /// As [`overhear`]. After an accident it gives nothing, and [`Self::finish`] fails.
    pub fn overhear(&self, command: &mut Command) -> [String; 2] {
        overhear(command).map_err(|error| self.accident.set(error)).unwrap_or_default()
    }
}

fn may_be_code(file: &Path) -> bool {
    let is_text = file.extension().is_some_and(|end| end == "py" || end == "h");
    !is_text && (name_of(file).contains(".so") || engine_base::is_program(file))
}

impl Found {
    /// Forgets the paths that the sandbox gets in another way.
    pub fn leave_out(&mut self, is_given: &dyn Fn(&Path) -> bool) {
        self.taken.retain(|path, _| !is_given(path.as_ref()));
        self.whole.retain(|path| !is_given(path));
        self.watch.leave_out(is_given);
    }

    pub fn selection(&self) -> Selection {
        let mut selection = Selection::NOTHING;
        self.whole.iter().for_each(|folder| selection.add_whole(folder));
        for path in self.taken.keys() {
            selection.add(Path::new(path));
        }
        selection
    }

    /// Whether every file is still as discovery saw it.
    pub fn is_current(&self) -> bool {
        self.taken.par_iter().all(|(path, entry)| Entry::at(Path::new(path)).as_ref() == Some(entry))
    }

    /// Whether nothing was so fresh that it could have changed again unseen.
    pub fn is_settled_at(&self, started: SystemTime) -> bool {
        let is_fresh = |entry: &Entry| matches!(entry, Entry::File(stamp) if !stamp.is_settled_at(started));
        self.watch.is_settled_at(started) && !self.taken.values().any(is_fresh)
    }

    /// Folders keep the order that the caller gave them.
    pub fn search_paths(&self, host: &Host) -> Result<BTreeMap<String, Vec<String>>> {
        let mut paths = BTreeMap::new();
        for (variable, folders) in &self.search {
            let given: Vec<_> =
                folders_in(host, variable).iter().flat_map(|folder| folder.canonicalize()).collect();
            let mut folders: Vec<_> = folders.iter().collect();
            folders.sort_by_key(|folder| given.iter().position(|it| it == *folder).unwrap_or(usize::MAX));
            let texts = folders.into_iter().map(|folder| text_of(folder));
            paths.insert((*variable).to_owned(), texts.collect::<Result<_>>()?);
        }
        Ok(paths)
    }
}
