//! A value of `pyproject.toml` that knows its key and its line, so that every error can name both.

use std::fmt::Display;
use std::path::Path;
use std::str::FromStr;

use anyhow::Result;
use engine_base::{Problem, problem, text};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// Parses a whole document.
pub(super) fn parse<'a>(path: &Path, text: &'a str) -> Result<DeTable<'a>, Problem> {
    DeTable::parse(text).map(Spanned::into_inner).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        let line = text::line_at(text, offset);
        let mut problem = problem!("{}:{line}: this is not valid TOML: {}", path.display(), error.message());
        problem.hints.extend(text::odd_space(text, offset));
        problem
    })
}

/// Whether some reader of metadata takes the character for the end of a line, or chokes on it.
pub(super) fn breaks_line(character: char) -> bool {
    (character.is_control() && character != '\t') || matches!(character, '\u{2028}' | '\u{2029}')
}

pub(super) struct Field<'a> {
    /// The document's path and text.
    pub path: &'a Path,
    pub document: &'a str,
    pub key: String,
    pub value: &'a Spanned<DeValue<'a>>,
}

impl<'a> Field<'a> {
    /// `fault` goes on from the key: "must be a string".
    pub fn problem(&self, fault: impl Display) -> Problem {
        let line = text::line_at(self.document, self.value.span().start);
        problem!("{}:{line}: `{}` {fault}", self.path.display(), self.key.replace(breaks_line, " "))
    }

    pub fn is_text(&self) -> bool {
        self.value.get_ref().is_str()
    }

    pub fn text(&self) -> Result<&'a str> {
        Ok(self.value.get_ref().as_str().ok_or_else(|| self.problem("must be a string"))?)
    }

    /// Text that can stand in a header without starting another.
    pub fn line(&self) -> Result<&'a str> {
        let text = self.text()?.trim();
        if text.contains(breaks_line) {
            return Err(self.problem("must be one line, with no control characters").into());
        }
        Ok(text)
    }

    /// The line as a `T`. `what` names that in the error: "a version".
    pub fn parse<T: FromStr>(&self, what: &str, hint: &str) -> Result<T> {
        let text = self.line()?;
        text.parse().map_err(|_| self.problem(format!("is `{text}`, which is not {what}")).hint(hint).into())
    }

    pub fn get(&self, key: &str) -> Option<Self> {
        Some(self.child(key, self.value.get_ref().as_table()?.get(key)?))
    }

    /// The items of the list under `key`; none if there is no such key.
    pub fn list(&self, key: &str) -> Result<Vec<Self>> {
        self.get(key).map_or(Ok(Vec::new()), |field| field.items())
    }

    /// The entries of the table under `key`; none if there is no such key.
    pub fn table(&self, key: &str) -> Result<Vec<(&'a str, Self)>> {
        self.get(key).map_or(Ok(Vec::new()), |field| field.entries())
    }

    pub fn items(&self) -> Result<Vec<Self>> {
        let items = self.value.get_ref().as_array().ok_or_else(|| self.problem("must be a list"))?;
        let item = |(at, value)| Self { key: format!("{}[{at}]", self.key), value, ..*self };
        Ok(items.iter().enumerate().map(item).collect())
    }

    /// In the order in which they are written.
    pub fn entries(&self) -> Result<Vec<(&'a str, Self)>> {
        let table = self.value.get_ref().as_table().ok_or_else(|| self.problem("must be a table"))?;
        let mut entries: Vec<_> = table.iter().collect();
        entries.sort_by_key(|(key, _)| key.span().start);
        let entries = entries.into_iter().map(|(key, value)| (&**key.get_ref(), value));
        Ok(entries.map(|(key, value)| (key, self.child(key, value))).collect())
    }

    /// Checks that this is a table with no key but those that are `known`.
    pub fn only(&self, known: &[&str]) -> Result<()> {
        let Some((key, field)) = self.entries()?.into_iter().find(|(key, _)| !known.contains(key)) else {
            return Ok(());
        };
        let problem = field.problem("is not a known key").suggest(key, known);
        let all = format!("the keys of `{}` are {}", self.key, known.join(", "));
        Err(if problem.hints.is_empty() { problem.hint(all) } else { problem }.into())
    }

    /// The bytes of the file that this value names, relative to `pyproject.toml`.
    pub fn file(&self) -> Result<Vec<u8>> {
        let name = self.line()?;
        let bytes = std::fs::read(self.folder().join(name));
        Ok(bytes.map_err(|error| self.problem(format!("names {name}, which cannot be read: {error}")))?)
    }

    /// The text of a table that has either `file` or `text`.
    pub fn file_or_text(&self) -> Result<String> {
        match (self.get("file"), self.get("text")) {
            (Some(file), None) => file.file_text(),
            (None, Some(text)) => Ok(text.text()?.into()),
            _ => Err(self.problem("must have either `file` or `text`").into()),
        }
    }

    pub fn file_text(&self) -> Result<String> {
        text::decode(&self.file()?, &self.folder().join(self.line()?))
    }

    /// The folder that holds `pyproject.toml`.
    pub fn folder(&self) -> &'a Path {
        self.path.parent().filter(|path| !path.as_os_str().is_empty()).unwrap_or(Path::new("."))
    }

    fn child(&self, key: &str, value: &'a Spanned<DeValue<'a>>) -> Self {
        Self { key: format!("{}.{key}", self.key), value, ..*self }
    }
}
