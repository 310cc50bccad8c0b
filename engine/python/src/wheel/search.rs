//! Finds a needed library among those that the stages behind a wheel could see.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use engine_base::elf::Elf;
use engine_base::paths::without_dots;
use engine_base::problem;
use engine_core::model::{Libraries, View};
use engine_sandbox::layout::{BUILD, INPUTS, STAGES};
use engine_store::{Digest, Node, Store};

use super::contents::digest_of;

/// Folders of libraries that are only for linking, or only for some machines.
const PASSED_OVER: [&str; 3] = ["stubs", "stub", "glibc-hwcaps"];

/// A library in a sandbox.
#[derive(Clone)]
pub(super) struct Found {
    pub view: usize,
    /// Where it lay there.
    pub path: PathBuf,
    pub digest: Digest,
    pub elf: Rc<Elf>,
}

/// The kinds of place that are searched after the run path, the likeliest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    Output,
    Input,
    SearchPath(usize),
    Toolchain,
    System,
    Elsewhere,
}

pub(super) struct Search<'a> {
    store: &'a Store,
    pub views: &'a [View],
    scratch: &'a Path,
    /// For each view, its files and links by their names.
    leaves: Vec<HashMap<OsString, Vec<(PathBuf, Node)>>>,
    read: RefCell<HashMap<Digest, Option<Rc<Elf>>>>,
}

impl<'a> Search<'a> {
    pub fn new(store: &'a Store, libraries: &'a Libraries, scratch: &'a Path) -> Result<Self> {
        let list = |view: &View| {
            let mut named = HashMap::<_, Vec<_>>::new();
            for (path, node) in store.leaves(view.tree)? {
                let name = path.file_name().unwrap_or_default().to_owned();
                named.entry(name).or_default().push((Path::new("/").join(path), node));
            }
            Ok(named)
        };
        let leaves = libraries.views.iter().map(list).collect::<Result<_>>()?;
        Ok(Self { store, views: &libraries.views, scratch, leaves, read: RefCell::default() })
    }

    /// The library in one folder of a view, if the loader would take it for `needer`.
    pub fn in_folder(&self, view: usize, folder: &Path, name: &str, needer: &Elf) -> Result<Option<Found>> {
        // `/build` and `/tmp` are gone, but a stage may keep what it built there.
        let kept = self.kept(view);
        let moved = [(BUILD, kept.clone()), ("/tmp", kept.join(".tmp"))];
        let moved = moved.into_iter().find_map(|(from, to)| Some(to.join(folder.strip_prefix(from).ok()?)));
        for folder in moved.as_deref().into_iter().chain([folder]) {
            // A folder that holds no library is not in the view, so `bin/../lib` is tried as `lib` too.
            for path in [folder.join(name), without_dots(folder).join(name)] {
                if let Some(found) = self.open(view, &path, needer)? {
                    return Ok(Some(found));
                }
            }
        }
        Ok(None)
    }

    /// For a library that the loader would not find. Looks in `folders` of a view, and then by name.
    pub fn guess(&self, view: usize, name: &str, needer: &Elf, folders: &[PathBuf]) -> Result<Option<Found>> {
        for folder in folders {
            if let Some(found) = self.in_folder(view, folder, name, needer)? {
                return Ok(Some(found));
            }
        }
        self.by_name(view, name, needer)
    }

    /// A checked copy of the library.
    pub fn copy(&self, view: usize, digest: Digest) -> Result<PathBuf> {
        let copy = self.scratch.join(digest.to_string());
        if !copy.exists() {
            let is_same = |node: &Node| matches!(node, Node::File { digest: other, .. } if *other == digest);
            let mut same = self.leaves[view].values().flatten().filter(|(_, node)| is_same(node));
            match same.find(|(path, _)| self.views[view].sdks.iter().any(|sdk| path.starts_with(sdk))) {
                Some((on_host, _)) => copy_from_sdk(on_host, digest, &copy)?,
                None => self.store.write_blob(digest, &fs::File::create(&copy)?, &copy)?,
            }
        }
        Ok(copy)
    }

    fn kept(&self, view: usize) -> PathBuf {
        Path::new(STAGES).join(&self.views[view].stage).join("libraries")
    }

