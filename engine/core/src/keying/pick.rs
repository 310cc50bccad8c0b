//! Takes a part of a tree.

use std::path::Path;

use anyhow::{Result, bail};
use engine_base::{Problem, problem};
use engine_store::{Node, Store};

use crate::model::{Content, Pick};
use crate::source;

/// The part, given the content of the tree that it is taken from.
pub(super) fn apply(pick: &Pick, store: &Store, whole: &Content) -> Result<Content> {
    let fail = |problem: Problem| problem.at(&pick.origin).misuse();
    if whole.file.is_some() {
        bail!(fail(
            problem!("{} is a file, and has no parts", pick.of.describe()).hint("use it without `pick`")
        ));
    }
    let mounted_at = pick.of.stage().map(|stage| stage.mount_point().join(pick.of.position().0));
    match store.find(whole.folder, &pick.path, mounted_at.as_deref())? {
        Some(Node::Folder(folder)) if pick.filter.is_empty() => Ok(Content::folder(folder)),
        Some(Node::Folder(folder)) => {
            let pass = pick.filter.start();
            let part = store.filter(folder, &|path, is_folder| pass.admits(path, is_folder), &|path| {
                !pass.includes(path)
            })?;
            pass.finish(&pick.of.describe()).map_err(fail)?;
            Ok(Content::folder(part))
        }
        Some(file) if pick.filter.is_empty() => source::one_file(store, &pick.path, file),
        Some(_) => {
            bail!(fail(problem!("{:?} is a file; `include` and `exclude` need a folder", pick.path)))
        }
        None => {
            let mut problem = problem!("{} has no {:?}", pick.of.describe(), pick.path);
            let parent = pick.path.parent().unwrap_or(Path::new(""));
            if let Some(Node::Folder(folder)) = store.find(whole.folder, parent, mounted_at.as_deref())? {
                let names: Vec<_> =
                    store.tree(folder)?.keys().map(|name| parent.join(name).display().to_string()).collect();
                problem = problem.suggest(&pick.path.to_string_lossy(), &names).hint(match names.len() {
                    0 => "that folder is empty".to_owned(),
                    count => format!(
                        "it has {}{}",
                        names[..count.min(12)].join(", "),
                        if count > 12 { ", …" } else { "" }
                    ),
                });
            }
            bail!(fail(problem))
        }
    }
}
