//! The parts of a project that its default build does not use.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Folders whose code a default build leaves alone.
const ASIDE: [&str; 16] = [
    "doc",
    "docs",
    "example",
    "examples",
    "samples",
    "test",
    "tests",
    "testing",
    "bench",
    "benches",
    "fuzz",
    "fixtures",
    "benchmarks",
    "ci",
    "dist",
    "wheelhouse",
];

/// Whether a default build leaves a path alone. A hidden file counts by its folder.
pub fn is_aside(path: &Path) -> bool {
    let is_hidden = |name: &OsStr| name.as_bytes().starts_with(b".");
    path.iter().any(|name| ASIDE.iter().any(|it| name == *it)) || path.iter().rev().skip(1).any(is_hidden)
}
