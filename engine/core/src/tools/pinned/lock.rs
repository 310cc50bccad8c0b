//! `engine.lock`: for each toolchain and platform, what was asked for and the packages that were chosen. It also
//! has the digests of images, each stage's downloads, and the crates of a project with no `Cargo.lock`.
//!
//! It is TOML with one package on a line, in sorted order, so that a diff reads as a list of updates.
//! A package has no address, so it serves everyone whatever their mirror. Each toolchain has a checksum, since
//! a lost line or a merge of two solutions would otherwise install packages that do not work together.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write as _;
use std::path::Path;

use anyhow::{Result, bail};
use engine_base::{Problem, problem, text};
use engine_store::Digest;
use serde::Deserialize;

use super::builder_prefix;
use super::lock_lines::{self, PinnedCrates, PinnedImage, key, quote};
use super::pinning::Pinning;
use crate::model::{Package, Pin, Platform};

/// A file with a few toolchains alone is written as version 1, which every release reads.
const VERSION: i64 = 2;
/// Utilities are written only once if this many toolchains have them, as those of a release do.
const MANY: usize = 4;

/// One toolchain on one platform.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct Entry {
    pub wanted_conda: Vec<String>,
    pub wanted_pypi: Vec<String>,
    /// What the toolchains in `python` had, and `pypi` therefore need not hold.
    pub provided: Vec<String>,
    checksum: String,
    pub conda: Vec<Package>,
    /// In a toolchain for another processor: the conda packages that run on this one.
    pub native: Vec<Package>,
    pub pypi: Vec<Package>,
    /// The conda packages of the shell, the utilities and the C library.
    pub base: Vec<Package>,
    /// In the file only: the name of its `base` under `[bases]`.
    shared_base: Option<String>,
}

impl Entry {
    pub fn new(tools: &Pinning) -> Self {
        let (wanted_conda, wanted_pypi) = (tools.conda.clone(), tools.pypi.clone());
        Self { wanted_conda, wanted_pypi, provided: tools.provided(), ..Self::default() }
    }

    pub fn sealed(mut self) -> Self {
        [&mut self.conda, &mut self.native, &mut self.pypi, &mut self.base]
            .into_iter()
            .for_each(|list| list.sort());
        self.checksum = self.checksum();
        self
    }

    fn fits(&self, tools: &Pinning) -> bool {
        let runs_here = |package| tools.interpreter.as_ref().is_none_or(|it| it.takes(package));
        self.wanted_conda == tools.conda
            && self.wanted_pypi == tools.pypi
            && self.provided == tools.provided()
            && self.pypi.iter().all(runs_here)
    }

    pub fn packages(&self) -> impl Iterator<Item = &Package> {
        self.lists().into_iter().flat_map(|(_, list)| list)
    }

    pub fn digest(&self) -> Digest {
        let wanted = [&self.wanted_conda, &self.wanted_pypi].map(|list| Digest::of_fields("wanted", list));
        let lists = self.lists().into_iter().filter(|(name, list)| *name != "native" || !list.is_empty());
        let lists = lists.map(|(name, list)| {
            Digest::of_fields(name, list.iter().flat_map(|it| [&it.name, &it.version, &it.file, &it.sha256]))
        });
        let provided = (!self.provided.is_empty()).then(|| Digest::of_fields("provided", &self.provided));
        Digest::of_fields("lock entry", wanted.into_iter().chain(lists).chain(provided))
    }

    /// What differs, for people to read.
    pub fn changes(&self, before: &Self) -> Vec<String> {
        let mut changes = Vec::new();
        for ((_, now), (_, before)) in self.lists().into_iter().zip(before.lists()) {
            for Package { name, version, .. } in now.iter().filter(|it| !before.contains(it)) {
                changes.push(match before.iter().find(|old| old.name == *name) {
                    Some(old) if old.version == *version => format!("{name} {version} (another build)"),
                    Some(old) => format!("{name} {} -> {version}", old.version),
                    None => format!("+{name} {version}"),
                });
            }
            let gone = before.iter().filter(|old| now.iter().all(|it| it.name != old.name));
            changes.extend(gone.map(|old| format!("-{}", old.name)));
        }
        changes
    }

