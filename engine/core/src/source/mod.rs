//! The user's files: which of them belong to a `source`, and their import.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};
use engine_base::{Origin, problem};
use engine_store::{Digest, Import, Node, Selection, Store};

use crate::model::{Content, Filter, Identity, Source, Tree};

pub mod git;
pub mod history;
pub mod record;
pub mod survey;

/// `written` is relative to `base`. Nothing is read until a stage needs it.
pub fn find(base: &Path, written: &str, filter: Filter, origin: Origin) -> Result<Tree> {
    let path = base.join(written);
    let real = path.canonicalize().map_err(|error| {
        let parent = Path::new(written).parent().unwrap_or(Path::new(""));
        let beside = base.join(parent).read_dir().into_iter().flatten().flatten();
        problem!("cannot open the source {written:?}: {error}")
            .suggest(written, beside.map(|entry| parent.join(entry.file_name()).display().to_string()))
            .hint(format!("paths are relative to the calling file's folder, {}", base.display()))
    })?;
    if !real.is_dir() && !real.is_file() {
        bail!(problem!("the source {written:?} is neither a folder nor a regular file"));
    }
    if !real.is_dir() && !filter.is_empty() {
        bail!(problem!("the source {written:?} is a file; `include` and `exclude` need a folder"));
    }
    let file_name = path.file_name().filter(|_| real.is_file()).map(PathBuf::from);
    Ok(Tree::Source(Arc::new(Source { written: written.to_owned(), file_name, real, filter, origin })))
}

/// `tracked` gives what git lists in a folder. `is_wanted` takes a path in the source, and whether that is a folder.
pub(crate) fn import(
    store: &Store,
    source: &Source,
    tracked: impl FnOnce(&Path) -> Result<Option<Arc<Selection>>>,
    is_wanted: &(dyn Fn(&Path, bool) -> bool + Sync),
) -> Result<Content> {
    if let Some(name) = &source.file_name {
        return import_file(store, source, name);
    }
    let added_by_sdist = record::added_under(&source.real)?;
    let listed = if added_by_sdist.is_some() { None } else { tracked(&source.real)? };
    let tracked = listed.as_deref().map(|all| source.filter.narrow(all));
    let pass = source.filter.start();
    let store_inside = store.root().strip_prefix(&source.real).ok();
    let admit = |path: &Path, is_folder| {
        Some(path) != store_inside
            && !added_by_sdist.as_ref().is_some_and(|added| added.contains(path))
            && is_wanted(path, is_folder)
            && !is_engines_own(&source.real, path, is_folder)
            && pass.admits(path, is_folder)
    };
    // The folders on the way to the store would otherwise appear with its first use.
    let drop_if_empty = |path: &Path| {
        tracked.is_some() || !pass.includes(path) || store_inside.is_some_and(|store| store.starts_with(path))
    };
    let how = Import {
        selection: tracked.as_deref().unwrap_or(&Selection::Everything),
        admit: Some(&admit),
        drop_if_empty: Some(&drop_if_empty),
        stat_cache: Some(cache_name(source)),
        hash_only: false,
    };
    let folder = store.import(&source.real, how)?;
    pass.finish(&format!("source({:?})", source.written))?;
    Ok(Content::folder(folder))
}

fn import_file(store: &Store, source: &Source, shown: &Path) -> Result<Content> {
    let (parent, name) =
        (source.real.parent().unwrap_or(&source.real), source.real.file_name().unwrap_or_default());
    let mut selection = Selection::NOTHING;
    selection.add(name.as_ref());
    let how = Import { selection: &selection, stat_cache: Some(cache_name(source)), ..Import::default() };
    let folder = store.import(parent, how)?;
    match store.tree(folder)?.get(name) {
        Some(node) => one_file(store, shown, node.clone()),
        None => bail!(problem!("the source {:?} has disappeared", source.written)),
    }
}

/// A tree that is one file, under the last name of `path`.
pub(crate) fn one_file(store: &Store, path: &Path, node: Node) -> Result<Content> {
    let name = path.file_name().unwrap_or_default();
    Ok(Content { folder: store.nest(name.as_ref(), node)?, file: Some(name.to_owned()) })
}

/// Only speed depends on this name: a wrong cache has no stamp that fits.
fn cache_name(source: &Source) -> Digest {
    let filter = format!("{:?}", Identity::of(&source.filter));
    Digest::of_fields("source", [source.real.as_os_str().as_bytes(), filter.as_bytes()])
}

fn is_engines_own(top: &Path, path: &Path, is_folder: bool) -> bool {
    let name = path.as_os_str().as_bytes().rsplit(|byte| *byte == b'/').next().unwrap_or_default();
    match name {
        b".git" => true,
        b"engine.star" | b"engine.lock" => !is_folder,
        _ => (name == b"result" || name.starts_with(b"result-")) && is_result_link(&top.join(path)),
    }
}

/// Whether `path` is a link to an output, in any store.
pub fn is_result_link(path: &Path) -> bool {
    path.read_link().is_ok_and(|target| {
        let is_digest = target.file_name().and_then(|name| name.to_str()?.parse::<Digest>().ok()).is_some();
        is_digest && target.parent().is_some_and(|parent| parent.ends_with("outputs"))
    })
}
