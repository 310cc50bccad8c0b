//! The parsers of this crate that are fuzzed.

use engine_base::fuzz::Named;

pub const TARGETS: &[Named] = &[("steps", crate::step::stored::fuzz), ("ninja", crate::step::ninja::fuzz)];

#[cfg(test)]
#[path = "../../fuzz/mutation.rs"]
mod mutation;