    fn lists(&self) -> [(&'static str, &Vec<Package>); 4] {
        [("conda", &self.conda), ("native", &self.native), ("pypi", &self.pypi), ("base", &self.base)]
    }

    fn checksum(&self) -> String {
        self.digest().to_string()[..16].to_owned()
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Lock {
    #[serde(rename = "version")]
    _version: i64,
    /// By name, then by platform, which for the host's Python ends in its version.
    #[serde(default)]
    tools: BTreeMap<String, BTreeMap<String, Entry>>,
    /// In the file only: the utilities that many toolchains have in common.
    #[serde(default)]
    bases: BTreeMap<String, Vec<Package>>,
    /// By name, then by platform.
    #[serde(default)]
    pub(super) images: BTreeMap<String, BTreeMap<String, PinnedImage>>,
    /// By the stage's name.
    #[serde(default, deserialize_with = "lock_lines::downloads")]
    pub downloads: BTreeMap<String, BTreeSet<Pin>>,
    /// By the name of the package or the workspace.
    #[serde(default)]
    pub crates: BTreeMap<String, PinnedCrates>,
}

impl Lock {
    pub fn parse(bytes: &[u8], name: &Path) -> Result<Self> {
        let shown = name.display();
        let text = text::decode(bytes, name).map_err(|error| Problem::of(&error).misuse())?;
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        if let Some(index) = text.lines().position(|line| line.starts_with("<<<<<<<")) {
            bail!(
                problem!("{shown}:{} holds a merge conflict", index + 1)
                    .hint("take either side, as with `git checkout --theirs engine.lock`")
                    .hint("the next run then pins what that side lacks")
                    .misuse()
            );
        }
        let damaged = |error: toml::de::Error| {
            let line = text::line_at(&text, error.span().map_or(0, |span| span.start));
            problem!("{shown}:{line} is damaged: {}", error.message())
                .hint("restore the file, or delete it to pin every toolchain afresh")
                .misuse()
        };
        #[derive(Deserialize)]
        struct Head {
            version: i64,
        }
        let Head { version } = toml::from_str(&text).map_err(damaged)?;
        if !(1..=VERSION).contains(&version) {
            bail!(
                problem!("{shown} has version {version}, and this engine reads versions up to {VERSION}")
                    .hint("use a newer engine, or delete the file to pin every toolchain afresh")
                    .misuse()
            );
        }
        let mut lock: Self = toml::from_str(&text).map_err(damaged)?;
        for entry in lock.tools.values_mut().flat_map(BTreeMap::values_mut) {
            // If it is lost, the checksum tells.
            entry.base.extend(
                entry
                    .shared_base
                    .take()
                    .and_then(|name| lock.bases.get(&name))
                    .into_iter()
                    .flatten()
                    .cloned(),
            );
        }
        Ok(lock)
    }

    pub(super) fn get(&self, tools: &Pinning) -> Result<Option<&Entry>> {
        let (platform, name) = (tools.target(), &tools.name);
        match self.tools.get(name).and_then(|entries| entries.get(&platform)) {
            Some(entry) if entry.checksum != entry.checksum() => bail!(
                problem!(
                    "the packages or sha256 hashes of `{name}` in {} do not match their checksum",
                    tools.lock.display()
                )
                .hint("the entry was edited by hand or merged from two versions")
                .hint(format!("restore the file, or pin the toolchain afresh with `engine lock {name}`"))
                .misuse()
            ),
            entry => Ok(entry),
        }
    }

    pub(super) fn set(&mut self, tools: &Pinning, entry: Entry) {
        let (platform, entries) =
            (Platform::HOST.subdir(), self.tools.entry(tools.name.clone()).or_default());
        // Entries for other Pythons stay, unless the toolchain has gained or lost its conda packages.
        entries.retain(|target, old| {
            !target.starts_with(platform) || old.wanted_conda.is_empty() == entry.wanted_conda.is_empty()
        });
        entries.insert(tools.target(), entry);
    }

    /// The entry, if it still serves the toolchain.
    pub(super) fn fitting(&self, tools: &Pinning) -> Result<Option<Entry>> {
        Ok(self.get(tools)?.filter(|entry| entry.fits(tools)).cloned())
    }

    /// The packages to prefer when the toolchain is pinned again.
    pub(super) fn preferred(&self, tools: &Pinning) -> Result<Entry> {
        // A new Python of the host keeps to the versions of another.
        let others = self.tools.get(&tools.name).filter(|_| tools.conda.is_empty());
        let other = others.and_then(|all| all.values().rfind(|entry| entry.checksum == entry.checksum()));
        let mut entry = self.get(tools)?.or(other).cloned().unwrap_or_default();
        // Sharing the utilities that some toolchain has already saves downloads.
        let mut all = self.tools.values().filter_map(|entries| entries.get(&tools.machine()));
        if entry.base.is_empty()
            && let Some(first) = all.find(|entry| !entry.base.is_empty())
        {
            entry.base.clone_from(&first.base);
        }
        Ok(entry)
    }

    /// Removes this platform's entries for the toolchains that build this one's packages from source.
    pub(super) fn forget_builders(&mut self, tools: &Pinning) {
        let builders =
            self.tools.iter_mut().filter(|(name, _)| name.starts_with(&builder_prefix(&tools.name)));
        builders.for_each(|(_, entries)| {
            entries.retain(|target, _| !target.starts_with(Platform::HOST.subdir()))
        });
    }

    /// Removes this platform's entries for all other toolchains, and gives their names.
    pub fn retain(&mut self, platform: Platform, used: &[&str]) -> Vec<String> {
        let is_used = |name: &str| used.iter().any(|it| name == *it || name.starts_with(&builder_prefix(it)));
        let unused = self.tools.iter_mut().filter(|(name, _)| !is_used(name));
        let remove = |(name, entries): (&String, &mut BTreeMap<String, Entry>)| {
            (entries.extract_if(.., |target, _| target.starts_with(platform.subdir())).count() > 0)
                .then(|| name.clone())
        };
        let mut names: Vec<_> = unused.filter_map(remove).collect();
        names.extend(self.images.extract_if(.., |name, _| !is_used(name)).map(|(name, _)| name));
        names
    }

    pub(super) fn render(&self) -> String {
        let mut shared = BTreeMap::<_, usize>::new();
        for entry in self.tools.values().flat_map(BTreeMap::values).filter(|it| !it.base.is_empty()) {
            *shared.entry(&entry.base).or_default() += 1;
        }
        shared.retain(|_, count| *count >= MANY);
        let name_of =
            |base: &[Package]| format!("base-{:.8}", Digest::of(list("", base).as_bytes()).to_string());
        let mut rest = String::from_iter(shared.keys().map(|base| list(&name_of(base), base)));
        rest.insert_str(0, if shared.is_empty() { "" } else { "\n[bases]\n" });
        rest += &lock_lines::render_images(&self.images);
        rest += &(lock_lines::render_crates(&self.crates) + &lock_lines::render_downloads(&self.downloads));
        let is_native = self.tools.values().flat_map(BTreeMap::values).all(|it| it.native.is_empty());
        let version = if rest.is_empty() && is_native { 1 } else { VERSION };
        let mut out = format!(
            "# Written by engine. Commit this file; `engine lock` updates it.\nversion = {version}\n"
        );
        for (name, entries) in &self.tools {
            for (platform, entry) in entries {
                let _ = writeln!(out, "\n[tools.{}.{}]", key(name), key(platform));
                for (kind, wanted) in [
                    ("wanted-conda", &entry.wanted_conda),
                    ("wanted-pypi", &entry.wanted_pypi),
                    ("provided", &entry.provided),
                ] {
                    if !wanted.is_empty() {
                        let wanted: Vec<_> = wanted.iter().map(|text| quote(text)).collect();
                        let _ = writeln!(out, "{kind} = [{}]", wanted.join(", "));
                    }
                }
                let _ = writeln!(out, "checksum = {}", quote(&entry.checksum));
                for (kind, packages) in entry.lists().into_iter().filter(|(_, list)| !list.is_empty()) {
                    out += &match kind == "base" && shared.contains_key(packages) {
                        true => format!("shared-base = {}\n", quote(&name_of(packages))),
                        false => list(kind, packages),
                    };
                }
            }
        }
        out + &rest
    }
}

fn list(name: &str, packages: &[Package]) -> String {
    let line = |it: &Package| {
        let [name, version, file, sha256] =
            [&it.name, &it.version, &it.file, &it.sha256].map(|text| quote(text));
        format!("  {{ name = {name}, version = {version}, file = {file}, sha256 = {sha256} }},\n")
    };
    format!("{name} = [\n{}]\n", String::from_iter(packages.iter().map(line)))
}

#[cfg(any(test, fuzzing))]
pub fn fuzz() -> engine_base::fuzz::Target {
    let seed = "version = 1\n[tools.\"c++\".linux-64]\nwanted-conda = [\"gxx=13\"]\nchecksum = \"00\"\n\
                    conda = [\n  { name = \"gxx\", version = \"13\", file = \"linux-64/g.conda\", sha256 = \"ab\\u007f\" },\n]\n";
    engine_base::fuzz::Target::bytes(&[seed], move |input| {
        let Ok(lock) = Lock::parse(input, "engine.lock".as_ref()) else { return };
        assert_eq!(
            Lock::parse(lock.render().as_bytes(), "engine.lock".as_ref()).unwrap().render(),
            lock.render()
        );
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_bytes_are_pinned() {
        let text = r#"# Written by engine. Commit this file; `engine lock` updates it.
version = 1

[tools."c++ \"é\"".linux-64]
wanted-pypi = ["a; os_name == \"posix\"", "b\\\t'"]
checksum = "00"
pypi = [
  { name = "a", version = "1", file = "a-1.zip", sha256 = "ab" },
]
"#;
        assert_eq!(super::Lock::parse(text.as_bytes(), "engine.lock".as_ref()).unwrap().render(), text);
    }

    #[test]
    fn the_utilities_of_many_toolchains_are_written_once() {
        let base = "base = [\n  { name = \"bash\", version = \"5\", file = \"b\", sha256 = \"ab\" },\n]\n";
        let entries = ["a", "b", "c", "d"].map(|name| format!("[tools.{name}.linux-64]\n{base}")).concat();
        let parse = |text: &str| super::Lock::parse(text.as_bytes(), "engine.lock".as_ref()).unwrap();
        let long = parse(&format!("version = 1\n{entries}"));
        let text = long.render();
        assert!(text.contains("version = 2\n") && text.matches("bash").count() == 1, "{text}");
        assert_eq!(parse(&text).tools, long.tools);
    }

    #[test]
    fn the_bytes_of_version_2_are_pinned_and_bad_pins_are_refused() {
        let (sha256, id) = ("a".repeat(64), "b".repeat(40));
        let text = format!(
            r#"# Written by engine. Commit this file; `engine lock` updates it.
version = 2

[crates.app]
manifests = "00"
packages = [
  {{ name = "a", version = "1.0.0", sha256 = "{sha256}" }},
  {{ name = "b", version = "2.0.0", source = "git+https://example.org/b#{id}" }},
]

[downloads]
"app.1" = [
  {{ url = "https://example.org/a", sha256 = "{sha256}" }},
  {{ url = "https://example.org/b", found = false }},
  {{ url = "https://example.org/c", commit = "{id}" }},
  {{ url = "https://example.org/c", ref = "refs/tags/v1", commit = "{id}", tag = "{id}" }},
]
"#
        );
        let parse =
            |text: &str| super::Lock::parse(text.as_bytes(), "engine.lock".as_ref()).map(|it| it.render());
        assert_eq!(parse(&text).unwrap(), text);
        for (old, new, fault) in [
            ("/b\", found", "/a\", found", "two pins"),
            ("found = false", "sha256 = \"ab\"", "a whole `sha256`"),
            ("refs/tags/v1", "--all", "a whole `sha256`"),
        ] {
            assert!(parse(&text.replace(old, new)).unwrap_err().to_string().contains(fault), "{new}");
        }
    }
}
