//! Trees from trees: looking into, nesting, merging and filtering them, with no file touched.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use crate::tree::{MAX_DEPTH, MAX_ENTRIES};
use crate::{Costless, Digest, Error, Node, Result, Store, Tree};

/// As many links in a row as Linux follows.
pub const MAX_LINKS: usize = 40;

/// Resolves a path as under `chroot`: no link and no `..` leads out. `link_at` gives the target of a link, and is asked
/// only about paths with none on the way. The result is relative.
pub fn follow_links(path: &Path, link_at: impl Fn(&Path) -> Result<Option<PathBuf>>) -> Result<PathBuf> {
    let (mut here, mut pending, mut links) = (PathBuf::new(), Vec::from_iter(names(path)), 0);
    while let Some(name) = pending.pop() {
        if name == ".." {
            here.pop();
            continue;
        }
        here.push(name);
        if let Some(target) = link_at(&here)? {
            links += 1;
            if links > MAX_LINKS {
                return Err(Error::TooDeep(path.to_owned()));
            }
            here = here.parent().filter(|_| target.is_relative()).map_or(PathBuf::new(), Path::to_owned);
            pending.extend(names(&target));
        }
    }
    Ok(here)
}

/// The last comes first.
fn names(path: &Path) -> impl Iterator<Item = OsString> {
    let named = |part: &Component| matches!(part, Component::Normal(_) | Component::ParentDir);
    path.components().rev().filter(named).map(|part| part.as_os_str().to_owned())
}

impl Store {
    /// The node at `path`. Links are followed while they stay in the tree; an absolute target
    /// stays in it if it starts with `mounted_at`.
    pub fn find(&self, root: Digest, path: &Path, mounted_at: Option<&Path>) -> Result<Option<Node>> {
        let mut pending: Vec<_> = names(path).collect();
        let (mut folders, mut links) = (vec![root], 0);
        while let (Some(name), Some(&folder)) = (pending.pop(), folders.last()) {
            if name == ".." {
                folders.pop();
                continue;
            }
            match self.tree(folder)?.get(&name) {
                Some(Node::Folder(inner)) => folders.push(*inner),
                Some(Node::Link(target)) if links < MAX_LINKS => {
                    links += 1;
                    if target.is_relative() {
                        pending.extend(names(target));
                    } else if let Some(inside) = mounted_at.and_then(|at| target.strip_prefix(at).or_miss()) {
                        folders.truncate(1);
                        pending.extend(names(inside));
                    } else {
                        return Ok(None);
                    }
                }
                Some(file @ Node::File { .. }) if pending.is_empty() => return Ok(Some(file.clone())),
                _ => return Ok(None),
            }
        }
        Ok(folders.last().copied().map(Node::Folder))
    }

    /// Where `path` leads in a tree that is a root, from its top. What is absent is taken to be folders.
    pub fn real_path(&self, root: Digest, path: &Path) -> Result<PathBuf> {
        follow_links(path, |path| {
            let Some(Node::Folder(folder)) = self.find(root, path.parent().unwrap_or(path), None)? else {
                return Ok(None);
            };
            Ok(match self.tree(folder)?.get(path.file_name().unwrap_or_default()) {
                Some(Node::Link(target)) => Some(target.clone()),
                _ => None,
            })
        })
    }

    /// A tree that holds nothing but `node`, at `path`.
    pub fn nest(&self, path: &Path, node: Node) -> Result<Digest> {
        let mut names =
            path.components().rev().filter(|part| !matches!(part, Component::CurDir | Component::RootDir));
        let nested = names.try_fold(node, |inner, name| {
            self.put_tree(Tree::from([(name.as_os_str().to_owned(), inner)])).map(Node::Folder)
        })?;
        match nested {
            Node::Folder(digest) => Ok(digest),
            _ => Err(Error::BadName(path.to_owned())),
        }
    }

    /// The union of trees. Two that hold different things at one path are an [`Error::Conflict`].
    pub fn merge(&self, trees: &[Digest]) -> Result<Digest> {
        self.unite(trees, Path::new(""), true)
    }

    /// The union of trees, in which the earlier one wins where two disagree.
    pub fn overlay(&self, trees: &[Digest]) -> Result<Digest> {
        self.unite(trees, Path::new(""), false)
    }

