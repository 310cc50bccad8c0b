//! What `python_project` reads from a project before it builds: the back end, its requirements, and
//! what git says of the version.

mod requirements;
mod versioning;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use engine_base::paths::inner_path;
use engine_base::{Origin, problem, text};
use engine_core::model::{Filter, Tool, Tree};
use engine_core::realize::Reader;
use pep440_rs::{Version, VersionSpecifiers};
use regex_lite::Regex;
use serde::Deserialize;
use serde::de::DeserializeOwned;

pub use self::requirements::unmet;
pub use self::versioning::{Asks, Git};

/// What pip takes for a project that names no back end.
const LEGACY: (&str, &str) = ("setuptools.build_meta:__legacy__", "setuptools>=40.8.0");

/// The package of each well-known back end, by its top module.
const PACKAGES: [(&str, &str); 6] = [
    ("setuptools", "setuptools"),
    ("scikit_build_core", "scikit-build-core"),
    ("mesonpy", "meson-python"),
    ("hatchling", "hatchling"),
    ("flit_core", "flit-core"),
    ("maturin", "maturin"),
];

pub struct Project<'a> {
    pub(crate) reader: Reader<'a>,
    origin: Origin,
    /// The tree of `src` that holds the project, and its folder in `/build`.
    tree: Tree,
    at: PathBuf,
    /// The project's folder in that tree.
    folder: PathBuf,
    pub(crate) files: Vec<String>,
}

