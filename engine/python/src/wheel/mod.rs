//! Wheels: a project's metadata and the files of some trees, made portable and packed to the same bytes
//! every time.

mod alias;
mod built;
mod claims;
mod contents;
mod deflate;
mod entry_points;
mod field;
mod frameworks;
mod headers;
mod held;
mod image;
mod layout;
mod licence;
mod loader;
mod metadata;
mod musl;
mod namesakes;
mod native;
mod needs;
mod owners;
mod pack;
mod patch;
mod policy;
mod project;
mod repair;
mod requirement;
pub(crate) mod requirement_file;
mod run_path;
mod sbom;
mod scripts;
mod search;
mod stack;
mod strip;
mod tag;
#[cfg(test)]
mod tests;
mod upload;
mod zip;

use std::path::PathBuf;

use anyhow::{Result, bail};
use engine_base::{Host, Problem, problem};
use engine_core::model::{Bundles, Job, Platform, Recipe, Warns};
use engine_store::{Digest, Store};
use globset::{Glob, GlobSet};

use self::built::Built;
pub(crate) use self::contents::leaf;
pub(crate) use self::headers::{Headers, check_format};
pub(crate) use self::owners::{record_rows, text_of};
use self::project::Project;
use self::repair::Repaired;
pub use self::requirement_file::read_requirements;
use self::tag::Tag;
pub(crate) use self::upload::is_lfs_pointer;
use crate::warning::Warning;

/// Raised whenever the same ingredients would give other bytes, through a new compressor or patchelf too.
const RECIPE: &str = "4";

/// The arguments of `wheel` in a definition, less the trees themselves.
pub struct WheelArguments {
    /// The folder that holds `pyproject.toml`.
    pub project: PathBuf,
    /// For each of the stage's trees, its folder in the wheel.
    pub folders: Vec<String>,
    pub has_python: bool,
    pub version: Option<String>,
    pub requires: Vec<String>,
    /// The oldest Python whose stable ABI the modules keep to.
    pub abi3: Option<String>,
    pub repair: RepairArguments,
}

/// Those that `repair_wheel` has too.
#[derive(Default)]
pub struct RepairArguments {
    pub external: Vec<String>,
    pub strip: bool,
    pub sbom: bool,
    /// The newest tag that the wheel may need, such as `2_28`.
    pub manylinux: Option<String>,
}

/// A wheel to be made. It holds all that it needs of the project's folder, and never reads that again.
#[derive(Debug)]
pub struct Wheel {
    /// `None` if the stage's one tree holds a wheel that a back end has built.
    plan: Option<Plan>,
    repair: Repair,
}

#[derive(Debug)]
struct Plan {
    project: Project,
    folders: Vec<String>,
    has_python: bool,
    /// The minor version.
    abi3: Option<u32>,
}

#[derive(Debug)]
struct Repair {
    external: Vec<String>,
    matcher: GlobSet,
    strip: bool,
    sbom: bool,
    manylinux: Option<u32>,
}

impl Wheel {
    pub fn new(arguments: WheelArguments) -> Result<Self> {
        let WheelArguments { project, folders, has_python, version, requires, abi3, repair } = arguments;
        // Errors name the file, and `project` is usually ".".
        let project: PathBuf = project.components().collect();
        let plan = || -> Result<Plan> {
            let requires = requirement_file::expand(&requires, &project)?;
            Ok(Plan {
                folders: folders.iter().map(|folder| contents::folder(folder)).collect::<Result<_>>()?,
                project: Project::read(&project, version.as_deref().map(str::trim), &requires)?,
                has_python,
                abi3: abi3.as_deref().map(tag::oldest_python).transpose()?,
            })
        };
        let plan = plan().map_err(|error| Problem::of(&error).misuse())?;
        Ok(Self { plan: Some(plan), ..Self::repaired(repair)? })
    }

    /// The wheel in the stage's one tree, repaired and packed again.
    pub fn repaired(arguments: RepairArguments) -> Result<Self> {
        let RepairArguments { external, strip, sbom, manylinux } = arguments;
        let manylinux = manylinux.as_deref().map(policy::level).transpose()?;
        let mut matcher = GlobSet::builder();
        for pattern in &external {
            let fault = |cause: &dyn std::fmt::Display| {
                problem!("the pattern {pattern:?} of `external` is not valid: {cause}")
                    .hint("a pattern matches a library's file name, as \"libcublas.so*\" does")
                    .misuse()
            };
            if pattern.contains('/') {
                bail!(fault(&"it holds a slash"));
            }
            matcher.add(Glob::new(pattern).map_err(|error| fault(error.kind()))?);
        }
        let repair = Repair { matcher: matcher.build()?, external, strip, sbom, manylinux };
        Ok(Self { plan: None, repair })
    }

    pub(crate) fn folders(&self) -> &[String] {
        self.plan.as_ref().map_or(&[], |plan| &plan.folders)
    }

