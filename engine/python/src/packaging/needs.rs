//! What a wheel needs where it is installed: its Python and its dependencies, from the definition if it tells.

use std::sync::{Arc, LazyLock};

use anyhow::Result;
use engine_base::paths::inner_path;
use engine_base::text;
use engine_core::keying::Resolver;
use engine_core::model::{Filter, Platform, Stage, Tool, ToolchainKind, ToolchainSpec, Tree};
use engine_core::realize::Reader;
use regex_lite::Regex;

use super::{WheelFile, lineage, unchecked};
use crate::pinned::python_of;
use crate::requirement::{normalise, parse};
use crate::wheel::{Headers, Wheel};

/// A Python with none of the tools that it came with.
pub enum WheelPython {
    /// A program's name or path.
    Host(String),
    /// The conda packages to ask for.
    Conda(Vec<String>, Platform),
    Image(Tool),
}

/// The first Python among the tools of this stage, or of the nearest one that it depends on.
pub fn wheel_python(reader: Reader, stage: &Arc<Stage>) -> Result<WheelPython> {
    for stage in lineage(unchecked(stage)) {
        for tool in stage.tools() {
            let Tool::Toolchain(spec) = tool else { continue };
            let found = match &spec.kind {
                ToolchainKind::Host(tools) => python_of(tools).map(|it| WheelPython::Host(it.to_owned())),
                ToolchainKind::Pinned(tools) => {
                    conda_python(reader, spec, &tools.conda, stage.script().is_none())?.map(|python| {
                        WheelPython::Conda(
                            python.into_iter().chain(later_sysroot(&tools.conda)).collect(),
                            tools.platform,
                        )
                    })
                }
                ToolchainKind::Image(_) => {
                    let has_python =
                        reader.inputs.toolchain(Some(spec))?.programs.iter().any(|it| it.0 == "python3");
                    has_python.then(|| WheelPython::Image(tool.clone()))
                }
                ToolchainKind::Sdk(_) => None,
            };
            if let Some(python) = found {
                return Ok(python);
            }
        }
    }
    Ok(WheelPython::Host("python3".to_owned()))
}

/// The toolchain is installed only if its packages leave the version open.
fn conda_python(
    reader: Reader,
    spec: &ToolchainSpec,
    conda: &[String],
    is_likely: bool,
) -> Result<Option<Vec<String>>> {
    static EXACT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^python ?=?=? ?3\.\d+(\.\d+)?(\.\*)?$").expect("it is a pattern"));
    let named: Vec<_> = conda.iter().filter(|it| it.starts_with("python")).collect();
    match named[..] {
        [only] if EXACT.is_match(only) => return Ok(Some(vec![only.clone()])),
        [] if conda.is_empty() || !is_likely => return Ok(None),
        _ => {}
    }
    let toolchain = reader.inputs.toolchain(Some(spec))?;
    // conda also links `python3.1` to later versions.
    let versions = toolchain.programs.iter().filter_map(|(name, _)| {
        let version = name.strip_prefix("python3.")?;
        Some((version.trim_end_matches('t').parse::<u32>().ok()?, version.ends_with('t')))
    });
    let Some((minor, is_free)) = versions.max() else { return Ok(None) };
    let mut packages = vec![format!("python=3.{minor}")];
    packages.extend(is_free.then(|| "python-freethreading".into()));
    Ok(Some(packages))
}

/// What must be realised before [`wheel_requirements`] can answer with no build.
pub fn wheel_to_read(reader: Reader, stage: &Arc<Stage>, extras: &[String]) -> Option<Arc<Stage>> {
    let is_known = reader.is_defined(stage) && foreseen(reader, unchecked(stage), extras).is_some();
    (!is_known).then(|| unchecked(stage).clone())
}

