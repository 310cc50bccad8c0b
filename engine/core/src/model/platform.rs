//! The machines that a stage may be built for, and what their systems have, by age.
//!
//! The facts are those of auditwheel 6.8's policy. A *level* is the N of glibc 2.N and of `manylinux_2_N`.

use anyhow::{Result, bail};
use bincode::{Decode, Encode};
use engine_base::problem;

/// Linux on one kind of processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub enum Platform {
    X86_64,
    Aarch64,
}

/// The levels that have a policy. Above these, glibc's own version is the level.
const LEVELS: [u32; 16] = [5, 12, 17, 24, 26, 27, 28, 31, 34, 35, 36, 37, 38, 39, 40, 41];

/// For each family of symbol versions, the newest one that each level brings.
type Versions = [(&'static str, &'static [(u32, &'static str)]); 5];

#[rustfmt::skip]
const X86_64: Versions = [
    ("GLIBCXX", &[(5, "3.4.8"), (12, "3.4.13"), (17, "3.4.19"), (24, "3.4.22"), (27, "3.4.24"),
        (31, "3.4.28"), (34, "3.4.29"), (35, "3.4.30"), (39, "3.4.33")]),
    ("CXXABI", &[(5, "1.3.1"), (12, "1.3.3"), (17, "1.3.7"), (24, "1.3.10"), (27, "1.3.11"),
        (31, "1.3.12"), (34, "1.3.13"), (39, "1.3.15")]),
    ("GCC", &[(5, "4.2.0"), (12, "4.3.0"), (17, "4.8.0"), (27, "7.0.0"), (35, "12.0.0"), (39, "14.0.0")]),
    ("ZLIB", &[(12, "1.2.2.4"), (17, "1.2.5.2"), (27, "1.2.9"), (37, "1.2.12")]),
    ("LIBATOMIC", &[(24, "1.2")]),
];

#[rustfmt::skip]
const AARCH64: Versions = [
    ("GLIBCXX", &[(17, "3.4.19"), (24, "3.4.22"), (26, "3.4.24"),
        (31, "3.4.28"), (34, "3.4.29"), (35, "3.4.30"), (39, "3.4.33")]),
    ("CXXABI", &[(17, "1.3.7"), (24, "1.3.10"), (26, "1.3.11"),
        (31, "1.3.12"), (34, "1.3.13"), (39, "1.3.15")]),
    ("GCC", &[(17, "4.7.0"), (26, "7.0.0"), (34, "11.0"), (39, "14.0.0")]),
    ("ZLIB", &[(17, "1.2.5.2"), (27, "1.2.9"), (37, "1.2.12")]),
    ("LIBATOMIC", &[(17, "1.0"), (24, "1.2")]),
];

/// Versions that are not numbers.
const NAMED: [(u32, &str); 3] = [(17, "CXXABI_TM_1"), (24, "CXXABI_FLOAT128"), (36, "GLIBC_ABI_DT_RELR")];

impl Platform {
    /// The one that engine itself runs on.
    pub const HOST: Self = if cfg!(target_arch = "aarch64") { Self::Aarch64 } else { Self::X86_64 };

    pub const ALL: [Self; 2] = [Self::X86_64, Self::Aarch64];

    /// The value of an `arch` argument.
    pub fn parse(arch: Option<&str>) -> Result<Self> {
        let Some(arch) = arch else { return Ok(Self::HOST) };
        match Self::ALL.into_iter().find(|it| it.arch() == arch) {
            Some(platform) => Ok(platform),
            None => bail!(
                problem!("`arch` is {arch:?}").hint("write \"x86_64\" or \"aarch64\", as `uname -m` does")
            ),
        }
    }

    /// Whether its programs need an emulator here.
    pub fn is_foreign(self) -> bool {
        self != Self::HOST
    }

    /// As an image names it.
    pub fn in_images(self) -> &'static str {
        match self {
            Self::X86_64 => "amd64",
            Self::Aarch64 => "arm64",
        }
    }

    pub fn elf_machine(self) -> u16 {
        match self {
            Self::X86_64 => object::elf::EM_X86_64,
            Self::Aarch64 => object::elf::EM_AARCH64,
        }
    }

    /// Where its programs ask for glibc's loader.
    pub fn loader(self) -> &'static str {
        match self {
            Self::X86_64 => "/lib64/ld-linux-x86-64.so.2",
            Self::Aarch64 => "/lib/ld-linux-aarch64.so.1",
        }
    }

    /// As `uname -m` names it.
    pub fn arch(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
        }
    }

    /// As conda names it.
    pub fn subdir(self) -> &'static str {
        match self {
            Self::X86_64 => "linux-64",
            Self::Aarch64 => "linux-aarch64",
        }
    }

    /// The first level whose systems all have a symbol version, such as `GLIBCXX_3.4.26`.
    pub fn level_with(self, version: &str) -> Option<u32> {
        let versions = if self == Self::Aarch64 { &AARCH64 } else { &X86_64 };
        let numbers =
            |text: &str| text.split('.').map(|part| part.parse().ok()).collect::<Option<Vec<u32>>>();
        if let Some((level, _)) = NAMED.iter().find(|(_, name)| *name == version) {
            return Some(*level);
        }
        let (family, number) = version.split_once('_').unwrap_or((version, ""));
        if family == "GLIBC" {
            let [2, minor, ..] = numbers(number)?[..] else { return None };
            return Some(LEVELS.into_iter().find(|level| *level >= minor).unwrap_or(minor));
        }
        let Some((_, steps)) = versions.iter().find(|(name, _)| *name == family) else { return Some(0) };
        let number = Some(numbers(number)?);
        steps.iter().find(|(_, newest)| number <= numbers(newest)).map(|(level, _)| *level)
    }
}
