//! Which conda package each library of a toolchain comes from. It is a file in the toolchain's tree, so it
//! goes wherever that does.

use std::path::PathBuf;

use anyhow::{Context, Result};
use engine_store::{Digest, Node, Store};
use serde::{Deserialize, Serialize};

use crate::model::{Package, is_library};

/// The number is the format's version.
const PATH: &str = "share/engine/libraries-1.json";

#[derive(Serialize, Deserialize)]
pub struct Listed {
    pub package: Package,
    pub libraries: Vec<PathBuf>,
    /// The Python packages that it installs.
    pub distributions: Vec<String>,
}

impl Listed {
    /// `None` if the package has no library.
    pub(super) fn of(package: &Package, files: &[(PathBuf, Node)]) -> Option<Self> {
        let libraries = files.iter().filter(|(path, node)| {
            matches!(node, Node::File { .. })
                && path.to_str().is_some()
                && path.file_name().is_some_and(is_library)
        });
        let libraries: Vec<_> = libraries.map(|(path, _)| path.clone()).collect();
        let entries = files
            .iter()
            .filter_map(|(path, _)| path.to_str()?.split_once("site-packages/")?.1.split('/').next());
        let mut distributions: Vec<_> = entries.filter_map(distribution).map(|(name, _)| name).collect();
        distributions.dedup();
        (!libraries.is_empty()).then(|| Self { package: package.clone(), libraries, distributions })
    }
}

pub(super) fn file(store: &Store, all: &[Listed]) -> Result<(PathBuf, Node)> {
    Ok((PATH.into(), store.put_file(&serde_json::to_vec(all)?, false)?))
}

pub fn read(store: &Store, toolchain: Digest) -> Result<Vec<Listed>> {
    let Some(Node::File { digest, .. }) = store.find(toolchain, PATH.as_ref(), None)? else {
        return Ok(Vec::new());
    };
    serde_json::from_slice(&store.read(digest)?).with_context(|| format!("cannot read a toolchain's {PATH}"))
}

/// The name and version of the Python package that an entry of site-packages describes.
pub fn distribution(entry: &str) -> Option<(String, String)> {
    let mut parts = entry.strip_suffix(".dist-info").or(entry.strip_suffix(".egg-info"))?.split('-');
    let (name, version) = (normalise(parts.next()?)?, parts.next()?);
    version.parse::<pep440_rs::Version>().ok().map(|_| (name, version.to_owned()))
}

/// A project's name as indexes spell it.
pub fn normalise(name: &str) -> Option<String> {
    Some(name.parse::<pep508_rs::PackageName>().ok()?.to_string()).filter(|name| !name.is_empty())
}
