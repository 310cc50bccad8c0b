//! Installing unpacked packages for one prefix. Only files that name the prefix are read or written.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use engine_base::problem;
use engine_store::{Digest, Node, Store};

use super::layout::assemble;
use super::package::{Placeholder, Unpacked};
use super::relocate;
use crate::model::{Package, Platform};
use crate::tools::pinned::inventory::{self, Listed};
use crate::tools::pinned::prefix::entry_point;

/// Where packages are installed.
#[derive(Clone, Copy)]
pub(super) struct Target<'a> {
    pub store: &'a Store,
    pub platform: Platform,
    pub prefix: &'a str,
}

/// Files and links, each with its path.
type Leaves = Vec<(PathBuf, Node)>;

/// `pins` and `packages` are in one order.
pub(super) fn compose(target: Target, pins: &[Package], packages: &[Unpacked]) -> Result<Digest> {
    let python = packages.iter().find(|package| package.name == "python");
    let (mut leaves, mut listed) = (Vec::new(), Vec::new());
    for (pin, package) in pins.iter().zip(packages) {
        let mut files = files(target, package, |_| true)?;
        if package.is_noarch_python {
            let Some(python) = python else {
                let problem = problem!("the conda package `{}` needs Python", package.name);
                bail!(problem.hint("add `python` to `conda`").misuse());
            };
            adapt_to_python(target, package, python, &mut files)?;
        }
        listed.extend(Listed::of(pin, &files));
        leaves.extend(files);
    }
    leaves.push(inventory::file(target.store, &listed)?);
    leaves.extend(plain_names(target.platform, &leaves));
    leaves.extend(zlib_for_llvm(&leaves));
    make_archives_reproducible(target.store, target.prefix, &mut leaves)?;
    assemble(target.store, leaves)
}

/// The files of a package that `admit` accepts, with the prefix written into them.
pub(super) fn files(target: Target, package: &Unpacked, admit: impl Fn(&Path) -> bool) -> Result<Leaves> {
    let Target { store, prefix, .. } = target;
    let placeholders: HashMap<_, _> =
        package.placeholders.iter().filter(|it| !it.text.is_empty()).map(|it| (&*it.file, it)).collect();
    let mut leaves = store.leaves(package.files)?;
    leaves.retain(|(path, _)| admit(path));
    for (path, node) in &mut leaves {
        let (Some(Placeholder { text, is_binary, is_packed, .. }), Node::File { digest, executable, .. }) =
            (placeholders.get(&**path), &*node)
        else {
            continue;
        };
        let bytes = store.read(*digest)?;
        let bytes = if *is_packed { zstd::decode_all(&bytes[..])? } else { bytes };
        let bytes = match is_binary {
            false => relocate::in_text(&bytes, text, prefix),
            true => relocate::in_binary(bytes, text, prefix).ok_or_else(|| {
                let (name, room) = (&package.name, text.len());
                problem!("the conda package `{name}` has room for a path of {room} bytes, not {prefix}")
                    .hint("give the toolchain a shorter name")
                    .misuse()
            })?,
        };
        *node = store.put_file(&bytes, *executable)?;
    }
    Ok(leaves)
}

fn adapt_to_python(target: Target, package: &Unpacked, python: &Unpacked, files: &mut Leaves) -> Result<()> {
    let Target { store, prefix, .. } = target;
    let series = python.version.split('.').take(2).collect::<Vec<_>>().join(".");
    let modules = python.site_packages.clone().unwrap_or(format!("lib/python{series}/site-packages"));
    for (path, _) in files.iter_mut() {
        for (from, to) in [("site-packages", &*modules), ("python-scripts", "bin")] {
            if let Ok(rest) = path.strip_prefix(from) {
                *path = Path::new(to).join(rest);
            }
        }
    }
    for [command, module, function] in &package.entry_points {
        let script = entry_point(&format!("{prefix}/bin/python{series}"), module, function);
        files.insert(0, (Path::new("bin").join(command), store.put_file(script.as_bytes(), true)?));
    }
    Ok(())
}

/// Links such as `cc` and `ar` for a compiler whose programs all start with the name of their target.
/// Python brings such a linker too, which without a compiler must not hide the host's.
fn plain_names(platform: Platform, leaves: &[(PathBuf, Node)]) -> Leaves {
    let names: Vec<_> = leaves.iter().filter_map(|(path, _)| path.to_str()?.strip_prefix("bin/")).collect();
    let target = format!("{}-conda-linux-gnu-", platform.arch());
    if !names.contains(&&*format!("{target}gcc")) {
        return Vec::new();
    }
    let link =
        |name: &&str| Some((Path::new("bin").join(name.strip_prefix(&target)?), Node::Link(name.into())));
    names.iter().filter_map(link).collect()
}

/// Under a build script, cargo has rustc load a second copy of LLVM, whose run path does not lead to conda's zlib.
fn zlib_for_llvm(leaves: &[(PathBuf, Node)]) -> Option<(PathBuf, Node)> {
    let is_llvm =
        |path: &Path| path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"libLLVM"));
    let (copy, _) = leaves.iter().find(|(path, _)| path.starts_with("lib/rustlib") && is_llvm(path))?;
    Some((copy.with_file_name("libz.so.1"), Node::Link("../../../libz.so.1".into())))
}

/// conda's binutils write the current time into an archive's index unless they are given `-D`.
fn make_archives_reproducible(store: &Store, prefix: &str, leaves: &mut Leaves) -> Result<()> {
    let mut scripts = Vec::new();
    for (path, node) in leaves.iter_mut() {
        let Some(name) = path.to_str().and_then(|path| path.strip_prefix("bin/")) else { continue };
        let tool = name.split_once("-conda-linux-gnu-").map(|(_, tool)| tool);
        if matches!(tool, Some("ar" | "ranlib" | "strip" | "objcopy")) && matches!(node, Node::File { .. }) {
            // As deep as `bin`, since the program finds its libraries and plug-ins from there.
            let moved = format!("libexec/{name}");
            let script = format!("#!/bin/sh\nexec {prefix}/{moved} \"$@\" -D\n");
            scripts.push((std::mem::replace(path, moved.into()), store.put_file(script.as_bytes(), true)?));
        }
    }
    leaves.extend(scripts);
    Ok(())
}
