//! `Cargo.lock`, as a plain list of the crates that come from elsewhere.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, bail};
use cargo_lock::package::{GitReference, SourceId};
use engine_base::problem;
use toml::{Table, Value};

use crate::fetch::is_hex;
use crate::net::address;
use crate::tools::pinned::Crate;

pub(super) fn parse(text: &str, name: &Path) -> Result<BTreeSet<Crate>> {
    let file = text.parse::<cargo_lock::Lockfile>().map_err(|error| {
        problem!("{} is not valid: {}", name.display(), address::scrub(error.to_string().trim_end()))
            .hint("restore it, or have cargo write it again with `cargo generate-lockfile`")
    })?;
    let foreign = file.packages.into_iter().filter_map(|package| {
        let source = package.source.filter(|it| !it.is_path())?;
        Some(Crate {
            name: package.name.to_string(),
            version: package.version.to_string(),
            source: (!source.is_default_registry()).then(|| source.to_string()),
            sha256: package.checksum.map(|it| it.to_string()),
        })
    });
    Ok(foreign.collect())
}

/// A `Cargo.lock` with no edges, which cargo keeps to wherever it can. `root` is a package that needs them all.
pub(super) fn render(crates: &BTreeSet<Crate>, root: Option<&str>) -> String {
    let source = |it: &Crate| it.source.clone().unwrap_or_else(|| SourceId::default().to_string());
    let package = |it: &Crate| {
        let fields = [("name", it.name.clone()), ("version", it.version.clone()), ("source", source(it))];
        table(fields.into_iter().chain(it.sha256.clone().map(|it| ("checksum", it))))
    };
    let mut packages: Vec<_> = crates.iter().map(package).collect();
    if let Some(name) = root {
        let edge = |it: &Crate| {
            format!("{} {} ({})", it.name, it.version, source(it).split('#').next().unwrap_or_default())
        };
        let mut root = table([("name", name), ("version", "0.0.0")]);
        root.insert("dependencies".into(), Vec::from_iter(crates.iter().map(edge)).into());
        packages.push(root);
    }
    table([("version", Value::from(3)), ("package", packages.into())]).to_string()
}

pub(super) fn table<'a>(fields: impl IntoIterator<Item = (&'a str, impl Into<Value>)>) -> Table {
    fields.into_iter().map(|(name, value)| (name.to_owned(), value.into())).collect()
}

/// Where a crate comes from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Source {
    Default,
    /// Its index.
    Registry(String),
    /// The repository, and the `branch`, `tag` or `rev` that the manifest names.
    Git(String, Option<(&'static str, String)>),
}

impl Source {
    /// Fails unless the crate's bytes are fixed, and its name is fit for a folder's.
    pub fn of(Crate { name, version, source, sha256 }: &Crate) -> Result<Self> {
        let id = source.as_deref().map_or(Ok(SourceId::default()), SourceId::from_url)?;
        let is_plain = |text: &str| text.chars().all(|it| it.is_alphanumeric() || "._+-".contains(it));
        let is_fixed = match id.is_git() {
            true => id.precise().is_some_and(|it| is_hex(it, 40) || is_hex(it, 64)),
            false => sha256.as_ref().is_some_and(|it| is_hex(it, 64)),
        };
        if !is_fixed || !is_plain(name) || !is_plain(version) {
            bail!(
                problem!("the crate `{name}` {version} is locked with no checksum or commit")
                    .hint("have cargo write Cargo.lock again, with `cargo update --workspace`")
            );
        }
        if id.url().password().is_some() {
            bail!(
                problem!("the address of the crate `{name}` has a password, which the stage would see")
                    .hint("take it out of Cargo.toml and Cargo.lock, and give it to git's credential helper")
            );
        }
        Ok(match (source, id.git_reference()) {
            (None, _) => Self::Default,
            (Some(text), None) => Self::Registry(text.trim_start_matches("registry+").to_owned()),
            (_, Some(reference)) => Self::Git(
                id.url().to_string(),
                match reference.clone() {
                    GitReference::Branch(name) => Some(("branch", name)),
                    GitReference::Tag(name) => Some(("tag", name)),
                    GitReference::Rev(name) => Some(("rev", name)),
                    GitReference::DefaultBranch => None,
                },
            ),
        })
    }

    /// How cargo's files name it. A manifest and a configuration have different words for a registry.
    pub fn fields(&self, registry: &'static str) -> Table {
        match self.clone() {
            Self::Default => Table::new(),
            Self::Registry(index) => table([(registry, index)]),
            Self::Git(url, reference) => table([("git", url)].into_iter().chain(reference)),
        }
    }
}
