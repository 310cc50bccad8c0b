//! The tables that version 2 of `engine.lock` adds: images, downloads and crates, one on a line.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use toml_writer::{ToTomlKey, ToTomlValue, TomlKeyBuilder, TomlStringBuilder};

use crate::fetch::is_hex;
use crate::model::{Answer, GitRef, Pin};

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PinnedCrates {
    /// A hash of all that the manifests say of dependencies.
    pub manifests: String,
    pub packages: BTreeSet<Crate>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Crate {
    pub name: String,
    pub version: String,
    /// As `Cargo.lock` spells it, unless it is cargo's default registry.
    pub source: Option<String>,
    /// One from git has its commit in `source` instead.
    pub sha256: Option<String>,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PinnedImage {
    /// A hash of the reference, so that the file holds no address.
    pub wanted: String,
    /// That of its manifest. An archive of Docker's has only that of its configuration.
    pub digest: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line {
    url: String,
    sha256: Option<String>,
    found: Option<bool>,
    r#ref: Option<String>,
    commit: Option<String>,
    tag: Option<String>,
}

#[derive(Deserialize)]
#[serde(try_from = "Line")]
struct Checked(Pin);

impl TryFrom<Line> for Checked {
    type Error = String;

    fn try_from(Line { url, sha256, found, r#ref: name, commit, tag }: Line) -> Result<Self, String> {
        let is_ref = |name: &String| {
            (name == "HEAD" || name.starts_with("refs/"))
                && name.len() < 4096
                && !name.contains(|it| it <= ' ')
        };
        let answer = match (sha256, found, commit) {
            (Some(sha256), None, None) if is_hex(&sha256, 64) => Answer::File(sha256),
            (None, Some(false), None) => Answer::NotFound,
            (None, None, Some(commit))
                if tag.iter().chain([&commit]).all(|it| is_hex(it, 40)) && name.iter().all(is_ref) =>
            {
                Answer::Ref(GitRef { name, commit, tag })
            }
            _ => return Err("a download needs a whole `sha256`, a whole `commit` or `found = false`".into()),
        };
        Ok(Self(Pin { address: url, answer }))
    }
}

pub(super) fn downloads<'de, D: Deserializer<'de>>(
    table: D,
) -> Result<BTreeMap<String, BTreeSet<Pin>>, D::Error> {
    let stage = |(name, lines): (String, Vec<Checked>)| {
        let pins = lines.into_iter().map(|it| it.0).collect();
        // As after a merge that kept both sides.
        match Pin::rival_among(&pins) {
            Some(pin) => Err(D::Error::custom(format!("stage `{name}` has two pins for {}", pin.address))),
            None => Ok((name, pins)),
        }
    };
    BTreeMap::<String, Vec<Checked>>::deserialize(table)?.into_iter().map(stage).collect()
}

pub(super) fn quote(text: &str) -> String {
    TomlStringBuilder::new(text).as_basic().to_toml_value()
}

pub(super) fn key(name: &str) -> String {
    TomlKeyBuilder::new(name).as_unquoted().map_or(quote(name), |it| it.to_toml_key())
}

fn fields(all: &[(&str, Option<&String>)]) -> String {
    let given = all.iter().filter_map(|(name, value)| Some(format!("{name} = {}", quote((*value)?))));
    given.collect::<Vec<_>>().join(", ")
}

pub(super) fn render_downloads(stages: &BTreeMap<String, BTreeSet<Pin>>) -> String {
    let line = |Pin { address, answer }: &Pin| {
        let answer = match answer {
            Answer::NotFound => "found = false".to_owned(),
            Answer::File(sha256) => fields(&[("sha256", Some(sha256))]),
            Answer::Ref(GitRef { name, commit, tag }) => {
                fields(&[("ref", name.as_ref()), ("commit", Some(commit)), ("tag", tag.as_ref())])
            }
        };
        format!("  {{ url = {}, {answer} }},\n", quote(address))
    };
    let lists = stages.iter().filter(|(_, pins)| !pins.is_empty());
    let lists = lists
        .map(|(name, pins)| format!("{} = [\n{}]\n", key(name), String::from_iter(pins.iter().map(line))));
    let text: String = lists.collect();
    if text.is_empty() { text } else { format!("\n[downloads]\n{text}") }
}

pub(super) fn render_images(all: &BTreeMap<String, BTreeMap<String, PinnedImage>>) -> String {
    let line = |(platform, it): (&String, &PinnedImage)| {
        format!(
            "{} = {{ {} }}\n",
            key(platform),
            fields(&[("wanted", Some(&it.wanted)), ("digest", Some(&it.digest))])
        )
    };
    let table = |(name, pins): (&String, &BTreeMap<_, _>)| {
        format!("\n[images.{}]\n{}", key(name), String::from_iter(pins.iter().map(line)))
    };
    all.iter().map(table).collect()
}

pub(super) fn render_crates(all: &BTreeMap<String, PinnedCrates>) -> String {
    let line = |Crate { name, version, source, sha256 }: &Crate| {
        let all = [
            ("name", Some(name)),
            ("version", Some(version)),
            ("source", source.as_ref()),
            ("sha256", sha256.as_ref()),
        ];
        format!("  {{ {} }},\n", fields(&all))
    };
    let table = |(name, it): (&String, &PinnedCrates)| {
        let lines: String = it.packages.iter().map(line).collect();
        format!("\n[crates.{}]\nmanifests = {}\npackages = [\n{lines}]\n", key(name), quote(&it.manifests))
    };
    all.iter().map(table).collect()
}
