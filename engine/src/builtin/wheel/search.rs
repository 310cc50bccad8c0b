//! Finds a needed library among those that the stages behind a wheel could see.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use engine_store::{Digest, Node, Store};

use super::contents::digest_of;
use crate::elf::Elf;
use crate::problem;
use crate::request::{Libraries, View};
use crate::sandbox::layout::{BUILD, INPUTS, STAGES};
use crate::tree::without_dots;

/// Folders of libraries that are only for linking, or only for some machines.
const PASSED_OVER: [&str; 3] = ["stubs", "stub", "glibc-hwcaps"];

/// A library in a sandbox.
#[derive(Clone)]
pub(super) struct Found {
    pub view: usize,
    /// Where it lay there.
    pub path: PathBuf,
    pub digest: Digest,
    /// A copy of it.
    pub copy: PathBuf,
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
    views: &'a [View],
    scratch: &'a Path,
    leaves: HashMap<usize, Vec<(PathBuf, Node)>>,
}

impl<'a> Search<'a> {
    pub fn new(store: &'a Store, libraries: &'a Libraries, scratch: &'a Path) -> Self {
        Self { store, views: &libraries.views, scratch, leaves: HashMap::new() }
    }

    /// Looks in the view `first` and then in the others; in each, in `run_path` and then by name.
    pub fn find(
        &mut self,
        name: &str,
        needer: &Elf,
        first: Option<usize>,
        run_path: &[PathBuf],
    ) -> Result<Option<Found>> {
        let order: Vec<_> =
            first.into_iter().chain((0..self.views.len()).filter(|at| Some(*at) != first)).collect();
        for view in order {
            if !self.leaves.contains_key(&view) {
                self.leaves.insert(view, self.store.leaves(self.views[view].tree)?);
            }
            // `/build` is gone, but a stage may keep what it built there.
            let kept = Path::new(STAGES).join(&self.views[view].stage).join("libraries");
            for folder in run_path {
                let folder = folder.strip_prefix(BUILD).map_or(folder.clone(), |rest| kept.join(rest));
                // A folder that holds no library is not in the view, so `bin/../lib` is tried as `lib` too.
                for path in [folder.join(name), without_dots(&folder).join(name)] {
                    if let Some(found) = self.open(view, &path, needer)? {
                        return Ok(Some(found));
                    }
                }
            }
            if let Some(found) = self.by_name(view, name, needer)? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    fn by_name(&self, view: usize, name: &str, needer: &Elf) -> Result<Option<Found>> {
        let named = self.leaves[&view].iter().filter(|(path, _)| path.ends_with(name));
        let on_path = self.views[view].search.iter().map(|folder| folder.join(name));
        let mut ranked: Vec<_> = (named.map(|(path, _)| Path::new("/").join(path)).chain(on_path))
            .map(|path| (place(&self.views[view], &path), path.components().count(), path))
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
                (Some(found), Some((.., best))) if found.digest != best.digest => bail!(
                    problem!(
                        "stage `{}` sees two different libraries of that name, {} and {}",
                        self.views[view].stage,
                        best.path.display(),
                        found.path.display()
                    )
                    .hint("name the right one's folder when linking, with -Wl,-rpath,FOLDER")
                ),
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
        let copy = self.scratch.join(digest.to_string());
        if !copy.exists() {
            let is_same = |node: &Node| matches!(node, Node::File { digest: other, .. } if *other == digest);
            let same = self.leaves[&view].iter().filter(|(_, node)| is_same(node));
            let mut same = same.map(|(path, _)| Path::new("/").join(path));
            match same.find(|path| self.views[view].sdks.iter().any(|sdk| path.starts_with(sdk))) {
                Some(on_host) => copy_from_sdk(&on_host, digest, &copy)?,
                None => self.store.write_blob(digest, &fs::File::create(&copy)?, &copy)?,
            }
        }
        let fits = Elf::read(&copy).is_some_and(|elf| elf.machine == needer.machine);
        Ok(fits.then(|| Found { view, path: path.to_owned(), digest, copy }))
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
    let is_under = |folders: &[PathBuf]| folders.iter().any(|folder| path.starts_with(folder));
    let is_toolchain = is_under(&view.pinned) || is_under(&view.sdks);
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
