//! Says in a few words how two sets of ingredients differ.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use engine_store::{Digest, Node, Store};

use crate::key::{Ingredients, Kind};
use crate::request::LIBRARIES;
use crate::sandbox::layout::{BUILD, INPUTS, STAGES};

/// Looking further would only change a number in the message.
const ENOUGH: usize = 100;

pub(crate) fn summary(store: &Store, before: &Ingredients, now: &Ingredients) -> Option<String> {
    let toolchains = |all: &Ingredients| all.0.keys().filter(|(kind, _)| *kind == Kind::Toolchain).count();
    if toolchains(before) != toolchains(now) {
        return Some("tools changed".to_owned());
    }
    let mut changes = Vec::new();
    let mut entries = Vec::from_iter(before.0.keys().chain(now.0.keys()).collect::<BTreeSet<_>>());
    // A wheel's own libraries are among those that it may bundle, so those are named only if nothing else is.
    entries.sort_by_key(|(_, name)| name.starts_with(LIBRARIES));
    let mut has_others = false;
    for entry @ (kind, name) in entries {
        let (old, new) = (before.0.get(entry), now.0.get(entry));
        if old == new || (has_others && name.starts_with(LIBRARIES)) {
            continue;
        }
        has_others |= !name.starts_with(LIBRARIES);
        let digest = |value: Option<&String>| value?.parse::<Digest>().ok();
        let count = changes.len();
        if let (Kind::Tree | Kind::Toolchain, Some(old), Some(new)) = (kind, digest(old), digest(new)) {
            let shown = [BUILD, STAGES, INPUTS].iter().find_map(|top| Path::new(name).strip_prefix(top).ok());
            let shown = shown.unwrap_or(Path::new(if *kind == Kind::Toolchain { "/" } else { "" }));
            let mut paths = Vec::new();
            differences(store, old, new, shown, &mut paths);
            changes.extend(paths.iter().map(|path| path.display().to_string()));
        }
        if changes.len() == count {
            changes.push(match kind {
                Kind::Variable => format!("${name}"),
                Kind::Toolchain => "tools".to_owned(),
                _ if name.starts_with("folder ") || name.starts_with("contents ") => "contents".to_owned(),
                Kind::Setting | Kind::Tree => name.clone(),
            });
        }
    }
    changes.dedup();
    Some(match changes.as_slice() {
        [] => return None,
        [only] => format!("{only} changed"),
        [first, second] => format!("{first} and {second} changed"),
        [first, rest @ ..] if rest.len() + 1 >= ENOUGH => format!("{first} and many more changed"),
        [first, rest @ ..] => format!("{first} and {} more changed", rest.len()),
    })
}

fn differences(store: &Store, old: Digest, new: Digest, at: &Path, found: &mut Vec<PathBuf>) {
    let (Ok(old), Ok(new)) = (store.tree(old), store.tree(new)) else { return };
    for name in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
        match (old.get(name), new.get(name)) {
            (old, new) if old == new || found.len() >= ENOUGH => {}
            (Some(Node::Folder(old)), Some(Node::Folder(new))) => {
                differences(store, *old, *new, &at.join(name), found)
            }
            _ => found.push(at.join(name)),
        }
    }
}
