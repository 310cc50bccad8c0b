//! Shows a toolchain's headers and libraries to a compiler of the host.
//!
//! They appear as links in the system's own folders, behind all that the host has there. So the compiler, the
//! linker and the loader find them with no variable, and none of them hides a file of the host's C library.

use std::ffi::OsStr;
use std::path::Path;

use anyhow::Result;
use engine_store::{Digest, Node, Store};

use super::package::Unpacked;
use crate::model::is_library;

/// The folder of a toolchain that is laid under the root of such a stage.
pub(crate) const FOR_HOST_COMPILERS: &str = "share/engine/host";

/// `named` are the packages that the definition asks for. If all are programs, what they bring along is not shown,
/// or a build that looks for optional libraries would take those.
pub(super) fn add_links(store: &Store, prefix: &str, tree: Digest, named: &[&Unpacked]) -> Result<Digest> {
    if !named.iter().try_fold(false, |found, package| anyhow::Ok(found || is_for_linking(store, package)?))? {
        return Ok(tree);
    }
    let links = |folder: &str, is_wanted: fn(&OsStr) -> bool| -> Result<Node> {
        let link =
            |name: std::ffi::OsString| (name.clone(), Node::Link(Path::new(prefix).join(folder).join(name)));
        let all = names(store, tree, folder)?.into_iter().filter(|name| is_wanted(name));
        Ok(Node::Folder(store.put_tree(all.map(link).collect())?))
    };
    let (headers, libraries) = (links("include", |_| true)?, links("lib", is_linkable)?);
    let mut layers = vec![tree];
    for (folder, node) in [("usr/include", &headers), ("usr/lib", &libraries), ("usr/lib64", &libraries)] {
        layers.push(store.nest(&Path::new(FOR_HOST_COMPILERS).join(folder), node.clone())?);
    }
    Ok(store.overlay(&layers)?)
}

/// A package with no files stands for others, which may be.
fn is_for_linking(store: &Store, package: &Unpacked) -> Result<bool> {
    let has_library = names(store, package.files, "lib")?.iter().any(|name| is_linkable(name));
    let has_only_headers =
        !names(store, package.files, "include")?.is_empty() && names(store, package.files, "bin")?.is_empty();
    Ok(!package.name.starts_with("python")
        && (has_library || has_only_headers || store.tree(package.files)?.is_empty()))
}

fn is_linkable(name: &OsStr) -> bool {
    is_library(name) || name.as_encoded_bytes().ends_with(b".a")
}

fn names(store: &Store, tree: Digest, folder: &str) -> Result<Vec<std::ffi::OsString>> {
    let Some(Node::Folder(folder)) = store.find(tree, folder.as_ref(), None)? else { return Ok(Vec::new()) };
    Ok(store.tree(folder)?.keys().cloned().collect())
}
