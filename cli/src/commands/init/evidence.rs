//! What a project's files and build scripts say of what it needs.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use engine_base::Host;
use engine_core::model::is_aside;
use engine_core::source::survey::Survey;
use regex_lite::Regex;

const MOST_SCRIPTS: usize = 2000;
const SCRIPT_BYTES: u64 = 1 << 20;

pub struct Evidence<'a> {
    pub host: &'a Host,
    pub survey: Survey,
    /// The files that a build may use, those in vendored archives included.
    names: Vec<PathBuf>,
    /// Each that C-like sources and Cython's include from outside the project, and whether any includes it whatever
    /// its macros say.
    pub headers: BTreeMap<String, bool>,
}

impl<'a> Evidence<'a> {
    pub fn gather(host: &'a Host) -> Result<Self> {
        let survey = Survey::of(host)?;
        let mut names: Vec<_> = survey.files.iter().filter(|path| !is_aside(path)).cloned().collect();
        let archived = Survey::archived(host, names.iter().map(PathBuf::as_path));
        // Without a leading `./`, which would count as hidden.
        let archived = archived.iter().map(|path| Path::new("archive").join(path).components().collect());
        names.extend(archived.filter(|path: &PathBuf| !is_aside(path)));
        let evidence = Self { host, survey, names, headers: BTreeMap::new() };
        Ok(Self { headers: evidence.foreign_headers(), ..evidence })
    }

    /// Whether one of these files is at the project's top.
    pub fn has(&self, names: &[&str]) -> bool {
        self.survey.files.iter().any(|path| names.iter().any(|name| path == Path::new(name)))
    }

    /// Whether a file of this name lies anywhere.
    pub fn holds(&self, name: &str) -> bool {
        self.names.iter().any(|path| path.ends_with(name))
    }

    pub fn has_kind(&self, extensions: &[&str]) -> bool {
        let mut present = self.names.iter().filter_map(|path| path.extension());
        present.any(|end| extensions.iter().any(|it| end == *it))
    }

    /// The start of a file without its comment lines.
    pub fn text(&self, path: impl AsRef<Path>) -> String {
        let text = self.start_of(path);
        text.lines().filter(|line| !line.trim_start().starts_with('#')).collect::<Vec<_>>().join("\n")
    }

    /// It is empty if there is no such file.
    fn start_of(&self, path: impl AsRef<Path>) -> String {
        let (path, mut bytes) = (self.host.folder().join(path), Vec::new());
        if path.is_file() {
            let _ =
                std::fs::File::open(path).and_then(|file| file.take(SCRIPT_BYTES).read_to_end(&mut bytes));
        }
        engine_base::text::lossy(&bytes)
    }

    /// The files whose names end in one of these, the shallowest first.
    pub fn ending_in<'e>(&'e self, endings: &'e [&str]) -> impl Iterator<Item = &'e PathBuf> {
        let fits = |path: &&PathBuf| endings.iter().any(|end| path.to_string_lossy().ends_with(end));
        self.names.iter().filter(fits).take(MOST_SCRIPTS)
    }

    /// Their text.
    pub fn scripts(&self, endings: &[&str]) -> String {
        self.ending_in(endings).map(|path| self.text(path) + "\n").collect()
    }

    /// The text of `setup.py` and its kin, and of the project's modules that they import.
    pub fn python_scripts(&self) -> String {
        let own = self.scripts(&["setup.py", "build.py", "setup.cfg"]);
        let beside = |module: &String| {
            let path = module.replace('.', "/");
            self.text(format!("{path}.py")) + "\n" + &self.text(format!("{path}/__init__.py")) + "\n"
        };
        let imported: String = imports(&own).iter().map(beside).collect();
        own + &imported
    }

    fn foreign_headers(&self) -> BTreeMap<String, bool> {
        let own: HashSet<_> = self.names.iter().flat_map(|path| endings_of(path)).collect();
        let directive = pattern(
            r#"^\s*(?:#\s*(if|endif|include)(\w*)\s*(?:[<"]([\w./+-]+))?|cdef +extern +from +["']<?([\w./+-]+))"#,
        );
        let mut headers = BTreeMap::new();
        for path in
            self.ending_in(&[".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".pyx", ".pxd", ".pxi"])
        {
            let (text, mut conditions) = (self.start_of(path), Vec::new());
            let lines = text.lines().filter(|line| line.trim_start().starts_with(['#', 'c']));
            for (number, found) in lines.filter_map(|line| directive.captures(line)).enumerate() {
                match (found.get(1).map(|it| it.as_str()), found.get(3).or(found.get(4))) {
                    // The first `#ifndef` is likely to be a header's guard.
                    (Some("if"), _) => conditions.push(number > 0 || &found[2] != "ndef"),
                    (Some("endif"), _) => drop(conditions.pop()),
                    (_, Some(name)) if !own.contains(Path::new(name.as_str())) => {
                        *headers.entry(name.as_str().to_owned()).or_default() |= !conditions.contains(&true);
                    }
                    _ => {}
                }
            }
        }
        headers
    }
}

/// `a/b.h` and `b.h`, of `a/b.h`.
fn endings_of(path: &Path) -> impl Iterator<Item = PathBuf> {
    (0..path.iter().count()).map(|skipped| path.iter().skip(skipped).collect())
}

/// In lower case.
pub fn words(text: &str) -> HashSet<String> {
    text.split(|c: char| !c.is_alphanumeric() && !"_-+".contains(c)).map(str::to_lowercase).collect()
}

pub fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the patterns are valid")
}

/// What the one group that took part has matched, for each match.
pub fn matches(of: &str, text: &str) -> Vec<String> {
    let group =
        |found: regex_lite::Captures| Some(found.iter().skip(1).flatten().next()?.as_str().to_owned());
    pattern(of).captures_iter(text).filter_map(group).collect()
}

/// The modules that Python code imports, with their dots.
pub fn imports(code: &str) -> BTreeSet<String> {
    let lists = matches(r"(?m)^[ \t]*(?:from +([\w.]+) +import|import +([\w., ]+))", code);
    lists
        .iter()
        .flat_map(|list| list.split(','))
        .filter_map(|it| Some(it.split_whitespace().next()?.to_owned()))
        .collect()
}
