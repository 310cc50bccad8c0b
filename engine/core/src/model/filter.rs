//! The `include` and `exclude` patterns of `source` and `pick`.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, bail};
use engine_base::{Problem, problem};
use engine_store::Selection;
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

/// A pattern that matches a folder stands for all that is in it.
#[derive(Debug, Default)]
pub struct Filter {
    include: Option<Patterns>,
    exclude: Patterns,
}

#[derive(Debug, Default)]
struct Patterns {
    written: Vec<String>,
    globs: GlobSet,
}

impl Hash for Filter {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.include.as_ref().map(|include| &include.written), &self.exclude.written).hash(state);
    }
}

impl Filter {
    pub fn new(include: Option<Vec<String>>, exclude: Vec<String>) -> Result<Self> {
        if include.as_ref().is_some_and(Vec::is_empty) {
            bail!(problem!("`include = []` matches nothing").hint("leave it out to take everything"));
        }
        Ok(Self { include: include.map(Patterns::new).transpose()?, exclude: Patterns::new(exclude)? })
    }

    /// The one that leaves out just these paths.
    pub fn without(paths: &[PathBuf]) -> Result<Self> {
        Self::new(None, paths.iter().map(|path| Self::pattern(&path.to_string_lossy())).collect())
    }

    /// The pattern that matches this path alone.
    pub fn pattern(path: &str) -> String {
        path.chars().map(|c| if "*?[]{}\\".contains(c) { format!("[{c}]") } else { c.into() }).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.include.is_none() && self.exclude.written.is_empty()
    }

    /// The part of a selection in which it can match.
    pub fn narrow<'a>(&self, selection: &'a Selection) -> Cow<'a, Selection> {
        let Some(include) = &self.include else { return Cow::Borrowed(selection) };
        let starts: Vec<Vec<_>> =
            include.written.iter().map(|pattern| fixed_start(pattern).collect()).collect();
        match starts.iter().any(Vec::is_empty) {
            true => Cow::Borrowed(selection),
            false => Cow::Owned(selection.narrowed(&Vec::from_iter(starts.iter().map(Vec::as_slice)))),
        }
    }

    pub fn start(&self) -> Pass<'_> {
        Pass { filter: self, matched: AtomicBool::new(false) }
    }
}

impl Patterns {
    fn new(written: Vec<String>) -> Result<Self> {
        let written: Vec<_> =
            written.iter().map(|it| it.trim_start_matches("./").trim_end_matches('/').to_owned()).collect();
        let mut globs = GlobSetBuilder::new();
        for pattern in &written {
            if pattern.starts_with('/') || pattern.split('/').any(|part| part == "..") {
                bail!(
                    problem!("the pattern {pattern:?} leaves its folder")
                        .hint("patterns are relative to `path`")
                );
            }
            let glob = GlobBuilder::new(pattern).literal_separator(true).build();
            globs.add(
                glob.map_err(|error| problem!("the pattern {pattern:?} is not valid: {}", error.kind()))?,
            );
        }
        Ok(Self { globs: globs.build()?, written })
    }

    /// False only if nothing under `folder` can match, which spares walking it.
    fn may_match_under(&self, folder: &Path) -> bool {
        self.written.iter().any(|pattern| {
            let is_deep_enough =
                pattern.contains("**") || pattern.matches('/').count() >= folder.iter().count();
            is_deep_enough && fixed_start(pattern).zip(folder).all(|(part, name)| name == part)
        })
    }
}

/// The names before a pattern's first wildcard.
fn fixed_start(pattern: &str) -> impl Iterator<Item = &str> {
    pattern.split('/').take_while(|part| !part.contains(['*', '?', '[', '{', '\\']))
}

/// One walk over a tree with a filter.
pub struct Pass<'a> {
    filter: &'a Filter,
    matched: AtomicBool,
}

impl Pass<'_> {
    /// Whether to take the file, or to enter the folder. Its parents were admitted.
    pub fn admits(&self, path: &Path, is_folder: bool) -> bool {
        if self.filter.exclude.globs.is_match(path) {
            return false;
        }
        let Some(include) = &self.filter.include else { return true };
        if self.includes(path) {
            self.matched.store(true, Ordering::Relaxed);
            return true;
        }
        is_folder && include.may_match_under(path)
    }

    /// Whether `path` is wanted for itself, and not just as the way to something else.
    pub fn includes(&self, path: &Path) -> bool {
        let is_match =
            |globs: &GlobSet| path.ancestors().any(|it| !it.as_os_str().is_empty() && globs.is_match(it));
        self.filter.include.as_ref().is_none_or(|include| is_match(&include.globs))
    }

    pub fn finish(&self, place: &str) -> Result<(), Problem> {
        match &self.filter.include {
            Some(include) if !self.matched.load(Ordering::Relaxed) => {
                Err(problem!("`include = {:?}` matches nothing in {place}", include.written)
                    .hint(
                        "patterns are relative to `path`; `*` stays in one folder, and `**/` crosses folders",
                    )
                    .hint("a source leaves out the files that git ignores"))
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn takes(include: &[&str], exclude: &[&str], file: &str) -> bool {
        let owned = |patterns: &[&str]| patterns.iter().map(|it| (*it).to_owned()).collect::<Vec<_>>();
        let filter = Filter::new((!include.is_empty()).then(|| owned(include)), owned(exclude)).unwrap();
        let (pass, file) = (filter.start(), Path::new(file));
        file.ancestors().filter(|it| !it.as_os_str().is_empty()).all(|path| pass.admits(path, path != file))
    }

    #[test]
    fn stars_stay_in_a_folder_and_double_stars_cross() {
        assert!(takes(&["*.c"], &[], "a.c") && !takes(&["*.c"], &[], "d/a.c"));
        assert!(takes(&["**/*.c"], &[], "a.c") && takes(&["**/*.c"], &[], "d/e/a.c"));
        assert!(takes(&["*/x/*.h"], &[], "d/x/a.h") && !takes(&["*/x/*.h"], &[], "d/y/a.h"));
        assert!(takes(&["{a/b,c}/f"], &[], "a/b/f"));
    }

    #[test]
    fn a_folder_stands_for_its_content_and_exclude_wins() {
        assert!(takes(&["./src/"], &[], "src/d/a.c") && !takes(&["src"], &[], "srcs/a.c"));
        assert!(!takes(&[], &["docs"], "docs/d/a.md") && takes(&[], &["docs"], "d/docs/a.md"));
        assert!(!takes(&["src"], &["**/*.md"], "src/a.md"));
    }
}
