//! Imports point down: between crates, and between the layers that a crate's `lib.rs` lists.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use regex_lite::Regex;

use crate::support::repository;

/// Each uses only those after it.
const CRATES: [&str; 7] =
    ["cli", "defs", "engine/python", "engine/core", "engine/sandbox", "engine/base", "store"];
const LAYERED: [&str; 3] = ["engine/python", "engine/core", "engine/sandbox"];

type Module = Vec<String>;

/// The text of each module of a crate.
fn modules(folder: &str) -> BTreeMap<Module, String> {
    let top = repository().join(folder).join("src");
    let files = walkdir::WalkDir::new(&top).into_iter().map(|it| it.unwrap().into_path());
    let module = |path: &Path| {
        let names = path.strip_prefix(&top).unwrap().with_extension("");
        let names = names.iter().map(|it| it.to_str().unwrap().to_owned());
        names.filter(|it| !["mod", "lib", "main"].contains(&it.as_str())).collect()
    };
    let files = files.filter(|it| it.extension().is_some_and(|it| it == "rs"));
    files.map(|it| (module(&it), fs::read_to_string(it).unwrap())).collect()
}

/// Each path that a module names within its crate, from the crate's root.
fn imports(module: &Module, text: &str) -> Vec<Module> {
    let path = Regex::new(r"\b(crate|super)((?:::\w+)*)(?:::\{([^}]*)\})?").unwrap();
    // In a module of tests at a file's end, `super` is that file.
    let tests = text.find("\nmod tests {").unwrap_or(text.len());
    let mut all = Vec::new();
    for found in path.captures_iter(text).filter(|it| it[0].contains("::")) {
        let mut base = module.clone();
        base.extend((found.get(0).unwrap().start() > tests).then(|| "tests".to_owned()));
        for name in [&found[1]].into_iter().chain(found[2].split("::").skip(1)) {
            match name {
                "crate" => base.clear(),
                "super" => drop(base.pop()),
                name => base.push(name.to_owned()),
            }
        }
        let items = found.get(3).map_or("", |it| it.as_str()).split(',').map(|it| it.trim().split("::"));
        all.extend(items.map(|item| {
            base.iter().cloned().chain(item.filter(|it| !it.is_empty()).map(str::to_owned)).collect()
        }));
    }
    all.retain(|it: &Module| !it.is_empty());
    all
}

/// What breaks the order of a `lib.rs`: an import, or methods that are added to another layer's type.
fn upward(modules: &BTreeMap<Module, String>) -> Vec<String> {
    let list = modules[&Module::new()].split("\n//! - ").skip(1).enumerate();
    let ranks: BTreeMap<_, _> = list
        .flat_map(|(rank, line)| line.split('`').skip(1).step_by(2).map(move |name| (name, rank)))
        .collect();
    let methods = Regex::new(r"(?m)^impl(?:<[^>]*>)? (\w+)(?:<[^>]*>)? \{").unwrap();
    let mut faults = Vec::new();
    for (module, text) in modules.iter().filter(|(module, _)| !module.is_empty()) {
        let (layer, name) = (&module[0], module.join("::"));
        let rank = ranks.get(layer.as_str()).unwrap_or_else(|| panic!("lib.rs does not list `{layer}`"));
        for import in imports(module, text).iter().filter(|it| it[0] != *layer) {
            if ranks.get(import[0].as_str()).is_none_or(|theirs| theirs <= rank) {
                faults.push(format!("{name} uses {}", import.join("::")));
            } else if methods.captures_iter(text).any(|it| Some(&it[1]) == import.last().map(|it| &**it)) {
                faults.push(format!("{name} adds methods to {}", import.join("::")));
            }
        }
    }
    faults
}

/// The folders, at any depth, that reach themselves through those beside them.
fn circles(modules: &BTreeMap<Module, String>) -> Vec<String> {
    let is_folder = |path: &[String]| modules.keys().any(|it| it.len() > path.len() && it.starts_with(path));
    let mut uses = BTreeMap::<Module, BTreeSet<Module>>::new();
    for (from, to) in
        modules.iter().flat_map(|(it, text)| imports(it, text).into_iter().map(move |to| (it, to)))
    {
        if let Some(at) = from.iter().zip(&to).position(|(one, other)| one != other)
            && is_folder(&from[..=at])
            && is_folder(&to[..=at])
        {
            uses.entry(from[..=at].to_vec()).or_default().insert(to[..=at].to_vec());
        }
    }
    let reaches_itself = |start: &&Module| {
        let (mut pending, mut seen) = (vec![*start], BTreeSet::new());
        while let Some(next) = pending.pop() {
            pending.extend(uses.get(next).into_iter().flatten().filter(|it| seen.insert(*it)));
        }
        seen.contains(start)
    };
    uses.keys().filter(reaches_itself).map(|it| it.join("::")).collect()
}

#[test]
fn each_crate_uses_only_those_below_it() {
    for (rank, folder) in CRATES.iter().enumerate() {
        let manifest = fs::read_to_string(repository().join(folder).join("Cargo.toml")).unwrap();
        for name in manifest.lines().filter_map(|line| line.strip_prefix("engine-")?.split(['.', ' ']).next())
        {
            assert!(CRATES[rank + 1..].iter().any(|it| it.ends_with(name)), "{folder} uses {name}");
        }
    }
}

#[test]
fn no_import_points_upward() {
    for folder in LAYERED {
        assert_eq!(upward(&modules(folder)), [""; 0], "in {folder}");
    }
}

#[test]
fn no_folders_use_each_other_in_a_circle() {
    for folder in CRATES {
        assert_eq!(circles(&modules(folder)), [""; 0], "in {folder}");
    }
}

#[test]
fn these_checks_find_each_kind_of_fault() {
    let files = [
        ("", "//! Layers:\n//! - `high`\n//! - `low`"),
        ("high::a::file", "use super::super::b::{One, Two};\nuse crate::low::Thing;\nimpl Thing {}"),
        ("high::b::file", "fn f() { crate::high::a::g() }"),
        ("low::file", "use crate::{high, Exported};"),
    ];
    let module = |name: &str| name.split("::").filter(|it| !it.is_empty()).map(str::to_owned).collect();
    let modules = files.into_iter().map(|(name, text)| (module(name), text.to_owned())).collect();
    assert_eq!(
        upward(&modules),
        ["high::a::file adds methods to low::Thing", "low::file uses high", "low::file uses Exported"]
    );
    assert_eq!(circles(&modules), ["high", "high::a", "high::b", "low"]);
}
