//! Whether a project takes its version from git, and which questions it may ask.

use std::collections::BTreeSet;

use anyhow::Result;
use regex_lite::Regex;

use super::{Project, requirements};
use crate::packaging::record;
use crate::{Tree, git};

const PACKAGES: [&str; 8] = [
    "setuptools-scm",
    "vcs-versioning",
    "hatch-vcs",
    "flit-scm",
    "versioneer",
    "versioningit",
    "setuptools-git-versioning",
    "setuptools-git",
];

/// What setuptools-scm, its strict mode and versioneer match, after the project's prefix.
const PATTERNS: [&str; 3] = ["*[0-9]*", "*[0-9]*.*[0-9]*", "[[:digit:]]*"];

impl Project<'_> {
    /// The place of `/build` in the work tree, and the JSON for `engine_git.py`. `None` if no tool would
    /// ask, so that a commit does not rebuild other projects.
    pub fn git(&self, requires: &[String]) -> Result<Option<(String, String)>> {
        let Tree::Source(source) = self.tree.whole() else { return Ok(None) };
        let mut text = String::new();
        for file in ["pyproject.toml", "setup.cfg", "setup.py"] {
            text += &String::from_utf8_lossy(&self.read(file)?);
        }
        let is_asked = PACKAGES.iter().any(|name| requirements::has(requires, name))
            || self.has("versioneer.py")
            || ["setuptools_scm", "setuptools-scm"].iter().any(|name| text.contains(name));
        if !is_asked || !self.at.as_os_str().is_empty() {
            return Ok(None);
        }
        let found = |pattern: &str| -> Result<Vec<String>> {
            Ok(Regex::new(pattern)?.captures_iter(&text).take(8).map(|it| it[1].to_owned()).collect())
        };
        let mut patterns = BTreeSet::from_iter(found(r#"--match[=\s,"'\\]+([^\s"'\\]+)"#)?);
        for prefix in found(r#"\b(?:tag_)?prefix *= *["']?([\w/.-]+)"#)?.into_iter().chain([String::new()]) {
            patterns.extend(PATTERNS.map(|pattern| format!("{prefix}{pattern}")));
        }
        let folder = source.folder().join(self.tree.position().0);
        record::history_of(self.session, &folder, || {
            // An sdist states its version, whatever work tree it was unpacked in.
            if self.has("PKG-INFO") && !folder.join(".git").exists() {
                return Ok(None);
            }
            git::history(self.session.host(), &folder, &patterns, text.contains("--first-parent"))
        })
    }
}
