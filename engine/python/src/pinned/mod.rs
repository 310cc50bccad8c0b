//! The `pypi` half of `pinned_tools`: pip chooses wheels (`resolve`), each is unpacked once into the
//! store (`wheels`), and together they become the toolchain's folder (`install`). A package with no wheel is
//! built first (`sdists`).

mod complaint;
mod install;
mod layout;
mod native;
mod neighbours;
mod python;
mod resolve;
mod sdists;
mod wheels;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Result, bail};
use engine_base::{Origin, problem};
use engine_core::model::{
    Event, Neighbour, Package, PinnedTools, Platform, Prefix, Tool, Toolchain, check_name,
};
use engine_core::tools::guest::Guest;
use engine_core::tools::pinned::{Built, Choice, Index, Installer, Interpreter, Pinner, conda, lock_beside};
use engine_store::Digest;

pub use self::neighbours::for_back_end;
pub(crate) use self::neighbours::python_of;
use self::python::Python;
use crate::file_name::WheelName;
use crate::requirement::check;
use crate::wheel::leaf;

/// The names that manylinux tags had before PEP 600, by glibc's minor version.
const OLD_TAGS: [(u32, &str); 3] = [(17, "manylinux2014"), (12, "manylinux2010"), (5, "manylinux1")];

/// Lists each toolchain's `site-packages`, for `engine_sites.py`.
const SITES: &str = "ENGINE_PYTHON_SITES";

/// What `pinned_tools` gives. `python` lists tools, and `pypi` is then for the first Python among them.
pub fn tools(
    name: &str,
    conda: Vec<String>,
    pypi: Vec<String>,
    python: Option<&[Tool]>,
    arch: Option<&str>,
    origin: &Origin,
) -> Result<PinnedTools> {
    check_name(name)?;
    let tidy = |list: Vec<String>| -> Vec<String> {
        let words = |text: &String| text.split_whitespace().collect::<Vec<_>>().join(" ");
        list.iter().map(words).collect::<BTreeSet<_>>().into_iter().collect()
    };
    let (mut conda, pypi) = (tidy(conda), tidy(pypi));
    if python.is_some() && !conda.is_empty() {
        bail!(
            problem!("the toolchain `{name}` has both `conda` and `python`")
                .hint("give the conda packages a toolchain of their own, and pass that as `python`")
        );
    }
    if conda.is_empty() && pypi.is_empty() && python.is_none() {
        bail!(problem!("the toolchain `{name}` has no package").hint("list some in `conda` or `pypi`"));
    }
    if conda.iter().any(|text| text.contains("://")) {
        bail!(
            problem!("the toolchain `{name}` names a package by its address")
                .hint("give its name and version; mirrors belong in your conda settings")
        );
    }
    pypi.iter().try_for_each(|text| check(text, "`pypi`"))?;
    let beside = python.unwrap_or_default().iter().find_map(Tool::toolchain).map(|it| it.platform());
    let platform = beside.filter(|_| arch.is_none()).map_or_else(|| Platform::parse(arch), Ok)?;
    if python.is_some() && beside.unwrap_or(Platform::HOST) != platform {
        bail!(
            problem!("the toolchain `{name}` has another `arch` than its `python`").hint("leave `arch` out")
        );
    }
    let has_python = conda::names(&conda)?.iter().any(|name| name == "python");
    if !pypi.is_empty() && !has_python && (!conda.is_empty() || (platform.is_foreign() && python.is_none())) {
        conda = tidy([conda, vec!["python".to_owned()]].concat());
    }
    let neighbours = python.unwrap_or_default().iter().filter_map(neighbours::of).collect();
    let lock = lock_beside(&origin.root);
    Ok(PinnedTools { name: name.to_owned(), platform, conda, pypi, lock, neighbours })
}

/// The version of the first Python among these tools, or else of the host's.
pub(crate) fn python_among(pinner: &Pinner, tools: &[Tool]) -> Result<[u64; 3]> {
    Ok(Python::among(pinner, &Vec::from_iter(tools.iter().filter_map(neighbours::of)))?.facts.version)
}

pub(crate) struct PyPi;

