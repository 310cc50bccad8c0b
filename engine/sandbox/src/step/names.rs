//! What engine takes a program for, by its name.

use super::kernel::Image;
use super::path::{base_name, show};
use crate::layout::JOBSERVER;

/// Under any prefix that ends in `-`, and any version suffix, if the program is the real one.
const COMPILERS: &[&str] = &[
    "cc",
    "c++",
    "c89",
    "c99",
    "cpp",
    "gcc",
    "g++",
    "clang",
    "clang++",
    "icc",
    "icpc",
    "icx",
    "icpx",
    "nvc",
    "nvc++",
    "nvcc",
    "hipcc",
    "ptxas",
    "nvlink",
    "fatbinary",
    "gfortran",
    "f77",
    "f95",
    "flang",
    "flang-new",
    "ifort",
    "ifx",
    "nvfortran",
    "as",
    "nasm",
    "yasm",
    "ld",
    "ld.bfd",
    "ld.gold",
    "ld.lld",
    "lld",
    "ar",
    "ranlib",
    "strip",
    "objcopy",
];

/// The programs that do most of nvcc's work. The others are quick, or have new input whenever one of these has.
pub(super) const PARTS: &[&str] = &["cicc", "ptxas", "cudafe++"];

/// These read any variable that their input names, so none can be hidden from them.
pub(super) const TRANSLATORS: &[&str] = &["cython", "rustc"];

pub(super) const INTERPRETERS: &[&str] =
    &["sh", "bash", "dash", "python", "pypy", "perl", "ruby", "tclsh", "node", "lua"];

/// They act on the times of files, and their own commands are the steps.
pub(super) const BUILD_TOOLS: &[&str] = &["make", "gmake", "ninja"];

/// Whether a compiler's name has no prefix, or a target's such as `aarch64-linux-gnu-`.
pub(super) fn is_plain_name(name: &str) -> bool {
    let bare = unversioned(name);
    is_compiler(name) && (!bare.contains('-') || COMPILERS.contains(&bare) || bare.matches('-').count() > 1)
}

pub(super) fn is_cmake(name: &str) -> bool {
    unversioned(name) == "cmake"
}

pub(super) fn unversioned(name: &str) -> &str {
    name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.' || c == '-')
}

pub fn is_compiler(name: &str) -> bool {
    is_among(name, COMPILERS)
}

/// Whether it is a build tool that takes no slots from engine's jobserver.
pub(super) fn runs_jobs_on_its_own(image: &Image) -> bool {
    let has_jobserver = |text: &Vec<u8>| text.starts_with(b"MAKEFLAGS=") && show(text).contains(JOBSERVER);
    let sets_jobs = |argument: &Vec<u8>| argument.starts_with(b"-j") || argument.starts_with(b"--jobs");
    match &*show(base_name(&image.file)) {
        "xargs" => image.arguments.iter().any(|it| it.starts_with(b"-P") || it.starts_with(b"--max-procs")),
        name => {
            BUILD_TOOLS.contains(&name)
                && (!image.variables.iter().any(has_jobserver) || image.arguments.iter().any(sets_jobs))
        }
    }
}

pub(super) fn is_git(file: &[u8]) -> bool {
    base_name(file) == b"git"
}

pub(super) fn is_pkg_config(file: &[u8]) -> bool {
    is_among(&show(base_name(file)), &["pkg-config", "pkgconf"])
}

pub(super) fn is_among(name: &str, known: &[&str]) -> bool {
    [name, unversioned(name)].iter().any(|name| {
        known
            .iter()
            .any(|it| name.strip_suffix(it).is_some_and(|prefix| prefix.is_empty() || prefix.ends_with('-')))
    })
}

pub(super) fn is_ninja(image: &Image) -> bool {
    base_name(&image.file) == b"ninja"
}
