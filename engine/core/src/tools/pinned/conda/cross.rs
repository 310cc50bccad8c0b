//! A toolchain for another processor. Its libraries and its Python are that processor's. Its compilers and build tools
//! are this one's, lie in a folder of their own, and answer to their plain names.

use std::path::{Path, PathBuf};

use anyhow::Result;
use engine_base::text::quote;
use engine_store::{Digest, Node, Store};

use super::environment::{self, Target};
use super::package::Unpacked;
use super::{old_systems, relocate, solve};
use crate::model::{NATIVE, Package, PinnedTools, Platform};
use crate::tools::pinned::inventory;

/// The names for each compiler, and the libraries that its programs need. The first name is that of its cross form.
const COMPILERS: [(&[&str], &[&str]); 6] = [
    (&["gcc", "c-compiler"], &["libgcc", "libgomp"]),
    (&["gxx", "cxx-compiler"], &["libstdcxx", "libgomp"]),
    (&["gfortran", "fortran-compiler"], &["libgfortran5", "libgomp"]),
    (&["clang"], &["libgcc"]),
    (&["clangxx"], &["libstdcxx"]),
    (&["binutils", "ld"], &[]),
];

/// Packages whose programs make the same files on any processor.
const TOOLS: &str = "autoconf automake bash bison ccache cmake coreutils cuda-crt-tools cuda-cuobjdump cuda-nvcc-tools \
    cuda-nvdisasm cuda-nvvm-tools doxygen flex git gperf libtool lld m4 make mold nasm ninja patch patchelf perl \
    pkg-config pkgconf rust sccache swig unzip wget yasm zip";

/// The compilers' drivers, which `LIBRARY_PATH` does not steer when they are for another processor.
const DRIVERS: [&str; 7] = ["cc", "c++", "gcc", "g++", "gfortran", "clang", "clang++"];

/// With a native rustc, PyO3 and maturin do not ask Python. They want a folder with just one file of its settings.
const FOR_PYO3: &str = "share/pyo3";

#[derive(Default)]
pub(super) struct Wanted {
    pub own: Vec<String>,
    pub native: Vec<String>,
}

/// Which packages are to run on this machine. `NAME[subdir=…]` chooses for itself.
pub(super) fn split(tools: &PinnedTools) -> Result<Wanted> {
    let (mut wanted, subdir) = (Wanted::default(), tools.platform.subdir());
    for text in &tools.conda {
        let mut spec = solve::parse(text)?;
        let name = spec.name.as_exact().map_or(String::new(), |it| it.as_normalized().to_owned());
        let version = spec.version.as_ref().filter(|_| !name.ends_with("-compiler"));
        let called = |name: String| version.map_or(name.clone(), |version| format!("{name} {version}"));
        let stem =
            name.split("_impl_linux-").next().and_then(|it| it.split("_linux-").next()).unwrap_or(&name);
        let compiler = COMPILERS.iter().find(|(names, _)| names.contains(&stem));
        if !tools.platform.is_foreign() {
            wanted.own.push(text.clone());
        } else if let Some(chosen) = spec.subdir.clone() {
            spec.subdir = None;
            if chosen == subdir { &mut wanted.own } else { &mut wanted.native }.push(spec.to_string());
        } else if let Some((names, libraries)) = compiler {
            wanted.native.push(called(format!("{}_impl_{subdir}", names[0])));
            wanted.own.extend(libraries.iter().map(|it| (*it).to_owned()));
        } else if matches!(stem, "sysroot" | "kernel-headers") {
            wanted.native.push(called(format!("{stem}_{subdir}")));
        } else if is_tool(&name) {
            wanted.native.push(text.clone());
            if name == "rust" {
                // Older packages of the library do not say that they need the rustc of their own version.
                let library = format!("rust-std-{}", rust_target(tools.platform));
                wanted.native.extend([
                    format!("{library}>=1.71"),
                    called(library),
                    format!("gcc_impl_{subdir}"),
                ]);
            }
        } else {
            wanted.own.push(text.clone());
        }
    }
    Ok(wanted)
}

