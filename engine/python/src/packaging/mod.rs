//! What becomes of a stage's wheel: an sdist, an editable install, or an install that is checked.

mod editable;
pub(crate) mod hollow;
mod live;
mod needs;
mod sdist;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use engine_base::paths::without_dots;
use engine_base::problem;
use engine_core::keying::Inputs;
use engine_core::model::Stage;
use engine_core::realize::StageFailed;

use crate::file_name::WheelName;

pub use self::editable::editable;
pub use self::needs::{WheelPython, wheel_python, wheel_requirements, wheel_to_read};
pub use self::sdist::Sdist;

/// The sub-folder of `src` in which `check_wheel` takes its wheel.
pub const CHECKED_WHEEL: &str = ".engine-wheel";

/// The one wheel in a stage's output.
pub struct WheelFile {
    pub path: PathBuf,
    pub name: String,
}

impl WheelFile {
    /// That of a stage which is realised.
    pub fn of(inputs: &Inputs, stage: &Stage) -> Result<Self> {
        Self::find(stage, &inputs.store.shown(inputs.output(stage).ok_or(StageFailed)?)?)
    }

    fn find(stage: &Stage, output: &Path) -> Result<Self> {
        let names = output.read_dir()?.flatten().filter_map(|entry| entry.file_name().into_string().ok());
        let mut names: Vec<_> = names.filter(|name| WheelName::parse(name).is_some()).collect();
        if names.len() != 1 {
            bail!(
                problem!("the output of stage `{}` holds {} wheels, and not one", stage.name, names.len())
                    .at(&stage.origin)
                    .hint("name a stage that `wheel`, `python_project` or `check_wheel` gives")
                    .misuse()
            );
        }
        let name = names.remove(0);
        Ok(Self { path: output.join(&name), name })
    }

    /// Whether a Python with this ABI tag, such as `cp313t`, can install it.
    pub fn suits(&self, abi: &str) -> bool {
        let WheelName { abi: abis, python: pythons, .. } = self.parts();
        let minor = |tag: &str| tag.strip_prefix("cp3")?.parse::<u32>().ok();
        let own = abi.split('_').next().unwrap_or(abi).trim_end_matches(['d', 't']).replace("pypy", "pp");
        abis.split('.').any(|wanted| {
            pythons.split('.').any(|python| match wanted {
                "none" => python.starts_with("py3") || python == own,
                // Each build of CPython takes only the tag of its own stable ABI.
                "abi3" | "abi3t" => {
                    wanted.ends_with('t') == abi.contains('t')
                        && minor(python).zip(minor(&own)).is_some_and(|(oldest, own)| oldest <= own)
                }
                exact => exact == abi,
            })
        })
    }

    /// The name and the version, as in `my_ops-1.0`.
    fn stem(&self) -> String {
        let WheelName { project, version, .. } = self.parts();
        format!("{project}-{version}")
    }

    fn parts(&self) -> WheelName<'_> {
        WheelName::parse(&self.name).expect("it was found by that")
    }

    fn metadata(&self) -> Result<Vec<u8>> {
        let read = || {
            let mut archive = zip::ZipArchive::new(File::open(&self.path)?)?;
            let is_metadata =
                |name: &str| name.strip_suffix(".dist-info/METADATA").is_some_and(|it| !it.contains('/'));
            for index in (0..archive.len()).rev() {
                let mut entry = archive.by_index(index)?;
                if is_metadata(&String::from_utf8_lossy(entry.name_raw())) {
                    let mut bytes = Vec::new();
                    entry.read_to_end(&mut bytes)?;
                    return Ok(bytes);
                }
            }
            bail!("it has no METADATA")
        };
        read().with_context(|| format!("cannot read {}", self.name))
    }
}

/// The stage that makes the wheel which this one checks, or else this one.
pub fn unchecked(stage: &Arc<Stage>) -> &Arc<Stage> {
    let mut src = stage.script().into_iter().flat_map(|script| &script.src);
    let checked = src.find(|(folder, _)| folder == Path::new(CHECKED_WHEEL));
    checked.and_then(|(_, tree)| tree.stage()).map_or(stage, unchecked)
}

/// Whether a link at this path in a tree leads out of that tree, by its names alone.
fn leads_out(link: &Path, target: &Path) -> bool {
    let end = without_dots(&link.parent().unwrap_or(link).join(target));
    end.is_absolute() || end.starts_with("..")
}

/// This stage and all that it depends on, each once and the nearest first.
fn lineage(stage: &Arc<Stage>) -> Vec<&Arc<Stage>> {
    let (mut all, mut seen) = (vec![stage], std::collections::HashSet::new());
    let mut next = 0;
    while let Some(&stage) = all.get(next) {
        all.extend(stage.dependencies().into_iter().filter(|it| seen.insert(it.identity)));
        next += 1;
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_are_followed_by_name() {
        for (target, expected) in [("b", false), ("../c", false), ("../../top/c", true), ("/etc", true)] {
            assert_eq!(leads_out("a/link".as_ref(), target.as_ref()), expected, "{target}");
        }
    }

    #[test]
    fn a_wheel_suits_the_pythons_of_its_tag() {
        for (tag, expected) in [
            ("py2.py3-none", "cp39 cp311 cp313t pypy310_pp73"),
            ("cp311-cp311", "cp311"),
            ("cp313-cp313", ""),
            ("cp313-cp313t", "cp313t"),
            ("cp310-abi3", "cp311"),
            ("cp310-abi3.abi3t", "cp311 cp313t"),
            ("cp313-none", "cp313t"),
            ("pp310-pypy310_pp73", "pypy310_pp73"),
        ] {
            let wheel = WheelFile { path: PathBuf::new(), name: format!("a-1-{tag}-linux_x86_64.whl") };
            let suited =
                ["cp39", "cp311", "cp313t", "pypy310_pp73"].into_iter().filter(|abi| wheel.suits(abi));
            assert_eq!(suited.collect::<Vec<_>>().join(" "), expected, "{tag}");
        }
    }
}