pub struct BuildSystem {
    pub requires: Vec<String>,
    pub backend: String,
    pub backend_path: Vec<String>,
    pub has_cmake: bool,
    pub has_static_version: bool,
    /// Whether it names a tool such as setuptools-scm.
    pub has_version_tool: bool,
    /// The first line of `setup.py` that seems to compare the times of files.
    pub compares_times: Option<usize>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Document {
    build_system: Option<Table>,
    /// The back end checks it.
    project: Option<toml::Value>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Table {
    requires: Vec<String>,
    build_backend: Option<String>,
    #[serde(default)]
    backend_path: Vec<String>,
}

fn asks_for_time(line: &str) -> bool {
    let code = line.split('#').next().unwrap_or_default();
    ["getmtime(", "st_mtime", "ST_MTIME", " newer("].iter().any(|word| code.contains(word))
        && !code.contains("import ")
}

impl<'a> Project<'a> {
    /// The project in `directory` of a `/build` that starts with these trees.
    pub fn find(
        reader: Reader<'a>,
        src: &[(PathBuf, Tree)],
        directory: &Path,
        origin: Origin,
    ) -> Result<Option<Self>> {
        for (at, tree) in src {
            let Ok(folder) = directory.strip_prefix(at) else { continue };
            let (origin, files) = (origin.clone(), reader.files(tree)?);
            let project =
                Self { reader, origin, tree: tree.clone(), at: at.clone(), folder: folder.into(), files };
            if project.has("pyproject.toml") || project.has("setup.py") {
                return Ok(Some(project));
            }
        }
        Ok(None)
    }

    /// `backend` replaces the project's own, and `own` adds to its requirements or overrides them.
    pub fn build_system(&self, backend: Option<&str>, own: &[String]) -> Result<BuildSystem> {
        let document = self.document()?;
        let has_static_version = document.project.is_some_and(|it| it.get("version").is_some());
        let Table { mut requires, build_backend, mut backend_path } =
            document.build_system.unwrap_or_default();
        if let Some(folder) = backend_path.iter().find(|folder| inner_path(folder).is_err()) {
            bail!(
                problem!("{folder:?} in `backend-path` of pyproject.toml leaves the project")
                    .hint("use a relative path with no `..`")
            );
        }
        let module = |backend: &str| backend.split([':', '.']).next().unwrap_or_default().trim().to_owned();
        let is_engines = |backend: &str| module(backend) == "engine_build";
        let named = build_backend.as_deref();
        let chosen = match backend.or(named.filter(|it| !is_engines(it))) {
            Some(backend) if !is_engines(backend) => backend,
            None if named.is_none() || self.has("setup.py") => LEGACY.0,
            None if !self.has("CMakeLists.txt") && !self.has("meson.build") => "setuptools.build_meta",
            _ => bail!(
                problem!("the back end `engine_build` runs engine, so `python_project` needs another").hint(
                    "name the one that builds the project, as in backend = \"scikit_build_core.build\""
                )
            ),
        };
        if named != Some(chosen) {
            let is_for = |text: &str, name: &str| requirements::name_of(text).is_some_and(|it| it == name);
            requires.retain(|text| !is_for(text, "engine-build"));
            let package = PACKAGES.iter().find(|(top, _)| *top == module(chosen)).map(|(_, it)| *it);
            if let Some(package) = package {
                backend_path.clear();
                if !requires.iter().any(|text| is_for(text, package)) {
                    requires.push(if chosen == LEGACY.0 { LEGACY.1 } else { package }.to_owned());
                }
            }
        }
        let requires = requirements::merge(requires, own)?;
        Ok(BuildSystem {
            has_version_tool: self.names_version_tool(&requires)?,
            requires,
            backend: chosen.into(),
            backend_path,
            has_static_version,
            has_cmake: self.files.iter().any(|file| file.ends_with("CMakeLists.txt")),
            compares_times: self.text_of(&["setup.py"])?.lines().position(asks_for_time).map(|at| at + 1),
        })
    }

    /// Refuses, as pip does, the Python of these tools if the project rules it out.
    pub fn check_python(&self, tools: &[Tool]) -> Result<()> {
        let Some((file, text)) = self.requires_python()? else { return Ok(()) };
        let Ok(range) = text.parse::<VersionSpecifiers>() else { return Ok(()) };
        let version = Version::new(crate::pinned::python_among(&self.reader.inputs.pinner(), tools)?);
        if !range.contains(&version) {
            bail!(problem!("{file} requires Python {text}, but that of `tools` is {version}").hint(format!(
                "put pinned_tools(\"python\", conda = [\"python{}\"]) first in `tools`",
                text.replace([' ', '\t'], "")
            )));
        }
        Ok(())
    }

    /// The file that states it, and the range. One that `setup.py` works out is checked in the wheel.
    pub(crate) fn requires_python(&self) -> Result<Option<(&'static str, String)>> {
        let project = self.document()?.project;
        if let Some(text) = project.as_ref().and_then(|it| it.get("requires-python")?.as_str()) {
            return Ok(Some(("pyproject.toml", text.into())));
        }
        for (file, pattern) in [
            ("setup.py", r#"(?m)^[^#\n]*\bpython_requires *= *["']([<>=!~][^"'\n]*)["'] *[,)\r\n]"#),
            ("setup.cfg", r"(?m)^python_requires *= *([<>=!~].*)"),
        ] {
            let text = self.text_of(&[file])?;
            // Of several, the code chooses one.
            if let [only] = &Vec::from_iter(Regex::new(pattern)?.captures_iter(&text))[..] {
                return Ok(Some((file, only[1].trim().into())));
            }
        }
        Ok(None)
    }

    /// Where the tree that holds it can be read, and its own folder there.
    pub(crate) fn on_disk(&self) -> Result<(PathBuf, PathBuf)> {
        let laid_out = || anyhow::Ok(self.reader.inputs.store.mountable(self.reader.folder(&self.tree)?)?);
        let top = self.source_folder().map_or_else(laid_out, Ok)?;
        Ok((top.clone(), top.join(&self.folder)))
    }

    /// All of `pyproject.toml`.
    pub(crate) fn table(&self) -> Result<toml::Table> {
        self.parse()
    }

    fn document(&self) -> Result<Document> {
        self.parse()
    }

    fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        let text = text::decode(&self.read("pyproject.toml")?, "pyproject.toml".as_ref())?;
        Ok(toml::from_str(&text).map_err(|error| {
            let line = text::line_at(&text, error.span().map_or(0, |span| span.start));
            problem!("pyproject.toml:{line} in {}: {}", self.tree.describe(), error.message())
                .hint("the file must be TOML, and [build-system] must have `requires`, a list of strings")
        })?)
    }

    fn has(&self, name: &str) -> bool {
        self.files.binary_search(&self.folder.join(name).to_string_lossy().into_owned()).is_ok()
    }

    /// A file that is missing is empty.
    fn read(&self, name: &str) -> Result<Vec<u8>> {
        if !self.has(name) {
            return Ok(Vec::new());
        }
        let path = self.folder.join(name).to_string_lossy().into_owned();
        self.reader.read(&self.tree.clone().pick(&path, Filter::default(), self.origin.clone())?)
    }

    pub(crate) fn text_of(&self, files: &[&str]) -> Result<String> {
        files.iter().map(|file| Ok(String::from_utf8_lossy(&self.read(file)?).into_owned())).collect()
    }
}
