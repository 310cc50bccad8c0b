//! How a parser is fuzzed. `scripts/fuzz` guides its input by coverage, and `mutation` tries it in CI.
//!
//! An input that once broke a parser stays among its samples, each of which is a test.

type Check = Box<dyn Fn(&[u8]) + Send + Sync>;
pub type Named = (&'static str, fn() -> Target);

pub struct Target {
    pub seeds: Vec<Vec<u8>>,
    /// It panics if the parser does, or if the parser breaks one of its rules.
    pub check: Check,
}

impl Target {
    pub fn bytes(seeds: &[impl AsRef<[u8]>], check: impl Fn(&[u8]) + Send + Sync + 'static) -> Self {
        Self { seeds: seeds.iter().map(|seed| seed.as_ref().to_vec()).collect(), check: Box::new(check) }
    }

    pub fn texts(seeds: &[&str], check: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self::bytes(seeds, move |input| check(&String::from_utf8_lossy(input)))
    }
}

#[cfg(any(test, fuzzing))]
pub const TARGETS: &[Named] = &[("elf", crate::elf::fuzz)];

#[cfg(test)]
#[path = "../../fuzz/mutation.rs"]
mod mutation;
