//! Choosing wheels, by the pip of the Python that they are for, so that markers and tags are that Python's.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use engine_base::problem;
use engine_core::fetch::{Expected, Wanted, is_hex};
use engine_core::model::{Event, Package};
use engine_core::net::address;
use engine_core::tools::pinned::{Built, Choice, Installer, Said};
use serde::Deserialize;

use super::python::{Home, Python};
use super::wheels::{self, pip_command};
use super::{complaint, sdists};
use crate::file_name::{WheelName, project_of};
use crate::index::Index;
use crate::index::pip::Pip;
use crate::requirement::{parse, without_secrets};
use crate::warning::Warning;

/// What `pip install --report` writes.
#[derive(Deserialize)]
struct Report {
    install: Vec<Chosen>,
}

#[derive(Deserialize)]
struct Chosen {
    download_info: Download,
    #[serde(default)]
    is_direct: bool,
}

#[derive(Deserialize)]
struct Download {
    url: String,
    #[serde(default)]
    archive_info: serde_json::Value,
}

struct Resolver<'a> {
    installer: &'a Installer<'a>,
    python: &'a Python,
    pip: Pip<'a>,
    requirements: &'a [String],
    /// pip's temporary folder.
    work: &'a Path,
    /// Whether this pip is older than 22.2, and so writes no report.
    is_old: bool,
    /// For each project so far, the pages that it must come from, if uv's settings say so.
    homes: BTreeMap<String, Option<Vec<String>>>,
    /// Each with its sdist.
    built_wheels: Vec<(PathBuf, &'a Package)>,
}

/// The wheels that meet the requirements, sorted. Those in `keep` stay wherever they still fit.
pub(super) fn resolve(
    installer: &Installer,
    python: &Python,
    requirements: &[String],
    keep: &[Package],
    built: &Built,
) -> Result<Choice> {
    if installer.offline {
        bail!(
            problem!("choosing Python packages needs the network, and this run is offline")
                .hint("run once without --offline; engine.lock and the store then keep the result")
        );
    }
    let scratch = installer.store.scratch()?;
    let pip = wheels::settings(installer, python)?;
    let (work, homes) = (scratch.path(), BTreeMap::new());
    let built_wheels =
        built.iter().map(|(source, output)| Ok((sdists::wheel_in(installer.store, *output)?, source)));
    let built_wheels = built_wheels.collect::<Result<_>>()?;
    let mut resolver =
        Resolver { installer, python, pip, requirements, work, is_old: false, homes, built_wheels };
    resolver.find_homes(requirements.iter().filter_map(|text| Some(parse(text).ok()?.name.to_string())))?;
    let installed =
        python.own_tree().map_or(Ok(Vec::new()), |tree| python.packages_in(installer.store, tree))?;
    let is_installed = |name: &str| installed.iter().any(|(known, _)| known == name);
    // What another toolchain provides is preferred, and is shadowed where it does not fit.
    let mut pins: BTreeMap<_, _> = python.provided.iter().collect();
    pins.extend(keep.iter().filter(|pin| !is_installed(&pin.name)).map(|pin| (&pin.name, &pin.version)));
    loop {
        let fixed = installed.iter().map(|(name, version)| (name, version));
        let said = resolver.run(fixed.chain(pins.clone()))?;
        // Only pip's answer, or its complaint, names the packages that the requirements bring along.
        let met = match said.is_success {
            true => resolver.chosen()?.iter().filter_map(|(file, _)| project_of(file)).collect(),
            false => complaint::collected(&said.text),
        };
        if resolver.find_homes(met)? {
            engine_store::remove_all(&resolver.work.join("wheels.d"))?;
        } else if said.is_success {
            break;
        } else if !resolver.is_old && said.text.contains("no such option: --") {
            resolver.is_old = true;
        } else if pins.is_empty() {
            let index = Index::new(&resolver.pip, installer.cancel, false).ok();
            if let Some(mut sdist) = index.and_then(|it| sdists::to_build(&it, &said.text, keep, built)) {
                if sdist.sha256.is_empty() {
                    sdist.sha256 = resolver.download(&sdist.name, &sdist.file)?.1;
                }
                return Ok(Choice::AfterBuilding(sdist));
            }
            bail!(complaint::explain(installer, python, &resolver.pip, &said.text, &installed));
        } else {
            // Only the pins that are in the way go, if pip names them.
            let (blamed, before) = (complaint::blamed(&said.text), pins.len());
            pins.retain(|name, _| !blamed.contains(*name));
            if pins.len() == before {
                pins.clear();
            }
        }
    }

    let mut packages = Vec::new();
    for (file, sha256) in resolver.chosen()? {
        let (name, version) = project_of(&file)
            .zip(WheelName::parse(&file).map(|it| it.version.to_owned()))
            .with_context(|| format!("pip chose `{file}`, which is not a wheel"))?;
        if is_installed(&name) || python.provided.get(&name) == Some(&version) {
            continue;
        }
        if let Some((_, sdist)) = resolver.built_wheels.iter().find(|(wheel, _)| wheel.ends_with(&file)) {
            packages.push((*sdist).clone());
            continue;
        }
        if resolver.pip.uv.takes_from_elsewhere(&name) {
            installer.events.warn(Warning::SourceElsewhere { name: &name, file: &file });
        }
        // A pin keeps its hash, so that a file which changed on the index is noticed.
        packages.push(match keep.iter().find(|pin| pin.file == file) {
            Some(pin) => pin.clone(),
            None => Package { sha256: resolver.hash(&name, &file, sha256)?, name, version, file },
        });
    }
    packages.sort();
    Ok(Choice::Packages(packages))
}

