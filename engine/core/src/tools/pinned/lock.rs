//! `engine.lock`: for each toolchain and platform, what was asked for and the packages that were chosen.
//!
//! It is TOML with one package on a line, in sorted order, so that a diff reads as a list of updates.
//! It holds no address, so it serves everyone whatever their mirror. Each entry has a checksum, since
//! a lost line or a merge of two solutions would otherwise install packages that do not work together.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::fs::{self, File, Permissions, TryLockError};
use std::io::{ErrorKind, Write as _};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use engine_base::{Cancel, Problem, problem, text};
use engine_store::Digest;
use serde::Deserialize;
use toml_writer::{ToTomlKey, ToTomlValue, TomlKeyBuilder, TomlStringBuilder};

use super::Installer;
use super::pinning::Pinning;
use crate::model::{Package, Platform};

const VERSION: i64 = 1;

/// One toolchain on one platform.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct Entry {
    wanted_conda: Vec<String>,
    wanted_pypi: Vec<String>,
    /// What the toolchains in `python` had, and `pypi` therefore need not hold.
    provided: Vec<String>,
    checksum: String,
    pub conda: Vec<Package>,
    pub pypi: Vec<Package>,
    /// The conda packages of the shell, the utilities and the C library.
    pub base: Vec<Package>,
}

impl Entry {
    pub fn new(tools: &Pinning) -> Self {
        let (wanted_conda, wanted_pypi) = (tools.conda.clone(), tools.pypi.clone());
        Self { wanted_conda, wanted_pypi, provided: tools.provided(), ..Self::default() }
    }

