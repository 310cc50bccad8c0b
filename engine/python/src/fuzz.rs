//! The parsers of this crate that are fuzzed.

use engine_base::fuzz::Named;

pub const TARGETS: &[Named] = &[
    ("index-pages", crate::index::page::fuzz),
    ("pip-settings", crate::index::pip::fuzz),
    ("requirement-files", crate::wheel::requirement_file::fuzz),
];

#[cfg(test)]
#[path = "../../fuzz/mutation.rs"]
mod mutation;