fn is_tool(name: &str) -> bool {
    TOOLS.split_whitespace().any(|it| it == name) || name.starts_with("qemu-execve-")
}

fn rust_target(platform: Platform) -> String {
    format!("{}-unknown-linux-gnu", platform.arch())
}

/// Those of each stage with the emulator. Its own default has every extension, and is slower for it.
pub(crate) fn emulator_variables(platform: Platform) -> [(&'static str, String); 3] {
    let (arch, model) = (platform.arch(), if platform == Platform::Aarch64 { "neoverse-n1" } else { "max" });
    [
        ("QEMU_CPU", model.to_owned()),
        ("HOSTTYPE", arch.to_owned()),
        ("MACHTYPE", format!("{arch}-conda-linux-gnu")),
    ]
}

/// The whole toolchain. `own` has the other processor's packages; `pins` and `packages` are this one's.
pub(super) fn add_native(
    Target { store, platform, prefix }: Target,
    tools: &PinnedTools,
    own: Digest,
    pins: &[Package],
    packages: &[Unpacked],
) -> Result<Digest> {
    let (at, named) = (format!("{prefix}/{NATIVE}"), solve::names(&split(tools)?.native)?);
    let is_shown =
        |it: &Unpacked| is_tool(&it.name) || named.contains(&it.name) || it.name.ends_with(platform.subdir());
    let reduce = |it: &Unpacked| {
        let is_for_rust =
            ["_linux-", "rust", "libgcc", "libstdcxx"].iter().any(|word| it.name.contains(word));
        let files = if is_shown(it) || is_for_rust { it.files } else { only_for_running(store, it.files)? };
        Ok(Unpacked { files, ..it.clone() })
    };
    let packages = packages.iter().map(reduce).collect::<Result<Vec<_>>>()?;
    let native = environment::compose(Target { store, platform, prefix: &at }, pins, &packages)?;
    let native = old_systems::adapt(store, platform, &at, native)?;

    let (mut layers, triple) = (Vec::new(), format!("{}-conda-linux-gnu", platform.arch()));
    for package in packages.iter().filter(|it| is_shown(it)) {
        let Some(Node::Folder(bin)) = store.find(package.files, "bin".as_ref(), None)? else { continue };
        for name in store.tree(bin)?.keys().filter_map(|name| name.to_str()) {
            let plain = name.strip_prefix(&format!("{triple}-"));
            let node = match plain.filter(|it| DRIVERS.contains(it)) {
                Some(_) => store.put_file(driver(&format!("{at}/bin/{name}")).as_bytes(), true)?,
                None => Node::Link(format!("../{NATIVE}/bin/{name}").into()),
            };
            for name in plain.into_iter().chain([name]) {
                layers.push(store.nest(&Path::new("bin").join(name), node.clone())?);
            }
        }
    }
    let is_specs = |path: &Path| path.starts_with(format!("lib/gcc/{triple}")) && path.ends_with("specs");
    for (path, node) in store.leaves(native)?.into_iter().filter(|(path, _)| is_specs(path)) {
        let Node::File { digest, .. } = node else { continue };
        let (usual, right) =
            (format!("-rpath {at}/lib"), format!("-rpath {prefix}/lib -rpath-link {prefix}/lib"));
        let specs = store.put_file(&relocate::in_text(&store.read(digest)?, &usual, &right), false)?;
        layers.push(store.nest(&Path::new(NATIVE).join(path), specs)?);
    }
    let mut listed = inventory::read(store, native)?;
    listed.iter_mut().flat_map(|it| &mut it.libraries).for_each(|path| *path = Path::new(NATIVE).join(&path));
    listed.extend(inventory::read(store, own)?);
    let mut variables = variables(platform, prefix, &packages);
    if let Some((name, node)) = python_settings(store, own)? {
        layers.push(store.nest(&Path::new(FOR_PYO3).join(name), node)?);
        variables.insert("PYO3_CROSS_LIB_DIR".into(), format!("{prefix}/{FOR_PYO3}").into());
    }
    let variables = serde_json::to_vec(&variables)?;
    let settings = (PathBuf::from("etc/conda/env_vars.d/engine.json"), store.put_file(&variables, false)?);
    for (path, node) in [inventory::file(store, &listed)?, settings, (NATIVE.into(), Node::Folder(native))] {
        layers.push(store.nest(&path, node)?);
    }
    // Python steers the compiler to a linker of its own, which would be emulated.
    let is_its_linker = |path: &Path| path.to_string_lossy().ends_with("compiler_compat/ld");
    layers.push(store.filter(own, &|path, _| !is_its_linker(path), &|_| false)?);
    Ok(store.overlay(&layers)?)
}

/// The file that says how the toolchain's Python was built. conda has a second one, for its own compilers.
fn python_settings(store: &Store, own: Digest) -> Result<Option<(String, Node)>> {
    Ok(store.leaves(own)?.into_iter().find_map(|(path, node)| {
        let name = path.file_name()?.to_str()?;
        let is_it = name.starts_with("_sysconfigdata_") && name.ends_with("-linux-gnu.py");
        (is_it && path.parent()?.parent()? == Path::new("lib")).then(|| (name.to_owned(), node))
    }))
}

/// A library that a tool needs, without the files by which a build would find it and take it for the stage's.
fn only_for_running(store: &Store, files: Digest) -> Result<Digest> {
    let links: Vec<_> =
        store.leaves(files)?.into_iter().filter(|(_, node)| matches!(node, Node::Link(_))).collect();
    let is_for_linking =
        |path: &Path| match path.extension().filter(|_| path.parent() == Some("lib".as_ref())) {
            Some(ending) => ending == "a" || (ending == "so" && links.iter().any(|(link, _)| link == path)),
            None => ["include", "lib/pkgconfig", "lib/cmake"].iter().any(|folder| path == Path::new(folder)),
        };
    Ok(store.filter(files, &|path, _| !is_for_linking(path), &|_| false)?)
}

fn driver(real: &str) -> String {
    let folders = r#"set -f; IFS=:; for folder in $LIBRARY_PATH; do set -- "$@" "-L${folder:-.}"; done"#;
    format!("#!/bin/bash\n{folders}\nexec {} \"$@\"\n", quote(real))
}

fn variables(
    platform: Platform,
    prefix: &str,
    packages: &[Unpacked],
) -> serde_json::Map<String, serde_json::Value> {
    let has = |name: &str| packages.iter().any(|it| it.name == name);
    let mut all = Vec::new();
    all.extend(
        (has("pkg-config") || has("pkgconf"))
            .then(|| ("PKG_CONFIG_LIBDIR".into(), format!("{prefix}/lib/pkgconfig"))),
    );
    if has("rust") {
        // Build scripts and macros are for the processor that rustc runs on.
        let (host, tools) = (
            rust_target(Platform::HOST).replace('-', "_"),
            format!("{prefix}/{NATIVE}/bin/{}-conda-linux-gnu", Platform::HOST.arch()),
        );
        let target = rust_target(platform).replace('-', "_");
        let linker = |target: &str| format!("CARGO_TARGET_{}_LINKER", target.to_uppercase());
        all.extend([
            ("CARGO_BUILD_TARGET".into(), rust_target(platform)),
            ("PKG_CONFIG_ALLOW_CROSS".into(), "1".into()),
            (linker(&target), "cc".into()),
            (linker(&host), format!("{tools}-gcc")),
            ("HOST_CC".into(), format!("{tools}-gcc")),
            ("HOST_AR".into(), format!("{tools}-ar")),
            ("TARGET_CC".into(), "cc".into()),
            ("TARGET_CXX".into(), "c++".into()),
            ("TARGET_AR".into(), "ar".into()),
        ]);
    }
    all.into_iter().map(|(name, value): (String, String)| (name, value.into())).collect()
}
