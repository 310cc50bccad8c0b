//! `wheel`: what it writes, and that pip installs it.

mod contents;
mod graphs;
mod large;
mod loader;
mod metadata;
mod packages;
mod refusals;
mod repair;
mod requirements;
mod tags;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use zip::ZipArchive;

use crate::support::{Project, repository};

const HEAD: &str = "[project]\nname = 'ops'\nversion = '1.0'\n";

/// The package `ops`, with these further lines of `pyproject.toml`.
fn package(more: &str) -> Project {
    let project = Project::new();
    project.write_bytes("pyproject.toml", format!("{HEAD}{more}\n"));
    project.write("ops/__init__.py", "def main(): print('hello')\n");
    define(&project, "");
    project
}

fn define(project: &Project, arguments: &str) {
    project.define(&format!("default = wheel('wheel', {{'ops': source('ops')}}, {arguments})"));
}

/// The wheel's platform tag must be the one that `auditwheel show` finds.
#[track_caller]
pub fn agrees_with_auditwheel(project: &Project, wheel: &Path) {
    let python = repository().join("target/venv/bin/python");
    let project = project.with_variable("PYTHON", python).with_variable("WHEEL", wheel);
    let shown = project.sh(r#""$PYTHON" -m auditwheel show "$WHEEL" | tr '\n' ' '"#);
    let platform = wheel.file_stem().unwrap().to_str().unwrap().rsplit('-').next().unwrap();
    assert!(shown.contains(&format!("following platform tag: \"{platform}\"")), "{shown}");
}

struct Wheel {
    name: String,
    path: PathBuf,
}

impl Wheel {
    #[track_caller]
    fn of(project: &Project) -> Self {
        let report = project.realize(&[]);
        let [name] = report.names().try_into().unwrap();
        Self { path: report.path().join(&name), name }
    }

    fn archive(&self) -> ZipArchive<File> {
        ZipArchive::new(File::open(&self.path).unwrap()).unwrap()
    }

    /// In the archive's order.
    fn names(&self) -> Vec<String> {
        let mut archive = self.archive();
        (0..archive.len()).map(|at| archive.by_index(at).unwrap().name().unwrap().into_owned()).collect()
    }

    /// The one file whose name ends so.
    #[track_caller]
    fn text(&self, end: &str) -> String {
        let names: Vec<_> = self.names().into_iter().filter(|name| name.ends_with(end)).collect();
        assert_eq!(names.len(), 1, "{end} among {:?}", self.names());
        let mut text = String::new();
        self.archive().by_name(&names[0]).unwrap().read_to_string(&mut text).unwrap();
        text
    }

    #[track_caller]
    fn headers(&self, name: &str) -> Vec<String> {
        let (text, start) = (self.text("/METADATA"), format!("{name}: "));
        let lines = text.lines().take_while(|line| !line.is_empty());
        lines.filter_map(|line| Some(line.strip_prefix(&start)?.to_owned())).collect()
    }

    /// Installs it with pip, and gives a view from an empty folder with the new venv first on `PATH`.
    fn install(&self, project: &Project) -> Project {
        let script = r#"python3 -m venv ../venv; mkdir ../empty
            ../venv/bin/pip --isolated install "$WHEEL" --no-index --no-deps --disable-pip-version-check"#;
        project.with_variable("WHEEL", &self.path).sh(script);
        project.with_path("../venv/bin").within("../empty")
    }
}
