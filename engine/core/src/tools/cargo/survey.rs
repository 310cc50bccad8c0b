//! Finds the cargo workspaces in a stage's `src`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use engine_base::text;
use engine_store::{Digest, Node, Store};
use toml::{Table, Value};

use crate::model::is_aside;

const DEPENDENCIES: [&str; 3] = ["dependencies", "dev-dependencies", "build-dependencies"];

pub struct Survey {
    pub(super) tree: Digest,
    pub(super) workspaces: Vec<Workspace>,
    /// For each crate that a manifest takes from a registry of its own: the crate's name, and the registry's.
    pub(super) registries: BTreeSet<(String, String)>,
}

pub(super) struct Workspace {
    pub folder: PathBuf,
    /// Its `Cargo.lock`.
    pub lock: Option<Digest>,
    /// For `engine.lock`.
    pub name: String,
    pub manifests: String,
    pub has_only_paths: bool,
}

impl Survey {
    /// The `target` folders of earlier builds.
    pub fn leftovers(store: &Store, tree: Digest) -> Result<Vec<PathBuf>> {
        let marks = store.leaves(tree)?.into_iter().filter(|(path, _)| path.ends_with(".rustc_info.json"));
        Ok(marks.filter_map(|(path, _)| Some(path.parent()?.to_owned())).collect())
    }

    /// `tree` is what `/build` starts with. It finds no workspace if that or one of `inputs` has vendored crates.
    pub fn of(store: &Store, tree: Digest, inputs: &[Digest]) -> Result<Self> {
        let files = store.leaves(tree)?;
        let folders_with = |name: &str| -> BTreeMap<PathBuf, Digest> {
            let folder = |(path, node): &(PathBuf, Node)| match node {
                Node::File { digest, .. } => Some((path.parent()?.to_owned(), *digest)),
                _ => None,
            };
            files.iter().filter(|(path, _)| path.ends_with(name)).filter_map(folder).collect()
        };
        let (mut workspaces, mut registries) = (Vec::new(), BTreeSet::new());
        let is_vendored =
            |(path, _): &(PathBuf, Node)| path.ends_with(".cargo-checksum.json") && !is_aside(path);
        let mut has_vendored = files.iter().any(is_vendored);
        for input in inputs {
            has_vendored |= store.leaves(*input)?.iter().any(is_vendored);
        }
        let (mut manifests, locks) = (BTreeMap::new(), folders_with("Cargo.lock"));
        for (folder, digest) in folders_with("Cargo.toml").into_iter().filter(|_| !has_vendored) {
            // cargo complains of a broken one, if the build uses it.
            manifests.insert(folder, text::lossy(&store.read(digest)?).parse::<Table>().unwrap_or_default());
        }
        for (name, about) in manifests.values().flat_map(dependencies) {
            let word = |field| about.get(field).and_then(Value::as_str).map(str::to_owned);
            registries.extend(word("registry").map(|it| (word("package").unwrap_or(name.clone()), it)));
        }
        let is_root = |folder: &Path, manifest: &Table| {
            let is_inside = folder.ancestors().skip(1).any(|it| manifests.contains_key(it));
            !is_aside(folder)
                && (locks.contains_key(folder) || !is_inside || manifest.contains_key("workspace"))
        };
        for (folder, manifest) in manifests.iter().filter(|(folder, it)| is_root(folder, it)) {
            // A member may lie outside the workspace's folder, and any may be a path dependency.
            let said = manifests.values().map(|it| resolved_by(it).to_string());
            let name = manifest.get("package").and_then(|it| it.get("name")?.as_str()).map(str::to_owned);
            workspaces.push(Workspace {
                folder: folder.clone(),
                lock: locks.get(folder).copied(),
                name: name.unwrap_or_else(|| {
                    format!("workspace/{}", folder.display()).trim_end_matches('/').into()
                }),
                manifests: format!("{:.16}", Digest::of_fields("manifests", said)),
                has_only_paths: (manifests.values().flat_map(dependencies))
                    .all(|(_, it)| it.get("path").is_some() || it.get("workspace").is_some()),
            });
        }
        // One with no lock of its own, beside one that has, is a path dependency of that or is not built.
        if workspaces.iter().any(|it| it.lock.is_some()) {
            workspaces.retain(|it| it.lock.is_some());
        }
        Ok(Self { tree, workspaces, registries })
    }
}

fn dependencies(manifest: &Table) -> impl Iterator<Item = (&String, &Value)> {
    let targets = manifest.get("target").and_then(Value::as_table).into_iter().flat_map(Table::values);
    let tables = targets.chain(manifest.get("workspace")).filter_map(Value::as_table).chain([manifest]);
    tables.flat_map(|table| DEPENDENCIES.iter().filter_map(|it| table.get(*it)?.as_table())).flatten()
}

/// The part of a manifest on which cargo's choice of crates depends.
fn resolved_by(manifest: &Table) -> Table {
    let mut kept = manifest.clone();
    let others = ["target", "workspace", "features", "patch", "replace", "package"];
    kept.retain(|name, _| DEPENDENCIES.contains(&name) || others.contains(&name));
    let keep_little = |package: Option<&mut Value>| {
        if let Some(Value::Table(package)) = package {
            package.retain(|name, _| ["name", "edition", "resolver", "rust-version"].contains(&name));
        }
    };
    keep_little(kept.get_mut("package"));
    keep_little(kept.get_mut("workspace").and_then(|it| it.get_mut("package")));
    kept
}
