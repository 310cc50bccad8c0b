//! Paths, read by their names alone.

use std::path::{Component, Path, PathBuf};

use anyhow::{Result, bail};

use crate::problem;

/// With each `..` taking the name before it, as if there were no links.
pub fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components().filter(|part| *part != Component::CurDir) {
        if part == Component::ParentDir && plain.file_name().is_some() {
            plain.pop();
        } else {
            plain.push(part);
        }
    }
    plain
}

/// A path inside a tree, with no `.` in it. It is empty for the tree itself.
pub fn inner_path(text: &str) -> Result<PathBuf> {
    let parts = Path::new(text).components().filter(|part| *part != Component::CurDir);
    if text.contains('\0') || parts.clone().any(|part| !matches!(part, Component::Normal(_))) {
        bail!(problem!("{text:?} leaves its tree").hint("use a relative path with no `..`"));
    }
    Ok(parts.collect())
}
