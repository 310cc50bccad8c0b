//! A tree that is put together from single files, as if they were written to a disk.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use anyhow::Result;
use engine_store::{Digest, MAX_LINKS, Node, Store};

#[derive(Default)]
struct Folder(BTreeMap<OsString, Item>);

enum Item {
    Folder(Folder),
    Leaf(Node),
}

/// Of two files with one path, the earlier stays. One package's file may lie behind another's link.
pub(super) fn assemble(store: &Store, mut leaves: Vec<(PathBuf, Node)>) -> Result<Digest> {
    leaves.sort_by_cached_key(|(path, _)| path.components().count());
    let mut root = Folder::default();
    for (mut path, node) in leaves {
        for _ in 0..MAX_LINKS {
            match root.place(&path, &node) {
                Some(behind_link) => path = behind_link,
                None => break,
            }
        }
    }
    root.store(store)
}

impl Folder {
    /// If the path goes through a link, this gives the path to try instead.
    fn place(&mut self, path: &Path, node: &Node) -> Option<PathBuf> {
        let mut names = Vec::new();
        for part in path.components() {
            match part {
                Component::Normal(name) => names.push(name),
                Component::ParentDir => drop(names.pop()?),
                Component::CurDir => {}
                Component::RootDir | Component::Prefix(_) => return None,
            }
        }
        let (last, parents) = names.split_last()?;
        let mut folder = self;
        for (depth, name) in parents.iter().enumerate() {
            match folder.0.entry((*name).to_owned()).or_insert_with(|| Item::Folder(Self::default())) {
                Item::Folder(inner) => folder = inner,
                Item::Leaf(Node::Link(target)) => {
                    let (before, after) = (&names[..depth], &names[depth + 1..]);
                    return Some(PathBuf::from_iter(before).join(target).join(PathBuf::from_iter(after)));
                }
                Item::Leaf(_) => return None,
            }
        }
        folder.0.entry((*last).to_owned()).or_insert_with(|| Item::Leaf(node.clone()));
        None
    }

    fn store(self, store: &Store) -> Result<Digest> {
        let entry = |(name, item)| match item {
            Item::Folder(inner) => Ok((name, Node::Folder(Self::store(inner, store)?))),
            Item::Leaf(node) => Ok((name, node)),
        };
        Ok(store.put_tree(self.0.into_iter().map(entry).collect::<Result<_>>()?)?)
    }
}
