//! Whether a project takes its version from git, and which questions it may ask.
//!
//! What git says is part of a build's key, so a project that does not ask must not be told: each commit would
//! build it again.

use std::collections::BTreeSet;

use anyhow::Result;
use engine_core::model::Tree;
use engine_core::source::history::history;
use engine_core::source::{git, record};
use regex_lite::Regex;

use super::{BuildSystem, Project};

/// A tool for it, in a list of requirements or an import. Some also ask for the list of files.
const TOOL: &str = r"[-_](scm|vcs)\b|version(eer|ingit)|setuptools[-_]git";
/// git as a command or a folder, in code.
const COMMAND: &str = r#"["'](\.?git["' ]|\.git/)|GIT_EXECUTABLE|COMMAND +git "#;
const SETTINGS: [&str; 3] = ["pyproject.toml", "setup.cfg", "setup.py"];
const CODE: [&str; 3] = ["setup.py", "CMakeLists.txt", "meson.build"];

/// What setuptools-scm, its strict mode, versioneer and pdm match, after the project's prefix.
const PATTERNS: [&str; 4] = ["*[0-9]*", "*[0-9]*.*[0-9]*", "[[:digit:]]*", "*.*"];

/// What is known, before any of its code runs, of whether a project asks git.
#[derive(Clone, Copy, PartialEq)]
pub enum Asks {
    No,
    /// Its version is dynamic, and only a trial can tell where that comes from.
    Perhaps,
    Yes,
}

/// What a stage is told of the work tree.
pub struct Git {
    /// The folder of `/build` in which the source lies, so that it keeps its place in the work tree.
    pub prefix: String,
    /// The folder of `/build` that is the work tree's top.
    pub top: String,
    /// The JSON for `engine_git.py`.
    pub facts: String,
}

impl Project<'_> {
    pub(super) fn names_version_tool(&self, requires: &[String]) -> Result<bool> {
        let text = self.text_of(&SETTINGS)? + &requires.join("\n");
        Ok(self.has("versioneer.py") || Regex::new(TOOL)?.is_match(&text))
    }

    pub fn asks_git(&self, system: &BuildSystem) -> Result<Asks> {
        let Some(folder) = self.source_folder() else { return Ok(Asks::No) };
        let is_named = system.has_version_tool || Regex::new(COMMAND)?.is_match(&self.text_of(&CODE)?);
        Ok(match record::history_of(&folder)? {
            Some(Some(_)) => Asks::Yes,
            Some(None) => Asks::No,
            None if is_named => Asks::Yes,
            None if system.has_static_version => Asks::No,
            None if git::work_tree(&folder).is_none() || self.is_sdist(&folder) => Asks::No,
            None => Asks::Perhaps,
        })
    }

    /// The folder of `/build` in which the source must lie for a trial, as [`Git::prefix`] would have it.
    pub fn place_in_work_tree(&self) -> String {
        let folder = self.source_folder().filter(|_| self.at.as_os_str().is_empty()).unwrap_or_default();
        let inner = git::work_tree(&folder)
            .filter(|_| folder.is_absolute())
            .and_then(|top| folder.strip_prefix(top).ok());
        inner.map(|it| it.to_string_lossy().into_owned()).unwrap_or_default()
    }

    /// `None` where git has no say.
    pub fn git(&self) -> Result<Option<Git>> {
        let Some(folder) = self.source_folder() else { return Ok(None) };
        let text = self.text_of(&SETTINGS)? + &self.text_of(&CODE[1..])?;
        let found = |pattern: &str| -> Result<Vec<String>> {
            Ok(Regex::new(pattern)?.captures_iter(&text).take(8).map(|it| it[1].to_owned()).collect())
        };
        let mut patterns = BTreeSet::from_iter(found(r#"(?:--match|\btag_filter)[=\s,"'\\]+([^\s"'\\]+)"#)?);
        for prefix in found(r#"\b(?:tag_)?prefix *= *["']?([\w/.-]+)"#)?.into_iter().chain([String::new()]) {
            patterns.extend(PATTERNS.map(|pattern| format!("{prefix}{pattern}")));
        }
        let inputs = self.reader.inputs;
        let history = match record::history_of(&folder)? {
            Some(recorded) => recorded,
            None if self.is_sdist(&folder) => None,
            None => history(&inputs.host, &folder, &patterns, text.contains("--first-parent"))?,
        };
        inputs.note_history(&folder, history.clone());
        // A source that the definition has put in a folder of its own can be a work tree, but not a part of one.
        let top = self.at.to_string_lossy().into_owned();
        let fitting = history.filter(|(prefix, _)| prefix.is_empty() || top.is_empty());
        Ok(fitting.map(|(prefix, facts)| Git { prefix, top, facts }))
    }

    pub(super) fn source_folder(&self) -> Option<std::path::PathBuf> {
        let Tree::Source(source) = self.tree.whole() else { return None };
        Some(source.real.join(self.tree.position().0))
    }

    /// An sdist states its version, whatever work tree it was unpacked in.
    fn is_sdist(&self, folder: &std::path::Path) -> bool {
        self.has("PKG-INFO") && !folder.join(".git").exists()
    }
}
