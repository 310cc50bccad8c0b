//! The shell, the utilities and the C library that a stage with conda tools has in place of the host's.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use engine_store::{Digest, Node, Store};

use super::environment::{Target, files};
use super::layout::assemble;
use super::package::Unpacked;
use super::relocate;
use crate::model::{Base, Package, Platform, Prefix};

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

/// Beside another processor's system: the libraries of this one. The name is as long as `/lib64`.
const NATIVE_LIBRARIES: &str = ".host";

type Leaves = Vec<(PathBuf, Node)>;

/// `pins` and `packages` are in one order.
pub(super) fn compose(
    store: &Store,
    platform: Platform,
    pins: &[Package],
    packages: &[Unpacked],
) -> Result<Base> {
    let sysroot = |platform: Platform| {
        let name = format!("sysroot_{}", platform.subdir());
        packages.iter().find(|it| it.name == name).with_context(|| format!("{name} is not pinned"))
    };
    let others = pins.iter().zip(packages).filter(|(pin, _)| !pin.name.starts_with("sysroot_"));
    let (foreign, native): (Vec<_>, Vec<_>) = others.partition(|(pin, _)| {
        platform.is_foreign() && pin.file.starts_with(&format!("{}/", platform.subdir()))
    });
    let mut utilities = if platform.is_foreign() { renamed_machine(store, platform)? } else { Vec::new() };
    utilities.push(link("bin", "usr/bin"));
    for (_, package) in &native {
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

    let mut libraries = system(store, sysroot(platform)?)?;
    // Programs for Arm ask for their loader in `/lib`.
    libraries.push(link("lib", "lib64"));
    for name in ["libgcc_s.so.1", "libstdc++.so.6"] {
        if !platform.is_foreign() {
            libraries.push(link(&format!("lib64/{name}"), &format!("{PREFIX}/lib/{name}")));
            continue;
        }
        for (folder, from) in [("lib64", &foreign), (NATIVE_LIBRARIES, &native)] {
            for (_, package) in from {
                let found = store.find(package.files, &Path::new("lib").join(name), None)?;
                libraries.extend(found.map(|node| (Path::new(folder).join(name), node)));
            }
        }
    }
    if platform.is_foreign() {
        libraries.extend(native_system(store, sysroot(Platform::HOST)?)?);
    }
    Ok(Base {
        utilities: assemble(store, utilities)?,
        libraries: assemble(store, libraries)?,
        glibc: sysroot(platform)?.version.split('.').map_while(|number| number.parse().ok()).collect(),
    })
}

fn link(path: &str, target: &str) -> (PathBuf, Node) {
    (path.into(), Node::Link(target.into()))
}

fn system(store: &Store, sysroot: &Unpacked) -> Result<Leaves> {
    let mut leaves = Vec::new();
    for (path, node) in store.leaves(sysroot.files)? {
        // It lies in TARGET/sysroot.
        let path: PathBuf = path.components().skip(2).collect();
        for (from, to) in FROM_SYSROOT {
            if let Ok(rest) = path.strip_prefix(from) {
                leaves.push((Path::new(to).join(rest), node.clone()));
            }
        }
    }
    Ok(leaves)
}

/// This processor's C library, with a loader that looks in [`NATIVE_LIBRARIES`]. So the system's usual folders hold
/// only what they would on the other machine, and no program needs a variable to find its libraries.
fn native_system(store: &Store, sysroot: &Unpacked) -> Result<Leaves> {
    let moved = |(path, node): (PathBuf, Node)| {
        Some((Path::new(NATIVE_LIBRARIES).join(path.strip_prefix("lib64").ok()?), node))
    };
    let mut leaves: Leaves = system(store, sysroot)?.into_iter().filter_map(moved).collect();
    let name = Path::new(Platform::HOST.loader()).file_name().unwrap_or_default();
    let found =
        store.find(assemble(store, leaves.clone())?, &Path::new(NATIVE_LIBRARIES).join(name), None)?;
    let Some(Node::File { digest, .. }) = found else { bail!("{} has no loader", sysroot.name) };
    let (usual, loader) = ("/lib64/\0/usr/lib64/\0", store.read(digest)?);
    let changed = relocate::in_text(&loader, usual, &usual.replacen("lib64", NATIVE_LIBRARIES, 1));
    ensure!(changed != loader, "the loader of {} does not look in /lib64", sysroot.name);
    leaves.push((Path::new("lib64").join(name), store.put_file(&changed, true)?));
    Ok(leaves)
}

/// The utilities that tell the processor.
fn renamed_machine(store: &Store, platform: Platform) -> Result<Leaves> {
    let (own, other) = (Platform::HOST.arch(), platform.arch());
    let uname = format!(
        "#!/bin/bash\nsaid=$({PREFIX}/bin/uname \"$@\") || exit\necho \"${{said//{own}/{other}}}\"\n"
    );
    let scripts = [("usr/bin/uname", uname), ("usr/bin/arch", format!("#!/bin/bash\necho {other}\n"))];
    scripts.iter().map(|(path, text)| Ok((path.into(), store.put_file(text.as_bytes(), true)?))).collect()
}

/// What this processor's programs need in an image for another. It comes from the emulator's toolchain.
pub(crate) fn under_image(store: &Store, emulator: &Prefix, image: Digest) -> Result<Digest> {
    let libraries = emulator.base.as_ref().context("the emulator has no C library")?.libraries;
    let mut layers = Vec::new();
    for path in [Platform::HOST.loader(), NATIVE_LIBRARIES].map(Path::new) {
        let node = store.find(libraries, path, None)?.context("the emulator has no C library")?;
        // The image may have a link on the way.
        let folder = store.real_path(image, path.parent().unwrap_or(path))?;
        layers.push(store.nest(&folder.join(path.file_name().unwrap_or_default()), node)?);
    }
    Ok(store.overlay(&layers)?)
}
