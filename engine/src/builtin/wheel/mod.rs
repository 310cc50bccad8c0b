//! Wheels: a project's metadata and the files of some trees, packed to the same bytes every time.

mod contents;
mod entry_points;
mod field;
mod licence;
mod metadata;
mod native;
mod pack;
mod project;
mod requirement;
mod tag;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use anyhow::Result;
use engine_store::Digest;

use super::Job;
use crate::Problem;
use project::Project;

/// Raised whenever the same ingredients would give other bytes, through a new compressor too.
const RECIPE: &str = "1";

/// The arguments of `wheel` in a definition, less the trees themselves.
pub struct WheelArguments {
    /// The folder that holds `pyproject.toml`.
    pub project: PathBuf,
    /// For each of the stage's trees, its folder in the wheel.
    pub folders: Vec<String>,
    pub has_python: bool,
    pub version: Option<String>,
    pub requires: Vec<String>,
    pub external: Vec<String>,
}

/// A wheel to be made. It holds all that it needs of the project's folder, and never reads that again.
#[derive(Debug)]
pub struct Wheel {
    project: Project,
    folders: Vec<String>,
    has_python: bool,
    external: Vec<String>,
}

impl Wheel {
    pub fn new(arguments: WheelArguments) -> Result<Self> {
        let WheelArguments { project, folders, has_python, version, requires, external } = arguments;
        // Errors name the file, and `project` is usually ".".
        let project: PathBuf = project.components().collect();
        let checked = || -> Result<Self> {
            Ok(Self {
                folders: folders.iter().map(|folder| contents::folder(folder)).collect::<Result<_>>()?,
                project: Project::read(&project, version.as_deref(), &requires)?,
                has_python,
                external,
            })
        };
        checked().map_err(|error| Problem::of(&error).misuse().into())
    }

    /// All that shapes the wheel's bytes, beside its trees and its Python.
    pub(crate) fn ingredients(&self) -> Vec<(String, String)> {
        let mut all = vec![
            ("recipe".into(), RECIPE.into()),
            ("machine".into(), native::MACHINE.into()),
            ("distribution".into(), self.project.stem.clone()),
            ("python".into(), self.has_python.to_string()),
        ];
        all.extend(self.folders.iter().enumerate().map(|(at, name)| (format!("folder {at}"), name.clone())));
        all.extend(
            self.external.iter().enumerate().map(|(at, name)| (format!("external {at}"), name.clone())),
        );
        let digest = |(name, bytes): (&String, &Vec<u8>)| (name.clone(), Digest::of(bytes).to_string());
        all.extend(self.project.dist_info.iter().map(digest));
        all
    }

    pub(crate) fn run(&self, job: &Job) -> Result<()> {
        let files = contents::collect(&self.folders, job.trees, job.cancel)?;
        contents::check_data(&files, &self.project.stem)?;
        let binaries = native::find(&files, job.cancel)?;
        let tag = tag::choose(&binaries, self.has_python.then_some(job.script))?;
        let name = pack::write(&self.project, &files, &tag, job)?;
        (job.log)(&name);
        Ok(())
    }
}
