//! How two sets of ingredients differ.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use bincode::{Decode, Encode};
use engine_base::text::{ENOUGH, and_more};
use engine_sandbox::layout::STAGES;
use engine_store::{Digest, Node, Store};

use crate::keying::Places;
use crate::model::{Ingredients, Kind, LIBRARIES};

/// A file up to this size is compared line by line.
const LARGEST_TEXT: u64 = 1 << 20;
const LONGEST_VALUE: usize = 120;

#[derive(Clone, Debug, PartialEq, Encode, Decode, serde::Serialize)]
pub struct Change {
    pub kind: Subject,
    pub name: String,
    /// The first line that differs, of which `old` and `new` are then the text.
    pub line: Option<usize>,
    /// `None` if it is new.
    pub old: Option<String>,
    /// `None` if it is gone.
    pub new: Option<String>,
    /// The stage in whose output it lies.
    pub stage: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Subject {
    Option,
    Package,
    Setting,
    Variable,
    File,
    Tool,
}

impl Change {
    pub(crate) fn of(kind: Subject, name: impl Into<String>, old: Option<&str>, new: Option<&str>) -> Self {
        let (mut line, mut values) = (None, [old, new]);
        if let (Some(old), Some(new)) = (old, new)
            && (old.contains('\n') || new.contains('\n'))
        {
            let lines = |text| str::split_inclusive(text, '\n');
            let same = lines(old).zip(lines(new)).take_while(|(old, new)| old == new).count();
            line = Some(same + 1);
            values =
                [old, new].map(|it| Some(lines(it).nth(same).unwrap_or_default().trim_end_matches('\n')));
        }
        // Of long values, the part in which they differ.
        let [old, new] = values.map(Option::unwrap_or_default);
        let same = old.chars().zip(new.chars()).take_while(|(old, new)| old == new).count();
        let skipped =
            if old.len().max(new.len()) > LONGEST_VALUE { same.saturating_sub(LONGEST_VALUE / 3) } else { 0 };
        let [old, new] = values.map(|value| {
            let (mut rest, start) = (value?.chars().skip(skipped), if skipped > 0 { "…" } else { "" });
            let part: String = rest.by_ref().take(LONGEST_VALUE).collect();
            Some(format!("{start}{part}{}", if rest.next().is_some() { "…" } else { "" }))
        });
        Self { kind, name: name.into(), line, old, new, stage: None }
    }
}

pub(crate) fn summary(changes: &[Change]) -> Option<String> {
    let is_cause = |change: &&Change| !matches!(change.kind, Subject::Option | Subject::Package);
    let mut names: Vec<_> = changes.iter().filter(is_cause).map(|it| it.name.clone()).collect();
    names.dedup();
    Some(format!("{} changed", and_more(&names)?))
}

pub(crate) fn between(
    store: &Store,
    places: Option<&Places>,
    before: &Ingredients,
    now: &Ingredients,
) -> Vec<Change> {
    let toolchains = |all: &Ingredients| all.only(Kind::Toolchain).0.len();
    if toolchains(before) != toolchains(now) {
        let [old, new] = [before, now].map(|it| format!("{} toolchains", toolchains(it)));
        return vec![Change::of(Subject::Tool, "tools", Some(&old), Some(&new))];
    }
    let mut changes = Vec::new();
    let mut entries = Vec::from_iter(before.0.keys().chain(now.0.keys()).collect::<BTreeSet<_>>());
    // A recipe's own libraries are among those that it may bundle, so those are named only if nothing else is.
    entries.sort_by_key(|(_, name)| name.starts_with(LIBRARIES));
    let mut has_others = false;
    for entry @ (kind, name) in entries {
        let [old, new] = [before, now].map(|it| it.0.get(entry).map(String::as_str));
        if old == new || (has_others && name.starts_with(LIBRARIES)) {
            continue;
        }
        has_others |= !name.starts_with(LIBRARIES);
        let mut files = Vec::new();
        if let (Kind::Tree | Kind::Toolchain, [Some(old), Some(new)]) =
            (kind, [old, new].map(|it| it?.parse().ok()))
        {
            let is_root = *kind == Kind::Toolchain || name.starts_with(LIBRARIES);
            differences(store, [old, new], Path::new(if is_root { "/" } else { name }), ENOUGH, &mut files);
        }
        if files.is_empty() {
            let (kind, name) = match kind {
                Kind::Variable => (Subject::Variable, format!("${name}")),
                Kind::Toolchain => (Subject::Tool, "tools".to_owned()),
                _ if name.starts_with("folder ") || name.starts_with("contents ") => {
                    (Subject::Setting, "contents".to_owned())
                }
                Kind::Setting | Kind::Tree => (Subject::Setting, name.clone()),
            };
            changes.push(Change::of(kind, name, old, new));
        }
        for (path, nodes) in files {
            let stage = places.and_then(|it| it.maker(&path));
            let is_tool = *kind == Kind::Toolchain || (stage.is_none() && path.starts_with(STAGES));
            let plain = || {
                path.iter()
                    .skip(if is_tool || !path.has_root() { usize::from(!is_tool) } else { 2 })
                    .collect::<PathBuf>()
            };
            let name = places.map_or_else(|| plain().display().to_string(), |it| it.shown(&path));
            let change = of_file(store, if is_tool { Subject::Tool } else { Subject::File }, name, nodes);
            changes.push(Change { stage, ..change });
        }
    }
    changes
}

fn of_file(store: &Store, kind: Subject, name: String, nodes: [Option<Node>; 2]) -> Change {
    let text = |node: &Option<Node>| match node {
        Some(Node::File { digest, size: ..=LARGEST_TEXT, .. }) => {
            String::from_utf8(store.read_here(*digest).ok()?).ok().filter(|it| !it.contains('\0'))
        }
        _ => None,
    };
    if let Some(new) = text(&nodes[1])
        && let Some(old) = text(&nodes[0]).filter(|old| *old != new)
    {
        let change = Change::of(kind, name, Some(&old), Some(&new));
        return Change { line: change.line.or(Some(1)), ..change };
    }
    let [old, new] = nodes.map(|node| node.as_ref().map(describe));
    Change::of(kind, name, old.as_deref(), new.as_deref())
}

pub(crate) fn describe(node: &Node) -> String {
    match node {
        Node::File { digest, size, executable } => {
            let unit = if *size == 1 { "byte" } else { "bytes" };
            format!("{size} {unit}{}, {digest:.8}", if *executable { ", executable" } else { "" })
        }
        Node::Link(target) => format!("a link to {}", target.display()),
        Node::Folder(_) => "a folder".to_owned(),
    }
}

/// The first paths at which two trees differ, with what each has there.
pub(crate) fn differences(
    store: &Store,
    trees: [Digest; 2],
    at: &Path,
    most: usize,
    found: &mut Vec<(PathBuf, [Option<Node>; 2])>,
) {
    let [Ok(old), Ok(new)] = trees.map(|it| store.tree(it)) else { return };
    for name in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
        match (old.get(name), new.get(name)) {
            (old, new) if old == new || found.len() >= most => {}
            (Some(Node::Folder(old)), Some(Node::Folder(new))) => {
                differences(store, [*old, *new], &at.join(name), most, found)
            }
            (old, new) => found.push((at.join(name), [old.cloned(), new.cloned()])),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_cut_to_where_it_differs() {
        let change = Change::of(Subject::Setting, "script", Some("a\nb\nc"), Some("a\né\nc"));
        assert_eq!(
            (change.line, change.old.as_deref(), change.new.as_deref()),
            (Some(2), Some("b"), Some("é"))
        );
        let [old, new] = ["1", "2"].map(|it| format!("{0}{it}{0}", "é".repeat(500)));
        let new = Change::of(Subject::Variable, "$A", Some(&old), Some(&new)).new.unwrap();
        assert!(
            new.starts_with("…é") && new.contains('2') && new.ends_with("é…") && new.chars().count() == 122
        );
    }
}
