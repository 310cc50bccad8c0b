//! Requirements that have no wheel. pip would run their `setup.py` outside the sandbox, so it only ever gets the
//! wheels that stages have built of them.

use std::path::PathBuf;

use anyhow::{Context, Result};
use engine_core::model::Package;
use engine_core::tools::pinned::Built;
use engine_store::{Digest, Store};
use pep508_rs::VersionOrUrl;

use crate::file_name::version_of;
use crate::index::Index;
use crate::requirement::parse;

/// The wheel in a stage's output.
pub(super) fn wheel_in(store: &Store, output: Digest) -> Result<PathBuf> {
    let tree = store.tree(output)?;
    let name =
        tree.keys().find(|it| it.as_encoded_bytes().ends_with(b".whl")).context("its stage made no wheel")?;
    Ok(store.mountable(output)?.join(name))
}

/// The sdist to build after pip has failed and `said` so. One from `keep` is preferred, and any other has no hash yet.
pub(super) fn to_build(index: &Index, said: &str, keep: &[Package], built: &Built) -> Option<Package> {
    let wanted = |line: &str, words: &str| parse(line.split_once(words)?.1.trim()).ok();
    let missing =
        said.lines().filter_map(|line| Some((wanted(line, "No matching distribution found for ")?, true)));
    // If it has tried several versions of a package, pip tells only what each depends on.
    let involved = said.lines().filter_map(|line| Some((wanted(line, " depends on ")?, false)));
    let mut asked = Vec::new();
    missing.chain(involved).find_map(|(requirement, is_missing)| {
        let name = requirement.name.to_string();
        if asked.contains(&name) {
            return None;
        }
        asked.push(name.clone());
        let fits = |version: &pep440_rs::Version| match &requirement.version_or_url {
            Some(VersionOrUrl::VersionSpecifier(range)) => range.contains(version),
            _ => true,
        };
        // What a failed index has is not known, and `complaint` tells of that.
        let files = index.choices(&name).ok()?.into_iter();
        let files = files.filter_map(|file| Some((version_of(&file).filter(fits)?, file)));
        let (wheels, sdists): (Vec<_>, Vec<_>) = files.partition(|(_, file)| file.ends_with(".whl"));
        let is_built = |file: &str| built.keys().any(|it| it.file == file);
        if (!is_missing && !wheels.is_empty()) || sdists.iter().any(|(_, file)| is_built(file)) {
            return None;
        }
        let kept = keep.iter().find(|pin| sdists.iter().any(|(_, file)| *file == pin.file)).cloned();
        let (version, file) = sdists.into_iter().max_by_key(|it| (!it.0.any_prerelease(), it.clone()))?;
        kept.or(Some(Package { name, version: version.to_string(), file, sha256: String::new() }))
    })
}
