//! The `[project]` table of `pyproject.toml`, checked and turned into the files of `.dist-info`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use engine_base::{problem, text};
use pep440_rs::Version;
use pep508_rs::PackageName;

use super::field::{self, Field};
use super::requirement::Requirement;
use super::{entry_points, licence, metadata};

const KEYS: &[&str] = &[
    "name",
    "version",
    "description",
    "readme",
    "requires-python",
    "license",
    "license-files",
    "authors",
    "maintainers",
    "keywords",
    "classifiers",
    "urls",
    "scripts",
    "gui-scripts",
    "entry-points",
    "dependencies",
    "optional-dependencies",
    "import-names",
    "import-namespaces",
    "dynamic",
];

#[derive(Debug)]
pub(super) struct Project {
    /// The name and version as file names spell them: `my_ops-1.0rc1`.
    pub stem: String,
    /// The files of `.dist-info` that do not depend on the wheel's contents.
    pub dist_info: BTreeMap<String, Vec<u8>>,
}

impl Project {
    /// `version` and `requires` are the definition's values for the dynamic fields.
    pub fn read(folder: &Path, version: Option<&str>, requires: &[String]) -> Result<Self> {
        let path = folder.join("pyproject.toml");
        if !path.is_file() {
            return Err(problem!("there is no pyproject.toml in {}", folder.display())
                .hint("a wheel's name and version come from its [project] table; `project` names its folder")
                .into());
        }
        let text = text::read(&path)?;
        let document = field::parse(&path, &text)?;
        let value = document.get("project").ok_or_else(|| {
            problem!("{} has no [project] table", path.display()).hint("add one, with `name` and `version`")
        })?;
        let table = Field { path: &path, document: &text, key: "project".into(), value };
        table.only(KEYS)?;

        let dynamic = dynamic(&table)?;
        let (name, normal_name) = name(&table)?;
        let version = self::version(&table, dynamic.contains(&"version"), version)?;
        let requirements = requirements(&table, dynamic.contains(&"dependencies"), requires)?;
        let licences = licence::files(&table)?;

        let metadata = metadata::write(&table, name, &version, &requirements, licences.keys())?;
        let mut dist_info = BTreeMap::from([("METADATA".into(), metadata.into_bytes())]);
        dist_info.extend(licences.into_iter().map(|(name, bytes)| (format!("licenses/{name}"), bytes)));
        let entry_points = entry_points::write(&table)?;
        if !entry_points.is_empty() {
            dist_info.insert("entry_points.txt".into(), entry_points.into_bytes());
        }
        Ok(Self { stem: format!("{}-{version}", normal_name.as_dist_info_name()), dist_info })
    }
}

fn dynamic<'a>(table: &Field<'a>) -> Result<Vec<&'a str>> {
    let check = |item: &Field<'a>| {
        let key = item.line()?;
        let problem = if !KEYS.contains(&key) {
            item.problem(format!("is `{key}`, which is not a key of [project]")).suggest(key, KEYS)
        } else if !matches!(key, "version" | "dependencies") {
            item.problem(format!("is `{key}`, but `wheel` can fill only `version` and `dependencies`"))
                .hint(format!("take `{key}` out of `dynamic`, and write it in [project]"))
        } else if let Some(field) = table.get(key).filter(|_| key == "version") {
            field.problem("is given, and is also listed in `dynamic`").hint("remove one of the two")
        } else {
            return Ok(key);
        };
        Err(problem.into())
    };
    table.list("dynamic")?.iter().map(check).collect()
}

fn name<'a>(table: &Field<'a>) -> Result<(&'a str, PackageName)> {
    let field = table.get("name").ok_or_else(|| table.problem("has no `name`"))?;
    let name = field.line()?;
    let normal = name.parse().ok().filter(|_| !name.is_empty()).ok_or_else(|| {
        field
            .problem(format!("is `{name}`, which is not a valid name"))
            .hint("use ASCII letters, digits and `._-`, with a letter or digit at each end")
    })?;
    Ok((name, normal))
}

fn version(table: &Field, is_dynamic: bool, given: Option<&str>) -> Result<Version> {
    const FORMS: &str = "versions look like 1.4, 2.0rc1 or 1.4.dev3+g1a2b3c (PEP 440)";
    const MAKE_DYNAMIC: &str = "to set it from the definition, write `dynamic = [\"version\"]` in its place";
    let parse = |text: &str| {
        text.parse::<Version>()
            .map_err(|_| problem!("`version` is {text:?}, which is not a version").hint(FORMS))
    };
    let problem = match (table.get("version"), given.map(parse).transpose()?) {
        (Some(field), given) => {
            let written: Version = field.parse("a version", FORMS)?;
            match given.filter(|given| *given != written) {
                Some(given) => {
                    field.problem(format!("is {written}, but `wheel` is given {given}")).hint(MAKE_DYNAMIC)
                }
                None => return Ok(written),
            }
        }
        (None, Some(given)) if is_dynamic => return Ok(given),
        (None, None) if is_dynamic => table
            .problem("has a dynamic version, but `wheel` is given none")
            .hint("pass `version = \"…\"` to `wheel`"),
        (None, _) => table.problem("has no `version`").hint(format!("add one; {MAKE_DYNAMIC}")),
    };
    Err(problem.into())
}

fn requirements(table: &Field, is_dynamic: bool, given: &[String]) -> Result<Vec<Requirement>> {
    if !given.is_empty() && !is_dynamic {
        return Err(table
            .problem("does not list `dependencies` in `dynamic`, but `wheel` is given `requires`")
            .hint("write `dynamic = [\"dependencies\"]`, or move these to `dependencies`")
            .into());
    }
    let parse = |text: &String| {
        Ok(Requirement::parse(text).map_err(|fault| problem!("an item of `requires` {fault}"))?)
    };
    // A field may be both written and dynamic, and what is written then comes first (PEP 808).
    table.list("dependencies")?.iter().map(Requirement::of).chain(given.iter().map(parse)).collect()
}