    /// `METADATA`, if it is known before the wheel is built.
    pub(crate) fn metadata(&self) -> Option<&Vec<u8>> {
        self.plan.as_ref()?.project.dist_info.get("METADATA")
    }
}

impl Recipe for Wheel {
    fn kind(&self) -> &'static str {
        "wheel"
    }

    fn bundles(&self) -> Bundles {
        if self.plan.is_none() { Bundles::ForAll } else { Bundles::ForCode }
    }

    fn misfit(&self, store: &Store, host: &Host, output: Digest) -> Option<Box<dyn Warns>> {
        Some(Box::new(upload::misfit(store, host, output)?))
    }

    fn ingredients(&self) -> Vec<(String, String)> {
        let mut all =
            vec![("recipe".into(), RECIPE.into()), ("machine".into(), Platform::HOST.arch().into())];
        let mut list = |what: &str, items: &[String]| {
            all.extend(items.iter().enumerate().map(|(at, item)| (format!("{what} {at}"), item.clone())));
        };
        list("external", &self.repair.external);
        list("folder", self.folders());
        all.push(("strip".into(), self.repair.strip.to_string()));
        all.extend(self.repair.sbom.then(|| ("sbom".into(), "cyclonedx 1.6".into())));
        all.extend(self.repair.manylinux.map(|level| ("manylinux".into(), format!("2_{level}"))));
        let Some(plan) = &self.plan else { return all };
        all.push(("distribution".into(), plan.project.stem.clone()));
        all.push(("python".into(), plan.has_python.to_string()));
        all.extend(plan.abi3.map(|minor| ("abi3".into(), format!("3.{minor}"))));
        let digest = |(name, bytes): (&String, &Vec<u8>)| (name.clone(), Digest::of(bytes).to_string());
        all.extend(plan.project.dist_info.iter().map(digest));
        all
    }

    fn run(&self, job: &Job) -> Result<()> {
        let mut wheel = match &self.plan {
            Some(plan) => plan.gather(job)?,
            None => Built::unpack(job)?,
        };
        let binaries = native::find(&wheel.files, job)?;
        if let Some(plan) = &self.plan {
            wheel.tag = tag::choose(&binaries, plan.has_python, plan.abi3, job)?;
        }
        let headers = Headers::read(&wheel.info("METADATA")?);
        claims::check_python(&wheel.tag, &headers)?;
        claims::check_module_names(&wheel.tag, &binaries)?;
        upload::check(&wheel, &headers, job)?;
        // What tools put in the place of a version that they could not learn.
        let unknown = headers.first("Version").filter(|it| *it == "0.0.0" || it.contains("unknown"));
        if let Some(version) = unknown.filter(|_| self.plan.is_none()) {
            (job.warn)(&Warning::UnknownVersion(version));
        }
        scripts::fix_first_lines(&mut wheel.files, job)?;
        let mut repaired = Repaired::default();
        if let Some(machine) = wheel.machine(&binaries, job.platform.arch()) {
            repaired = self.repair.run(&mut wheel, &headers, machine, &binaries, job)?;
            let (members, most) = (&repaired.members, self.repair.manylinux);
            wheel.tag.platform = match repaired.musl {
                Some(minor) => musl::platform(members, machine, minor, most.is_some(), job)?,
                None => policy::platform(members, machine, most, job)?,
            };
            claims::check_symbols(&wheel.tag, &repaired.members, job);
        } else if self.repair.manylinux.is_some() && !wheel.tag.is_pure() {
            bail!(
                problem!("`manylinux` is given, but the wheel is for {}", wheel.tag.platform)
                    .hint("leave `manylinux` out")
            );
        }

        wheel.add_info("WHEEL", wheel.about.clone() + &wheel.tag.lines(), job)?;
        if self.repair.sbom {
            wheel.add_info(sbom::PATH, sbom::write(&wheel.stem, &repaired, job)?, job)?;
        }
        let name = format!("{}-{}.whl", wheel.stem, wheel.tag);
        pack::write(&name, &wheel.files, &wheel.dist_info, job)?;
        (job.log)(&name);
        Ok(())
    }
}

impl Plan {
    /// The wheel before its tag is chosen.
    fn gather(&self, job: &Job) -> Result<Built> {
        let stem = self.project.stem.clone();
        let files = contents::collect(&self.folders, job.trees, job.cancel)?;
        contents::check_top(&files, &stem)?;
        let dist_info = format!("{stem}.dist-info");
        let about = "Wheel-Version: 1.0\nGenerator: engine\n".into();
        let mut wheel = Built { stem, tag: Tag::any_python("any".into()), files, dist_info, about };
        for (name, bytes) in &self.project.dist_info {
            wheel.add_info(name, bytes, job)?;
        }
        Ok(wheel)
    }
}
