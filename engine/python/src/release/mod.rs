//! What `python_release` builds: the `identifiers` that the project's `options` choose, how each `build` goes, and
//! the `folder` that holds them all.

mod build;
mod commands;
mod folder;
mod identifiers;
mod options;

use anyhow::{Result, bail};
use engine_base::problem;
use regex_lite::Regex;
use serde::Serialize;

use self::build::{Build, Reading};
pub use self::folder::{Folder, Part};
use self::identifiers::Choice;
pub use self::identifiers::Target;
use self::options::Options;
use crate::project::Project;

/// What the definition says in the place of the project's options.
pub struct Arguments {
    pub builds: Option<Vec<String>>,
    pub manylinux: Option<String>,
    /// The platforms that have an image.
    pub imaged: Vec<String>,
    pub has_conda: bool,
    pub has_external: bool,
    pub has_test: bool,
}

#[derive(Serialize)]
pub struct Plan {
    builds: Vec<Build>,
    /// The kinds of build that are chosen, and that engine cannot make.
    left_out: Vec<String>,
    /// The commands that `conda` takes the place of.
    replaced: Vec<String>,
    /// Whether one Python's wheel may suit later ones.
    may_share: bool,
}

pub fn plan(project: &Project, arguments: &Arguments) -> Result<Plan> {
    let document = project.table()?;
    let options = options_of(project, &document)?;
    let (targets, left_out) =
        choice(project, &options, arguments.builds.as_deref(), &arguments.imaged)?.targets()?;
    let mut reading = Reading { project, document: &document, options, arguments, replaced: Vec::new() };
    let builds = targets.into_iter().map(|target| reading.build(target)).collect::<Result<_>>()?;
    reading.replaced.sort();
    reading.replaced.dedup();
    Ok(Plan { builds, left_out, replaced: reading.replaced, may_share: may_share(project)? })
}

/// With no `builds`, the project chooses.
pub fn targets(project: Option<&Project>, builds: Option<&[String]>) -> Result<Vec<Target>> {
    let choice = match project {
        Some(project) => choice(project, &options_of(project, &project.table()?)?, builds, &[])?,
        None => Choice::of_patterns(builds.unwrap_or(&["*".to_owned()]), None, &[])?,
    };
    let mut targets = choice.targets()?.0;
    if let Some(target) = targets.iter().find(|it| builds.is_some() && it.platform.starts_with("musl")) {
        let problem = problem!("`python_builds` has no tools for {}", target.identifier);
        bail!(problem.hint("use `python_release`, or give `wheel` and its stages an `image` with musl"));
    }
    targets.retain(|it| !it.platform.starts_with("musl"));
    Ok(targets)
}

fn options_of<'a>(project: &'a Project, document: &toml::Table) -> Result<Options<'a>> {
    let table = document.get("tool").and_then(|tools| tools.get("cibuildwheel")?.as_table());
    Options::new(table.cloned().unwrap_or_default(), &project.reader.inputs.host)
}

fn choice(
    project: &Project,
    options: &Options,
    builds: Option<&[String]>,
    imaged: &[String],
) -> Result<Choice> {
    let stated = project.reader.inputs.host.variable("CIBW_PROJECT_REQUIRES_PYTHON");
    let range =
        stated.map(|it| it.to_string_lossy().into_owned()).or(project.requires_python()?.map(|it| it.1));
    let requires_python = range.and_then(|text| text.parse().ok());
    if let Some(builds) = builds {
        return Choice::of_patterns(builds, requires_python, imaged);
    }
    let get = |name, usual: &str| {
        options.get(name, "").map(|it| if it.text.trim().is_empty() { usual.into() } else { it.text })
    };
    let place = Some(options.get("build", "")?.place).filter(|it| !it.is_empty());
    Ok(Choice {
        build: get("build", "*")?,
        skip: get("skip", "")?,
        enable: get("enable", "")?,
        archs: get("archs", "")?,
        imaged: imaged.to_vec(),
        requires_python,
        place: place.unwrap_or("`build`".into()),
    })
}

/// A wrong `true` only makes the builds wait for each other.
fn may_share(project: &Project) -> Result<bool> {
    let files = ["pyproject.toml", "setup.py", "setup.cfg", "Cargo.toml", "meson.build"];
    let mut text = project.text_of(&files)?;
    // That table names abi3audit in many a project that has no such wheel.
    text = Regex::new(r"abi3audit|abi3_wheel")?.replace_all(&text, "").into_owned();
    let says = Regex::new(r#"abi3|(?i:limited.api)|py-api|\bget_tag\b|bindings *= *"(bin|cffi|uniffi)""#)?;
    let is_native = Regex::new(r"\.(c|cc|cpp|cxx|cu|pyx|rs|f|f90|F90|go|zig)$")?;
    Ok(says.is_match(&text) || !project.files.iter().any(|file| is_native.is_match(file)))
}