impl Index for PyPi {
    fn among(&self, pinner: &Pinner, neighbours: &[Neighbour]) -> Result<Arc<dyn Interpreter>> {
        Ok(Arc::new(Python::among(pinner, neighbours)?))
    }

    fn in_conda(
        &self,
        installer: &Installer,
        prefix: &Prefix,
        guest: Option<Guest>,
        packages: &[Package],
    ) -> Result<Arc<dyn Interpreter>> {
        Ok(Arc::new(Python::of_conda(installer, prefix, guest, || Ok(packages.to_vec()))?))
    }

    fn is_source(&self, package: &Package) -> bool {
        !package.file.ends_with(".whl")
    }

    /// Refuses a stage whose `python3` could not import the Python packages of one of its toolchains.
    fn check_together(
        &self,
        toolchains: &[Arc<Toolchain>],
        programs: &BTreeMap<String, String>,
    ) -> Result<()> {
        let sites = toolchains.iter().filter_map(|toolchain| toolchain.search_paths.get(SITES)?.first());
        let sites: Vec<_> =
            sites.filter_map(|site| site.strip_suffix("/site-packages")?.rsplit_once("/lib/")).collect();
        let (Some(&(folder, version)), Some(python3)) = (sites.first(), programs.get("python3")) else {
            return Ok(());
        };
        let first = leaf(folder);
        if *python3 != format!("{folder}/bin/python3") {
            bail!(
                problem!("`python3` is {python3}, which cannot import the Python packages of `{first}`")
                    .hint(format!("put `{first}` before the other Python in `tools`"))
                    .misuse()
            );
        }
        if let Some(&(other, theirs)) = sites.iter().find(|(_, theirs)| *theirs != version) {
            let other = leaf(other);
            bail!(
                problem!("the packages of `{first}` are for {version}, and those of `{other}` for {theirs}")
                    .hint("give both toolchains the same Python, or make one toolchain of them")
                    .misuse()
            );
        }
        Ok(())
    }
}

impl Interpreter for Python {
    fn name(&self) -> &str {
        &self.facts.name
    }

    fn ingredients(&self) -> Vec<Digest> {
        let neighbours = self.provided().into_iter().chain(self.conda_folder.clone());
        [self.identity()].into_iter().chain(neighbours.map(|text| Digest::of(text.as_bytes()))).collect()
    }

    fn provided(&self) -> Vec<String> {
        self.provided.iter().map(|(name, version)| format!("{name}=={version}")).collect()
    }

    /// Whether this wheel's C library is old enough.
    fn takes(&self, package: &Package) -> bool {
        let tags = WheelName::parse(&package.file).map_or("", |it| it.platform);
        let needs = |tag: &str| match tag.strip_prefix("manylinux_2_") {
            Some(rest) => rest.split('_').next()?.parse().ok(),
            None => OLD_TAGS.iter().find(|(_, old)| tag.starts_with(old)).map(|(minor, _)| *minor),
        };
        let suits = |tag: &str| {
            needs(tag) <= self.facts.glibc && !(tag.starts_with("musl") && self.facts.glibc.is_some())
        };
        tags.split('.').any(suits)
    }

    fn choose(
        &self,
        installer: &Installer,
        wanted: &[String],
        keep: &[Package],
        built: &Built,
    ) -> Result<Choice> {
        let mut choice = resolve::resolve(installer, self, wanted, keep, built)?;
        if let Choice::Packages(packages) = &mut choice {
            native::prefer(installer, self, packages, keep)?;
        }
        Ok(choice)
    }

    fn install(
        &self,
        installer: &Installer,
        name: &str,
        packages: &[Package],
        built: &Built,
        mut prefix: Prefix,
    ) -> Result<Toolchain> {
        prefix.tree = install::compose(installer, name, &prefix.at, self, packages, built)?;
        let toolchain = install::toolchain(installer.store, self, prefix)?;
        let detail = format!("{} Python packages for {}", packages.len(), self.facts.name);
        installer.events.emit(Event::Tools { verb: "installed", name, detail: &detail });
        Ok(toolchain)
    }
}
