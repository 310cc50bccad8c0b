//! Wheels for systems with musl. They are promised only that C library and zlib (PEP 656, and auditwheel's policy).

use std::path::Path;

use anyhow::{Result, bail};
use engine_base::problem;
use engine_core::model::Job;
use engine_store::Node;
use regex_lite::Regex;

use super::contents::leaf;
use super::held::Held;
use super::needs::Member;
use super::{native, policy};
use crate::warning::Warning;

pub(super) fn is_allowed(name: &str) -> bool {
    name == "libz.so.1"
}

fn is_glibc(name: &str) -> bool {
    leaf(name) == "libc.so.6" || policy::is_loader(leaf(name))
}

/// The N of musl 1.N, if the wheel's files were built where that is the C library.
pub(super) fn version(held: &Held, machine: &str, job: &Job) -> Result<Option<u32>> {
    if held.files.iter().any(|it| it.elf.needed().any(is_glibc)) {
        return Ok(None);
    }
    let asks = held.files.iter().any(|it| it.elf.needed().any(|name| policy::is_musl(leaf(name))));
    let pattern = Regex::new(r"\x001\.([1-9])\.\d+\x00")?;
    for view in &job.libraries.views {
        let find = |path: &str| job.store.find(view.tree, Path::new(path), Some("/".as_ref()));
        // A file that names no C library is for that of its system.
        let has_glibc = policy::loader(machine).map(find).transpose()?.flatten().is_some();
        if let Some(Node::File { digest, .. }) =
            find(&format!("/lib/ld-musl-{machine}.so.1"))?.filter(|_| asks || !has_glibc)
        {
            let loader = job.store.read(digest)?;
            return Ok(pattern.captures(&String::from_utf8_lossy(&loader)).and_then(|it| it[1].parse().ok()));
        }
    }
    Ok(None)
}

/// The platform tag.
pub(super) fn platform(
    members: &[Member],
    machine: &str,
    minor: u32,
    has_manylinux: bool,
    job: &Job,
) -> Result<String> {
    if has_manylinux {
        bail!(
            problem!("`manylinux` is given, but the wheel is built for musl").hint("leave `manylinux` out")
        );
    }
    for member in members {
        let glibc =
            member.elf.needed().find(|name| is_glibc(name)).map(|name| format!("{name}, which is glibc's"));
        let newer =
            native::x86_level(&member.file.source).map(|level| format!("an x86-64-v{level} processor"));
        if let Some(what) = glibc.or(newer) {
            (job.warn)(&Warning::NoManylinux { file: &member.name, what: &what, machine });
            return Ok(format!("linux_{machine}"));
        }
    }
    Ok(format!("musllinux_1_{minor}_{machine}"))
}