    fn by_name(&self, view: usize, name: &str, needer: &Elf) -> Result<Option<Found>> {
        let named = self.leaves[view].get(OsStr::new(name)).into_iter().flatten();
        // Among what a stage has kept of its build folder, a shorter path is no likelier.
        let kept = self.kept(view);
        let depth = |path: &Path| if path.starts_with(&kept) { 0 } else { path.components().count() };
        let on_path = self.views[view].search.iter().map(|folder| folder.join(name));
        let mut ranked: Vec<_> = (named.map(|(path, _)| path.clone()).chain(on_path))
            .map(|path| (place(&self.views[view], &path), depth(&path), path))
            .collect();
        ranked.sort();
        let mut best: Option<(Place, usize, Found)> = None;
        for (place, depth, path) in ranked {
            if let Some((best_place, best_depth, best)) = &best {
                let is_other_input =
                    place == Place::Input && !path.iter().take(3).eq(best.path.iter().take(3));
                if place != *best_place || (depth != *best_depth && !is_other_input) {
                    continue;
                }
            }
            match (self.open(view, &path, needer)?, &best) {
                (Some(found), None) => best = Some((place, depth, found)),
                (Some(found), Some((.., best))) if found.digest != best.digest => {
                    let (stage, one, other) = (&self.views[view].stage, best.path.display(), path.display());
                    bail!(
                        problem!(
                            "stage `{stage}` sees two different libraries of that name, {one} and {other}"
                        )
                        .hint("name the right one's folder when linking, with -Wl,-rpath,FOLDER")
                    );
                }
                _ => {}
            }
        }
        Ok(best.map(|(.., found)| found))
    }

    /// `None` unless the loader would take this file for `needer`.
    fn open(&self, view: usize, path: &Path, needer: &Elf) -> Result<Option<Found>> {
        let node = self.store.find(self.views[view].tree, path, Some("/".as_ref()))?;
        let Some(Node::File { digest, size: 1.., .. }) = node.filter(|_| !is_passed_over(path)) else {
            return Ok(None);
        };
        if !self.read.borrow().contains_key(&digest) {
            // A framework's libraries are large, and only their headers are of use.
            let elf = match Elf::read(&self.store.blob_path(digest)) {
                None => Elf::read(&self.copy(view, digest)?),
                read => read,
            };
            self.read.borrow_mut().insert(digest, elf.map(Rc::new));
        }
        let elf = self.read.borrow()[&digest].clone().filter(|elf| elf.machine == needer.machine);
        Ok(elf.map(|elf| Found { view, path: path.to_owned(), digest, elf }))
    }
}

fn copy_from_sdk(path: &Path, digest: Digest, copy: &Path) -> Result<()> {
    fs::copy(path, copy).with_context(|| format!("cannot copy {}", path.display()))?;
    if digest_of(copy)? != digest {
        bail!(
            problem!("{} changed during the build", path.display())
                .hint("run again when nothing writes to the SDK")
        );
    }
    Ok(())
}

fn place(view: &View, path: &Path) -> Place {
    let is_toolchain = view.pinned.keys().chain(&view.sdks).any(|folder| path.starts_with(folder));
    let on_path = view.search.iter().position(|folder| path.parent() == Some(folder));
    if path.starts_with(Path::new(STAGES).join(&view.stage)) {
        Place::Output
    } else if !is_toolchain && (path.starts_with(STAGES) || path.starts_with(INPUTS)) {
        Place::Input
    } else if let Some(rank) = on_path {
        Place::SearchPath(rank)
    } else if is_toolchain {
        Place::Toolchain
    } else if ["/lib", "/lib64", "/usr/lib", "/usr/lib64"].iter().any(|folder| path.starts_with(folder)) {
        Place::System
    } else {
        Place::Elsewhere
    }
}

/// Whether the file or folder lies in, or is, a folder that no wheel may load from.
pub(super) fn is_passed_over(path: &Path) -> bool {
    // The first three parts name a stage or an input, which may be called anything.
    let skipped = if path.starts_with(STAGES) || path.starts_with(INPUTS) { 3 } else { 0 };
    without_dots(path).iter().skip(skipped).any(|part| PASSED_OVER.iter().any(|name| part == *name))
}
