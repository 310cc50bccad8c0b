//! What a stage looked for in vain. Where the host has it, the sandbox hid it, and the user is told.
//!
//! Three witnesses report: a step's failed `lookups`, the stage's `log`, and the counters of its
//! `network`. They give names, which hold on any machine.
//! None of it reaches a key or an output.

use std::collections::BTreeSet;

use bincode::{Decode, Encode};

pub use self::log::in_log;
pub use self::lookups::Lookups;
pub use self::network::{Attempts, Counters};

mod log;
mod lookups;
mod network;

/// It is stored with steps and results, so a new variant goes last.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub enum Sought {
    /// As in `#include`.
    Header(String),
    /// As for `-l`.
    Library(String),
    /// As pkg-config or CMake's `find_package` knows it.
    Package(String),
    Program(String),
    Network,
    /// The second of two headers, which gcc takes for the first.
    TwinHeaders(String, String),
    /// A warning about the output, in words.
    Caveat(String),
    /// Something that the output may lack: its name in `without`, and what happened.
    Gap(String, String),
}

pub type Wants = BTreeSet<Sought>;

/// Build systems look for dozens of programs that make no difference. Without one of these, code is left out.
fn shapes_a_build(program: &str) -> bool {
    const PROGRAMS: [&str; 9] =
        ["gfortran", "nvcc", "hipcc", "mpicc", "nasm", "yasm", "swig", "protoc", "cargo"];
    PROGRAMS.contains(&program)
}

impl Sought {
    pub fn name(&self) -> &str {
        match self {
            Self::Header(name) | Self::Library(name) | Self::Package(name) | Self::Program(name) => name,
            Self::Network => "network",
            Self::TwinHeaders(..) => "times",
            Self::Caveat(_) => "",
            Self::Gap(name, _) => name,
        }
    }
}

/// The package names among pkg-config's arguments, which may hold versions too: `a >= 1, b`.
pub fn packages_in(arguments: &[Vec<u8>]) -> Wants {
    let texts = arguments.iter().skip(1).filter_map(|word| str::from_utf8(word).ok());
    let words =
        texts.filter(|text| !text.starts_with('-')).flat_map(|text| text.split([' ', ',', '<', '>', '=']));
    let names = words.filter(|word| word.starts_with(char::is_alphabetic) && !word.contains('/'));
    names.map(|name| Sought::Package(name.to_owned())).collect()
}
