//! Finds the shared libraries that a recipe's trees could see where they were made.
//!
//! They are picked by name from folder listings, so that its key needs no file's content.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::Path;

use anyhow::Result;
use engine_store::{Digest, Node, Store, Table, Tree as Folder};

use super::Resolver;
use crate::model::{Bundles, Identity, Libraries, Request, Stage, Tool, Tree, View, is_library};

/// From one tree, or from all of a sandbox's, to the part that leads to libraries.
const REDUCED: Table<Digest> = Table::new("libraries-1");
/// Whether a tree may hold native code.
const HOLDS_CODE: Table<bool> = Table::new("holds-code-1");

/// `own` is the request of the stage `built`, which has the recipe.
pub(super) fn resolve(
    built: &Stage,
    own: &Request,
    bundles: Bundles,
    resolver: &impl Resolver,
) -> Result<Libraries> {
    let store = resolver.store();
    let (mut stages, mut places) = (Vec::new(), HashMap::<Identity, usize>::new());
    let mut place = |stage: &std::sync::Arc<Stage>, stages: &mut Vec<_>| {
        *places.entry(stage.identity).or_insert_with(|| {
            stages.push(stage.clone());
            stages.len() - 1
        })
    };
    let (mut found, mut has_code) = (Libraries::default(), false);
    for tree in built.inputs().filter(|_| bundles != Bundles::Nothing) {
        let content = resolver.content(tree)?;
        let is_code = bundles == Bundles::ForAll || holds_code(store, content.folder)?;
        has_code |= is_code;
        found.makers.push(tree.stage().filter(|_| is_code).map(|stage| {
            let mut at = stage.mount_point().join(tree.position().0);
            if content.file.is_some() {
                at.pop();
            }
            (at, place(stage, &mut stages))
        }));
    }
    // A library in an input may need one that only the input's own stage could see.
    while let Some(stage) = stages.get(found.views.len()).cloned() {
        let output = resolver.content(&Tree::Output(stage.clone()))?.folder;
        let request = match stage.script() {
            Some(_) => super::resolve(&stage, resolver)?,
            None => Request::new(stage.name.clone(), stage.platform),
        };
        found.views.push(view(store, &request, Some(output))?);
        let Some(script) = stage.script() else { continue };
        for tree in script.inputs.values().chain(script.runtime.iter().filter_map(Tool::tree)) {
            if let Some(input) = tree.stage().filter(|input| input.script().is_some())
                && holds_code(store, resolver.content(tree)?.folder)?
            {
                place(input, &mut stages);
            }
        }
    }
    if has_code && !own.roots.is_empty() {
        found.views.push(view(store, own, None)?);
    }
    Ok(found)
}

fn view(store: &Store, request: &Request, output: Option<Digest>) -> Result<View> {
    let out = request.out();
    let mounts = request.mounts.iter().map(|(at, tree)| (at.as_path(), *tree));
    let roots = request.sdks.iter().map(|sdk| sdk.content).chain(request.roots.iter().copied());
    let layers: Vec<_> = (output.map(|tree| (out.as_path(), tree)).into_iter())
        .chain(mounts)
        .chain(roots.map(|tree| (Path::new("/"), tree)))
        .collect();
    let tree = remembered(store, key("sandbox", &layers), || {
        let reduced = layers.iter().map(|&(at, tree)| {
            remembered(store, key("layer", &[(at, tree)]), || {
                // A link that leads nowhere may lead into another layer.
                let is_kept =
                    |link: &Path| Ok(!matches!(store.find(tree, link, Some(at))?, Some(Node::File { .. })));
                Ok(store.nest(at, Node::Folder(reduce(store, tree, Path::new(""), &is_kept)?))?)
            })
        });
        let whole = store.overlay(&reduced.collect::<Result<Vec<_>>>()?)?;
        reduce(store, whole, Path::new(""), &|link| match store.find(whole, link, Some("/".as_ref()))? {
            Some(Node::Folder(folder)) => holds(store, folder, &|name, _| is_library(name)),
            _ => Ok(false),
        })
    })?;
    let lists = ["LD_LIBRARY_PATH", "LIBRARY_PATH"].iter().filter_map(|name| request.variables.get(*name));
    Ok(View {
        stage: request.name.clone(),
        tree,
        search: lists.flat_map(std::env::split_paths).filter(|folder| folder.is_absolute()).collect(),
        pinned: request.pinned.iter().map(|at| (at.clone(), request.mounts[at])).collect(),
        sdks: request.sdks.iter().flat_map(|sdk| sdk.folder.parts()).collect(),
    })
}

fn key(purpose: &str, layers: &[(&Path, Digest)]) -> Digest {
    let fields = layers.iter().flat_map(|(at, tree)| [at.as_os_str().as_encoded_bytes(), tree.as_ref()]);
    Digest::of_fields(purpose, fields)
}

fn remembered(store: &Store, key: Digest, make: impl FnOnce() -> Result<Digest>) -> Result<Digest> {
    if let Some(known) = store.get(&REDUCED, key).filter(|_| !store.is_wary()) {
        return Ok(known);
    }
    let made = make()?;
    // A store that cannot be written to only works it out again.
    let _ = store.set(&REDUCED, key, &made);
    Ok(made)
}

/// Keeps what is named like a library, the links that `is_kept` accepts, and the folders above them.
fn reduce(
    store: &Store,
    folder: Digest,
    at: &Path,
    is_kept: &dyn Fn(&Path) -> Result<bool>,
) -> Result<Digest> {
    let mut kept = Folder::new();
    for (name, node) in store.tree(folder)?.iter() {
        let node = match node {
            Node::Folder(inner) => {
                let inner = reduce(store, *inner, &at.join(name), is_kept)?;
                (!store.tree(inner)?.is_empty()).then_some(Node::Folder(inner))
            }
            _ if is_library(name) => Some(node.clone()),
            Node::Link(_) => is_kept(&at.join(name))?.then(|| node.clone()),
            Node::File { .. } => None,
        };
        kept.extend(node.map(|node| (name.clone(), node)));
    }
    Ok(store.put_tree(kept)?)
}

fn holds(store: &Store, folder: Digest, is_wanted: &dyn Fn(&OsStr, &Node) -> bool) -> Result<bool> {
    for (name, node) in store.tree(folder)?.iter() {
        let is_found = match node {
            Node::Folder(inner) => holds(store, *inner, is_wanted)?,
            _ => is_wanted(name, node),
        };
        if is_found {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether a tree holds a library, or an executable file that is not named like a script.
fn holds_code(store: &Store, tree: Digest) -> Result<bool> {
    if let Some(known) = store.get(&HOLDS_CODE, tree) {
        return Ok(known);
    }
    let is_script = |name: &OsStr| Path::new(name).extension().is_some_and(|end| end == "py" || end == "sh");
    let found = holds(store, tree, &|name, node| {
        is_library(name) || (matches!(node, Node::File { executable: true, .. }) && !is_script(name))
    })?;
    let _ = store.set(&HOLDS_CODE, tree, &found);
    Ok(found)
}