    fn unite(&self, trees: &[Digest], at: &Path, strict: bool) -> Result<Digest> {
        if let [first, rest @ ..] = trees
            && rest.iter().all(|other| other == first)
        {
            return Ok(*first);
        }
        let mut united = Tree::new();
        let mut folders = std::collections::BTreeMap::<OsString, Vec<Digest>>::new();
        for tree in trees {
            for (name, node) in self.tree(*tree)?.iter() {
                match (&*united.entry(name.clone()).or_insert_with(|| node.clone()), node) {
                    (Node::Folder(_), Node::Folder(inner)) => {
                        folders.entry(name.clone()).or_default().push(*inner)
                    }
                    (first, _) if strict && first != node => return Err(Error::Conflict(at.join(name))),
                    _ => {}
                }
            }
        }
        for (name, inner) in folders {
            let folder = self.unite(&inner, &at.join(&name), strict)?;
            united.insert(name, Node::Folder(folder));
        }
        self.put_tree(united)
    }

    /// The part of a tree that `admit` accepts; the two questions are those of [`crate::Import`].
    pub fn filter(
        &self,
        root: Digest,
        admit: &dyn Fn(&Path, bool) -> bool,
        drop_if_empty: &dyn Fn(&Path) -> bool,
    ) -> Result<Digest> {
        self.check_extent(root)?;
        self.filter_at(root, Path::new(""), admit, drop_if_empty)
    }

    fn filter_at(
        &self,
        folder: Digest,
        at: &Path,
        admit: &dyn Fn(&Path, bool) -> bool,
        drop_if_empty: &dyn Fn(&Path) -> bool,
    ) -> Result<Digest> {
        let mut kept = Tree::new();
        for (name, node) in self.tree(folder)?.iter() {
            let path = at.join(name);
            if !admit(&path, matches!(node, Node::Folder(_))) {
                continue;
            }
            let mut node = node.clone();
            if let Node::Folder(inner) = &mut node {
                *inner = self.filter_at(*inner, &path, admit, drop_if_empty)?;
                if self.tree(*inner)?.is_empty() && drop_if_empty(&path) {
                    continue;
                }
            }
            kept.insert(name.clone(), node);
        }
        self.put_tree(kept)
    }

    /// Fails if the tree is past a limit. A few folders that each hold the next twice stand for billions
    /// of paths, so this comes before a walk, and looks at each folder once.
    pub(crate) fn check_extent(&self, root: Digest) -> Result<()> {
        self.extent(root, 0, &mut HashMap::new()).map(drop)
    }

    /// The number of entries, and of folders on the longest way down.
    fn extent(
        &self,
        folder: Digest,
        above: usize,
        known: &mut HashMap<Digest, (u64, usize)>,
    ) -> Result<(u64, usize)> {
        let (mut count, mut depth) = known.get(&folder).copied().unwrap_or_default();
        if count == 0 && above <= MAX_DEPTH {
            let entries = self.tree(folder)?;
            count = entries.len() as u64;
            for node in entries.values() {
                let Node::Folder(inner) = node else { continue };
                let inner = self.extent(*inner, above + 1, known)?;
                (count, depth) = (count + inner.0, depth.max(inner.1 + 1));
            }
            known.insert(folder, (count, depth));
        }
        match () {
            () if above + depth > MAX_DEPTH => Err(Error::TooDeep("a folder of the tree".into())),
            () if count > MAX_ENTRIES => Err(Error::TooMany("the tree".into())),
            () => Ok((count, depth)),
        }
    }

    /// Every file and link in a tree, with its path, in no stated order.
    pub fn leaves(&self, root: Digest) -> Result<Vec<(PathBuf, Node)>> {
        self.check_extent(root)?;
        let (mut leaves, mut pending) = (Vec::new(), vec![(PathBuf::new(), root)]);
        while let Some((at, folder)) = pending.pop() {
            for (name, node) in self.tree(folder)?.iter() {
                match node {
                    Node::Folder(inner) => pending.push((at.join(name), *inner)),
                    leaf => leaves.push((at.join(name), leaf.clone())),
                }
            }
        }
        Ok(leaves)
    }
}