impl Resolver<'_> {
    /// Gives whether pip must now look elsewhere for one of them.
    fn find_homes(&mut self, projects: impl IntoIterator<Item = String>) -> Result<bool> {
        if self.pip.uv.indexes.is_empty() {
            return Ok(false);
        }
        let index = Index::new(&self.pip, self.installer.cancel, false)?;
        let mut is_changed = false;
        for project in projects {
            if let Entry::Vacant(entry) = self.homes.entry(project) {
                let pages = index.home(entry.key())?;
                is_changed |= entry.insert(pages).is_some();
            }
        }
        Ok(is_changed)
    }

    fn run<'p>(&self, constraints: impl Iterator<Item = (&'p String, &'p String)>) -> Result<Said> {
        let constraints: String = constraints.map(|(name, version)| format!("{name}=={version}\n")).collect();
        fs::write(self.work.join("constraints"), constraints).context("cannot write pip's constraints")?;
        let said = self.python.run(self.installer, &mut self.command()?)?;
        for line in said.text.lines() {
            self.installer.events.emit(Event::Note(&format!("pip: {}", without_secrets(line))));
        }
        Ok(said)
    }

    fn command(&self) -> Result<Command> {
        let mut pip = pip_command(self.installer, self.python)?;
        pip.envs(self.pip.variables()?).env("TMPDIR", self.work).env("NO_COLOR", "1").current_dir(self.work);
        pip.env("ENGINE_HOMES", serde_json::to_string(&self.homes)?);
        if let Some(netrc) = self.installer.host.variable("NETRC") {
            pip.env("NETRC", self.installer.host.folder().join(netrc));
        }
        if self.is_old {
            pip.args(["download", "--dest", "wheels.d"]);
        } else {
            pip.args(["install", "--dry-run", "--report", "report.json"]);
        }
        pip.args(["--only-binary", ":all:", "--constraint", "constraints", "--no-input"]);
        pip.args(["--disable-pip-version-check", "--progress-bar", "off"]);
        // A stage sees conda's Python packages, and none of the host's.
        if !self.is_old && matches!(self.python.home, Home::Host(_)) {
            pip.arg("--ignore-installed");
        }
        for folder in self.built_wheels.iter().filter_map(|(wheel, _)| wheel.parent()) {
            pip.arg("--find-links").arg(folder);
        }
        pip.arg("--").args(self.requirements);
        Ok(pip)
    }

    /// Each file's name, and its sha256 if the index told it.
    fn chosen(&self) -> Result<Vec<(String, Option<String>)>> {
        if self.is_old {
            let files = self.work.join("wheels.d").read_dir().into_iter().flatten();
            return files.map(|file| Ok((file?.file_name().to_string_lossy().into_owned(), None))).collect();
        }
        let report = fs::read(self.work.join("report.json")).context("pip wrote no report")?;
        let report: Report = serde_json::from_slice(&report).context("cannot read pip's report")?;
        let read = |chosen: Chosen| {
            let Download { url, archive_info } = chosen.download_info;
            let file = url.parse().ok().and_then(|url| address::file_name(&url));
            let file = file.context("pip's report names a package with no file")?;
            if chosen.is_direct {
                bail!(
                    problem!("a package requires `{file}` by its address, which the lock cannot hold")
                        .hint("use a version of that package whose requirements are all on an index")
                );
            }
            let older = || archive_info["hash"].as_str()?.strip_prefix("sha256=");
            let sha256 = archive_info["hashes"]["sha256"].as_str().or_else(older).filter(|it| is_hex(it, 64));
            Ok((file, sha256.map(str::to_ascii_lowercase)))
        };
        report.install.into_iter().map(read).collect()
    }

    /// The sha256 to pin. A file that has to be read for it goes into the store at once.
    fn hash(&self, project: &str, file: &str, stated: Option<String>) -> Result<String> {
        let (path, real) = match (self.downloaded(file), &stated) {
            (Some(path), _) => (path.clone(), engine_base::sha256::of(&path)?),
            (None, Some(stated)) => return Ok(stated.clone()),
            (None, None) => self.download(project, file)?,
        };
        wheels::keep(self.installer, file, &real, &path)?;
        Ok(stated.unwrap_or(real))
    }

    /// Gives its path and its sha256.
    fn download(&self, project: &str, file: &str) -> Result<(PathBuf, String)> {
        let wanted = Wanted {
            name: file,
            sha256: Expected::Any,
            path: self.work.join("unhashed.d"),
            log: &|line| self.installer.events.emit(Event::Note(line)),
            progress: &|_, _| {},
        };
        let real = Index::new(&self.pip, self.installer.cancel, false)?.get(project, &wanted)?;
        Ok((wanted.path, real))
    }

    fn downloaded(&self, file: &str) -> Option<PathBuf> {
        let folders = self.work.read_dir().ok()?.flatten();
        folders.map(|folder| folder.path().join(file)).find(|path| path.is_file())
    }
}