/// Its `Requires-Dist`, without what only other extras need. The wheel is built if nothing else tells.
pub fn wheel_requirements(reader: Reader, stage: &Arc<Stage>, extras: &[String]) -> Result<Vec<String>> {
    let stage = unchecked(stage);
    if let Some(known) = foreseen(reader, stage, extras) {
        return Ok(known);
    }
    reader.files(&Tree::Output(stage.clone()))?;
    let output = reader.inputs.content(&Tree::Output(stage.clone()))?.folder;
    let metadata = WheelFile::find(stage, &reader.inputs.store.mountable(output)?)?.metadata()?;
    Ok(requirements(&metadata, extras))
}

fn foreseen(reader: Reader, stage: &Arc<Stage>, extras: &[String]) -> Option<Vec<String>> {
    let declared = || lineage(stage).into_iter().take(2).find_map(|it| declared_requirements(reader, it));
    let planned = stage.recipe().and_then(Wheel::metadata).map(|metadata| requirements(metadata, extras));
    planned.or_else(|| extras.is_empty().then(declared)?)
}

/// Those of the `[project]` table, if this is the build of a `python_project` and they are not dynamic.
fn declared_requirements(reader: Reader, stage: &Stage) -> Option<Vec<String>> {
    let script = stage.script()?;
    let code = Some(&script.command.script).filter(|code| code.contains("/driver.py wheel\n"))?;
    let folder = code.lines().rev().find_map(|it| it.strip_prefix("cd '/build/")?.strip_suffix('\''))?;
    let path = inner_path(folder).ok()?.join("pyproject.toml");
    let bytes = script.src.iter().find_map(|(at, tree)| {
        let file =
            tree.clone().pick(path.strip_prefix(at).ok()?.to_str()?, Filter::default(), stage.origin.clone());
        reader.read(&file.ok()?).ok()
    })?;
    let mut document: toml::Table = text::decode(&bytes, &path).ok()?.parse().ok()?;
    let project = document.remove("project")?;
    let list = |key| project.get(key).map_or(Some(Vec::<String>::new()), |it| it.clone().try_into().ok());
    list("dependencies")
        .filter(|_| list("dynamic").is_some_and(|it| !it.iter().any(|key| key == "dependencies")))
}

/// A wheel that was built for a later glibc than the usual one must be checked on that.
fn later_sysroot(conda: &[String]) -> Option<String> {
    let minor = |spec: &str| {
        spec.split_once("2.")?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse::<u32>().ok()
    };
    conda.iter().find(|spec| spec.starts_with("sysroot_") && minor(spec) > Some(28)).cloned()
}

fn requirements(metadata: &[u8], extras: &[String]) -> Vec<String> {
    let headers = Headers::read(&String::from_utf8_lossy(metadata));
    let (own, mut extras, mut found) =
        (headers.first("Name").and_then(normalise), extras.to_vec(), Vec::new());
    let is_extra =
        |text: &str| text.split_once(';').is_some_and(|it| it.1.replace(' ', "").contains("extra=="));
    let (optional, always): (Vec<_>, Vec<_>) = headers.all("Requires-Dist").partition(|it| is_extra(it));
    // An extra may ask for others of the same project.
    let mut next = 0;
    while let Some(extra) = extras.get(next).cloned() {
        for mut wanted in optional.iter().filter_map(|text| parse(text).ok()) {
            let Ok(name) = extra.parse() else { continue };
            if !wanted.marker.evaluate_extras(std::slice::from_ref(&name)) {
                continue;
            }
            wanted.marker = wanted.marker.simplify_extras(&[name]);
            if Some(wanted.name.to_string()) != own {
                found.push(wanted.to_string());
                continue;
            }
            let more = Vec::from_iter(
                wanted.extras.iter().map(ToString::to_string).filter(|it| !extras.contains(it)),
            );
            extras.extend(more);
        }
        next += 1;
    }
    always.into_iter().map(str::to_owned).chain(found).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn extras_are_followed() {
        let metadata = "Name: My_App\nRequires-Dist: a\nRequires-Dist: b; extra == 'x' and os_name == 'posix'\n\
                        Requires-Dist: my-app[x,test]; extra == 'test'\nRequires-Dist: c; extra == 'docs'\n";
        assert_eq!(
            super::requirements(metadata.as_bytes(), &["test".into()]),
            ["a", "b ; os_name == 'posix'"]
        );
    }
}
