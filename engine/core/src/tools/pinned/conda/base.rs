//! The shell, the utilities and the C library that a stage with conda tools has in place of the host's.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use engine_store::{Node, Store};

use super::environment::{Target, files};
use super::layout::assemble;
use super::package::Unpacked;
use crate::model::{Base, Platform};

/// The packages whose programs appear in `/usr/bin`.
pub(super) const UTILITIES: [&str; 13] = [
    "bash",
    "bzip2",
    "coreutils",
    "diffutils",
    "findutils",
    "gawk",
    "grep",
    "gzip",
    "patch",
    "sed",
    "tar",
    "which",
    "xz-tools",
];

/// Where they are installed. No compiler or build system looks here, so none finds their libraries.
const PREFIX: &str = "/usr/libexec/pinned";

/// Thousands of files that no build reads.
const LEFT_OUT: [&str; 6] = ["include", "man", "share/doc", "share/info", "share/man", "share/terminfo"];

/// Parts of the sysroot, and where glibc looks for them.
const FROM_SYSROOT: [(&str, &str); 9] = [
    ("lib64", "lib64"),
    ("usr/lib64/gconv", "usr/lib64/gconv"),
    ("usr/lib64/locale/C.utf8", "usr/lib/locale/C.utf8"),
    ("usr/lib/locale/C.utf8", "usr/lib/locale/C.utf8"),
    ("usr/bin/getconf", "usr/bin/getconf"),
    ("usr/bin/getent", "usr/bin/getent"),
    ("usr/bin/iconv", "usr/bin/iconv"),
    ("usr/bin/ldd", "usr/bin/ldd"),
    ("usr/bin/locale", "usr/bin/locale"),
];

pub(super) fn compose(store: &Store, platform: Platform, packages: &[Unpacked]) -> Result<Base> {
    let name = format!("sysroot_{}", platform.subdir());
    let sysroot =
        packages.iter().find(|it| it.name == name).with_context(|| format!("{name} is not pinned"))?;
    let link = |path: &str, target: &str| (PathBuf::from(path), Node::Link(target.into()));

    let mut utilities = vec![link("bin", "usr/bin")];
    for package in packages.iter().filter(|package| package.name != name) {
        let is_needed = |path: &Path| !LEFT_OUT.iter().any(|folder| path.starts_with(folder));
        for (path, node) in files(Target { store, platform, prefix: PREFIX }, package, is_needed)? {
            let installed = Path::new(PREFIX).join(&path);
            if path.parent() == Some("bin".as_ref()) && UTILITIES.contains(&&*package.name) {
                utilities.push((Path::new("usr").join(&path), Node::Link(installed.clone())));
                utilities.extend(path.ends_with("bash").then(|| link("usr/bin/sh", "bash")));
            }
            utilities.push((installed.strip_prefix("/")?.to_owned(), node));
        }
    }

    let mut libraries = Vec::new();
    for (path, node) in store.leaves(sysroot.files)? {
        // It lies in TARGET/sysroot.
        let path: PathBuf = path.components().skip(2).collect();
        for (from, to) in FROM_SYSROOT {
            if let Ok(rest) = path.strip_prefix(from) {
                libraries.push((Path::new(to).join(rest), node.clone()));
            }
        }
    }
    // Programs for Arm ask for their loader in `/lib`.
    libraries.push(link("lib", "lib64"));
    for library in ["libgcc_s.so.1", "libstdc++.so.6"] {
        libraries.push(link(&format!("lib64/{library}"), &format!("{PREFIX}/lib/{library}")));
    }
    Ok(Base {
        utilities: assemble(store, utilities)?,
        libraries: assemble(store, libraries)?,
        glibc: sysroot.version.split('.').map_while(|number| number.parse().ok()).collect(),
    })
}
