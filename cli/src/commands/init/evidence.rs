//! What a project's files and build scripts say of the programs that it needs.

use std::collections::HashSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use engine_base::Host;
use engine_core::source::survey::Survey;

/// Top folders whose code a default build leaves alone.
const ASIDE: [&str; 13] = [
    "doc",
    "docs",
    "example",
    "examples",
    "samples",
    "test",
    "tests",
    "testing",
    "bench",
    "benchmarks",
    "ci",
    "dist",
    "wheelhouse",
];
const MOST_SCRIPTS: usize = 2000;
const SCRIPT_BYTES: u64 = 1 << 20;

pub struct Evidence<'a> {
    pub host: &'a Host,
    pub survey: Survey,
    /// The files that a build may use, those in vendored archives included.
    names: Vec<PathBuf>,
}

impl<'a> Evidence<'a> {
    pub fn gather(host: &'a Host) -> Result<Self> {
        let survey = Survey::of(host)?;
        let is_aside = |path: &Path| {
            path.iter()
                .any(|part| ASIDE.iter().any(|it| part == *it) || part.to_string_lossy().starts_with('.'))
        };
        let mut names: Vec<_> = survey.files.iter().filter(|path| !is_aside(path)).cloned().collect();
        let archived = Survey::archived(host, names.iter().map(PathBuf::as_path));
        // Without a leading `./`, which would count as hidden.
        let archived = archived.iter().map(|path| Path::new("archive").join(path).components().collect());
        names.extend(archived.filter(|path: &PathBuf| !is_aside(path)));
        Ok(Self { host, survey, names })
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

    /// The start of a file without its comment lines; empty if there is none.
    pub fn text(&self, path: impl AsRef<Path>) -> String {
        let (path, mut bytes) = (self.host.folder().join(path), Vec::new());
        if path.is_file() {
            let _ =
                std::fs::File::open(path).and_then(|file| file.take(SCRIPT_BYTES).read_to_end(&mut bytes));
        }
        let text = engine_base::text::lossy(&bytes);
        text.lines().filter(|line| !line.trim_start().starts_with('#')).collect::<Vec<_>>().join("\n")
    }

    /// The text, in lower case, of the files whose names end in one of these.
    pub fn scripts(&self, endings: &[&str]) -> String {
        let is_script = |path: &&PathBuf| endings.iter().any(|end| path.to_string_lossy().ends_with(end));
        let scripts = self.names.iter().filter(is_script).take(MOST_SCRIPTS);
        scripts.map(|path| self.text(path).to_lowercase() + "\n").collect()
    }
}

pub fn words(text: &str) -> HashSet<&str> {
    text.split(|c: char| !c.is_alphanumeric() && !"_-+".contains(c)).collect()
}
