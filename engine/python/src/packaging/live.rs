//! Which of a wheel's files are the user's own, unchanged, and where those lie.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use engine_core::keying::Resolver;
use engine_core::model::{Stage, Tree};
use engine_store::Node;

use super::lineage;
use crate::wheel::Wheel;

/// Paths in the wheel, each with a path of the user's.
#[derive(Default)]
pub(super) struct Live {
    pub files: BTreeMap<PathBuf, PathBuf>,
    /// Where new modules may appear.
    pub folders: BTreeSet<(PathBuf, PathBuf)>,
    /// The user's folders that make up the wheel's root with all that they hold.
    pub roots: Vec<PathBuf>,
}

/// A tree that lies on the user's disk.
pub(super) struct Place<'a> {
    tree: &'a Tree,
    pub path: PathBuf,
    is_filtered: bool,
    /// Its folder in the wheel, if the definition says so.
    pub folder: Option<&'a Path>,
}

/// The sources in the wheel's `contents`, and then those that its stages are built from.
pub(super) fn places(stage: &Arc<Stage>) -> Vec<Place<'_>> {
    let mut trees = Vec::new();
    if let Some(wheel) = stage.recipe::<Wheel>() {
        trees.extend(stage.inputs().zip(wheel.folders().iter().map(|folder| Some(Path::new(folder)))));
    }
    let scripts = lineage(stage).into_iter().filter_map(|stage| stage.script());
    trees.extend(scripts.flat_map(|script| &script.src).map(|(_, tree)| (tree, None)));
    let mut places = Vec::new();
    for (tree, folder) in trees {
        let Tree::Source(source) = tree.whole() else { continue };
        let (inner, is_filtered) = tree.position();
        let path = source.real.iter().chain(&inner).collect();
        places.push(Place { tree, path, is_filtered: is_filtered || !source.filter.is_empty(), folder });
    }
    places
}

pub(super) fn is_module(path: &Path) -> bool {
    path.extension().is_some_and(|it| it == "py")
}

impl Live {
    pub fn find(inputs: &dyn Resolver, places: &[Place], wheel: &BTreeMap<PathBuf, Node>) -> Result<Self> {
        let mut live = Self::default();
        let mut unplaced: HashMap<_, Vec<PathBuf>> = HashMap::new();
        let bytes = |node: &Node| match node {
            Node::File { digest, .. } => Some(*digest),
            _ => None,
        };
        let likeness = |path: &Path, node: &Node| (path.file_name().map(PathBuf::from), bytes(node));
        for place in places {
            let content = inputs.content(place.tree)?;
            for (path, node) in inputs.store().leaves(content.folder)? {
                let real = if content.file.is_some() { place.path.clone() } else { place.path.join(&path) };
                let Some(name) = place.folder.map(|folder| folder.join(&path)) else {
                    unplaced.entry(likeness(&path, &node)).or_default().push(real);
                    continue;
                };
                // A library differs if it was repaired, and a link has become a copy.
                if wheel.get(&name).is_some_and(|it| is_module(&name) || bytes(it) == bytes(&node)) {
                    live.files.insert(name, real);
                }
            }
            if let Some(folder) = place.folder.filter(|_| content.file.is_none()) {
                live.folders.insert((folder.to_owned(), place.path.clone()));
                if folder == Path::new("") && !place.is_filtered {
                    live.roots.push(place.path.clone());
                }
            }
        }
        for (name, node) in wheel {
            if let Some(equal) = unplaced.get(&likeness(name, node))
                && !live.files.contains_key(name)
            {
                live.trace(name, matches!(node, Node::File { size: 0, .. }), equal);
            }
        }
        Ok(live)
    }

    /// A build does not tell where it took a file from. Of the files with its name and bytes, it is taken to
    /// be the one whose path ends most alike, and then the one nearest the top, since `build/lib` holds copies.
    fn trace(&mut self, name: &Path, is_empty: bool, equal: &[PathBuf]) {
        let shared =
            |real: &Path| real.iter().rev().zip(name.iter().rev()).take_while(|(a, b)| a == b).count();
        let best = equal.iter().min_by_key(|real| (std::cmp::Reverse(shared(real)), real.iter().count()));
        let Some(real) = best else { return };
        let is_in_like_folder = shared(real) > 1;
        if !is_in_like_folder && (is_empty || !is_module(name)) {
            return;
        }
        self.files.insert(name.to_owned(), real.clone());
        if is_module(name) && (is_in_like_folder || name.ends_with("__init__.py")) {
            self.folders.extend(name.parent().map(Path::to_owned).zip(real.parent().map(Path::to_owned)));
        }
    }
}