    pub fn sealed(mut self) -> Self {
        [&mut self.conda, &mut self.pypi, &mut self.base].into_iter().for_each(|list| list.sort());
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
        let lists = self.lists().map(|(name, list)| {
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

    fn lists(&self) -> [(&'static str, &Vec<Package>); 3] {
        [("conda", &self.conda), ("pypi", &self.pypi), ("base", &self.base)]
    }

    fn checksum(&self) -> String {
        self.digest().to_string()[..16].to_owned()
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Lock {
    #[serde(rename = "version")]
    _version: i64,
    /// By name, then by platform, which for the host's Python ends in its version.
    #[serde(default)]
    tools: BTreeMap<String, BTreeMap<String, Entry>>,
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
        if version != VERSION {
            bail!(
                problem!("{shown} has version {version}, and this engine reads version {VERSION}")
                    .hint("use a newer engine, or delete the file to pin every toolchain afresh")
                    .misuse()
            );
        }
        Ok(toml::from_str(&text).map_err(damaged)?)
    }

    pub fn get(&self, tools: &Pinning) -> Result<Option<&Entry>> {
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

    pub fn set(&mut self, tools: &Pinning, entry: Entry) {
        let (platform, entries) =
            (tools.platform.subdir(), self.tools.entry(tools.name.clone()).or_default());
        // Entries for other Pythons stay, unless the toolchain has gained or lost its conda packages.
        entries.retain(|target, old| {
            !target.starts_with(platform) || old.conda.is_empty() == entry.conda.is_empty()
        });
        entries.insert(tools.target(), entry);
    }

    /// The entry, if it still serves the toolchain.
    pub fn fitting(&self, tools: &Pinning) -> Result<Option<Entry>> {
        Ok(self.get(tools)?.filter(|entry| entry.fits(tools)).cloned())
    }

    /// The packages to prefer when the toolchain is pinned again.
    pub fn preferred(&self, tools: &Pinning) -> Result<Entry> {
        // A new Python of the host keeps to the versions of another.
        let others = self.tools.get(&tools.name).filter(|_| tools.conda.is_empty());
        let other = others.and_then(|all| all.values().rfind(|entry| entry.checksum == entry.checksum()));
        let mut entry = self.get(tools)?.or(other).cloned().unwrap_or_default();
        // Sharing the utilities that some toolchain has already saves downloads.
        let mut all = self.tools.values().filter_map(|entries| entries.get(tools.platform.subdir()));
        if entry.base.is_empty()
            && let Some(first) = all.find(|entry| !entry.base.is_empty())
        {
            entry.base.clone_from(&first.base);
        }
        Ok(entry)
    }

    /// Removes this platform's entries for all other toolchains, and gives their names.
    pub fn retain(&mut self, platform: Platform, used: &[&str]) -> Vec<String> {
        let unused = self.tools.iter_mut().filter(|(name, _)| !used.contains(&name.as_str()));
        let remove = |(name, entries): (&String, &mut BTreeMap<String, Entry>)| {
            (entries.extract_if(.., |target, _| target.starts_with(platform.subdir())).count() > 0)
                .then(|| name.clone())
        };
        unused.filter_map(remove).collect()
    }

    fn render(&self) -> String {
        let quote = |text: &str| TomlStringBuilder::new(text).as_basic().to_toml_value();
        let key =
            |name: &str| TomlKeyBuilder::new(name).as_unquoted().map_or(quote(name), |it| it.to_toml_key());
        let mut out = format!(
            "# Written by engine. Commit this file; `engine lock` updates it.\nversion = {VERSION}\n"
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
                    let _ = writeln!(out, "{kind} = [");
                    for it in packages {
                        let [name, version, file, sha256] =
                            [&it.name, &it.version, &it.file, &it.sha256].map(|text| quote(text));
                        let _ = writeln!(
                            out,
                            "  {{ name = {name}, version = {version}, file = {file}, sha256 = {sha256} }},"
                        );
                    }
                    out += "]\n";
                }
            }
        }
        out
    }
}

pub fn lock_beside(definition: &str) -> PathBuf {
    Path::new(definition).with_file_name("engine.lock")
}

pub(super) struct LockFile<'a> {
    cancel: &'a Cancel,
    path: PathBuf,
    shown: &'a Path,
}

impl<'a> LockFile<'a> {
    pub fn new(installer: &Installer<'a>, shown: &'a Path) -> Self {
        Self { cancel: installer.cancel, path: installer.host.folder().join(shown), shown }
    }

    /// A file that is missing has none.
    pub fn bytes(&self) -> Result<Vec<u8>> {
        match fs::read(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            Err(error) => bail!(problem!("cannot read {}: {error}", self.shown.display()).misuse()),
            Ok(bytes) => Ok(bytes),
        }
    }

    pub fn read(&self) -> Result<Lock> {
        Lock::parse(&self.bytes()?, self.shown)
    }

    /// Keeps other writers away until it is dropped. It locks the folder, since the file gets replaced.
    pub fn guard(&self) -> Result<Option<File>> {
        let Some(folder) = self.target().parent().and_then(|folder| File::open(folder).ok()) else {
            return Ok(None);
        };
        loop {
            match folder.try_lock() {
                Ok(()) => return Ok(Some(folder)),
                Err(TryLockError::WouldBlock) => self.cancel.sleep(Duration::from_millis(50))?,
                // As on NFS. Of two writers one may then lose its entry, which its next run writes again.
                Err(TryLockError::Error(_)) => return Ok(None),
            }
        }
    }

    pub fn write(&self, lock: &Lock) -> Result<()> {
        let (text, target) = (lock.render(), self.target());
        if text::decode(&self.bytes()?, self.shown).is_ok_and(|old| old == text) {
            return Ok(());
        }
        let replace = || -> Result<()> {
            let folder = target.parent().context("it is in no folder")?;
            let mode = target.metadata().map_or(Permissions::from_mode(0o666), |old| old.permissions());
            let mut new =
                tempfile::Builder::new().prefix(".engine.lock").permissions(mode).tempfile_in(folder)?;
            new.write_all(text.as_bytes())?;
            new.as_file().sync_all()?;
            new.persist(&target)?;
            Ok(())
        };
        Ok(replace().map_err(|error| {
            problem!("cannot write {}: {error}", self.shown.display())
                .hint("run `engine lock` where the project is writable, and commit the file")
        })?)
    }

    /// Why `--locked` refuses.
    pub fn misfit(&self, tools: &Pinning, found: Option<&Entry>) -> Problem {
        let (shown, name) = (self.shown.display(), &tools.name);
        let fault = match found {
            Some(entry) if entry.provided != tools.provided() => {
                format!("{shown} pins `{name}` beside other Python packages than its `python` has now")
            }
            Some(entry) if entry.wanted_conda == tools.conda && entry.wanted_pypi == tools.pypi => {
                format!("{shown} pins wheels for `{name}` that need a newer glibc than this machine's")
            }
            Some(entry) => format!(
                "{shown} pins `{name}` for {:?}, but the definition asks for {:?}",
                [&entry.wanted_conda[..], &entry.wanted_pypi].concat(),
                [&tools.conda[..], &tools.pypi].concat()
            ),
            None if !self.path.exists() => format!("there is no {shown} to pin `{name}`"),
            None => format!("{shown} does not pin `{name}` for {}", tools.target()),
        };
        problem!("{fault}, and --locked forbids changing that")
            .hint("run once without --locked, and commit engine.lock")
            .misuse()
    }

    /// A lock file that is a link stays one.
    fn target(&self) -> PathBuf {
        self.path.canonicalize().unwrap_or_else(|_| self.path.clone())
    }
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
}
