//! The tree that an editable install imports from: the wheel unpacked, with links to the user's own files.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use engine_core::fetch::unpack::extract;
use engine_core::keying::Inputs;
use engine_core::model::Stage;
use engine_core::realize::StageFailed;
use engine_store::{Digest, Node, Table};
use serde_json::json;

use super::WheelFile;
use super::live::{self, Live, is_module};

/// From a wheel and the places of its sources.
const TREES: Table<Digest> = Table::new("editable-1");

/// `engine_build/_finder.py` reads it.
const MANIFEST: &str = ".engine-editable.json";

/// Lays the tree out, as an output is, for a stage that is realised.
pub fn editable(inputs: &Inputs, stage: &Arc<Stage>) -> Result<PathBuf> {
    let output = inputs.output(stage).ok_or(StageFailed)?;
    let places = live::places(stage);
    let paths = places.iter().flat_map(|place| [&*place.path, place.folder.unwrap_or("/".as_ref())]);
    let paths = paths.map(|path| path.as_os_str().as_bytes());
    let key = Digest::of_fields("editable", paths.chain([output.as_ref()]));
    if let Some(shown) = inputs.store.get(&TREES, key).and_then(|tree| inputs.store.shown(tree).ok()) {
        return Ok(shown);
    }
    let installed = installed(inputs, &WheelFile::of(inputs, stage)?)?;
    let files = inputs.store.leaves(installed)?.into_iter().collect();
    let live = Live::find(inputs, &places, &files)?;
    let manifest = inputs.store.put_file(manifest(&live, &files)?.as_bytes(), false)?;
    let linked = with_links(inputs, installed, Path::new(""), &live)?;
    let tree = inputs.store.overlay(&[inputs.store.nest(MANIFEST.as_ref(), manifest)?, linked])?;
    inputs.store.set(&TREES, key, &tree)?;
    Ok(inputs.store.shown(tree)?)
}

/// What the wheel puts into `site-packages`, less its `.dist-info`.
fn installed(inputs: &Inputs, wheel: &WheelFile) -> Result<Digest> {
    let scratch = inputs.store.scratch()?;
    extract(&wheel.path, scratch.path(), 0, &inputs.cancel)
        .with_context(|| format!("cannot unpack {}", wheel.name))?;
    let mut top = (*inputs.store.tree(inputs.store.adopt(scratch.path())?)?).clone();
    let mut layers = Vec::new();
    for (name, node) in top.clone() {
        let Node::Folder(folder) = node else { continue };
        if name.as_bytes().ends_with(b".dist-info") || name.as_bytes().ends_with(b".data") {
            top.remove(&name);
            for scheme in ["purelib", "platlib"] {
                if let Some(Node::Folder(modules)) = inputs.store.find(folder, scheme.as_ref(), None)? {
                    layers.push(modules);
                }
            }
        }
    }
    layers.push(inputs.store.put_tree(top)?);
    Ok(inputs.store.overlay(&layers)?)
}

fn with_links(inputs: &Inputs, folder: Digest, at: &Path, live: &Live) -> Result<Digest> {
    let mut entries = (*inputs.store.tree(folder)?).clone();
    for (name, node) in &mut entries {
        let path = at.join(name);
        match (&*node, live.files.get(&path)) {
            (Node::Folder(inner), _) => *node = Node::Folder(with_links(inputs, *inner, &path, live)?),
            (Node::File { digest, .. }, Some(real)) if !is_landmark(inputs, &path, *digest)? => {
                *node = Node::Link(real.clone());
            }
            _ => {}
        }
    }
    Ok(inputs.store.put_tree(entries)?)
}

/// Code looks for built files beside such a file, and may resolve links first. A library does so through
/// `$ORIGIN`. Each stays a copy; a module's code is read from the user's file all the same.
fn is_landmark(inputs: &Inputs, path: &Path, digest: Digest) -> Result<bool> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    Ok(name == "__init__.py"
        || name.ends_with(".so")
        || name.contains(".so.")
        || is_module(path) && memchr::memmem::find(&inputs.store.read(digest)?, b"__file__").is_some())
}

fn manifest(live: &Live, files: &BTreeMap<PathBuf, Node>) -> Result<String> {
    let top = |path: &PathBuf| Some(path.iter().next()?.to_str()?.split('.').next()?.to_owned());
    let built = files.keys().filter(|path| !is_module(path) && !live.files.contains_key(*path));
    let modules: BTreeMap<_, _> = live.files.iter().filter(|(path, _)| is_module(path)).collect();
    let paths = serde_json::to_value((modules, &live.folders, &live.roots))
        .context("an editable install needs source paths that are UTF-8")?;
    Ok(json!({
        "version": 1,
        "names": files.keys().filter_map(top).collect::<BTreeSet<_>>(),
        "with_built_files": built.filter_map(top).collect::<BTreeSet<_>>(),
        "modules": paths[0],
        "folders": paths[1],
        "roots": paths[2],
    })
    .to_string())
}
