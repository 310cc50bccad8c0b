//! Composing a toolchain's folder from its interpreter and its wheels. For a Python from elsewhere it is a venv.

use std::path::Path;

use anyhow::{Context, Result};
use engine_base::parallel::in_parallel;
use engine_core::model::{Package, Prefix, Toolchain};
use engine_core::tools::pinned::{Built, Installer, prefix};
use engine_store::{Digest, Node, Store};

use super::layout::Layout;
use super::python::{Home, Python};
use super::{SITES, wheels};

/// The toolchain for a folder that [`compose`] has made.
pub(super) fn toolchain(store: &Store, python: &Python, prefix: Prefix) -> Result<Toolchain> {
    let at = prefix.at.clone();
    let mut toolchain = prefix::toolchain(store, prefix)?;
    // PyO3 takes a native rustc beside another processor's Python for a cross build, and must then be told the version.
    if python.platform().is_foreign() && matches!(python.home, Home::Conda(_)) {
        let version = python.facts.name.trim_start_matches("python");
        toolchain.variables.insert("PYO3_CROSS_PYTHON_VERSION".to_owned(), version.to_owned());
    }
    toolchain.search_paths.insert(SITES.to_owned(), vec![format!("{at}/{}", python.site())]);
    let links =
        ["python3", "python", &python.facts.name].map(|name| (name.to_owned(), format!("{at}/bin/{name}")));
    if python.conda_folder.is_some() || matches!(python.home, Home::Image(_)) {
        toolchain.programs.extend(links);
    } else if let Home::Host(host) = &python.home {
        toolchain.root = host.root;
        // The host's own folder joins `PATH` too, for `python3-config`.
        toolchain.programs.extend(links.into_iter().chain(host.programs.clone()));
        toolchain.variables.extend(host.variables.clone());
        for (variable, folders) in host.search_paths.clone() {
            toolchain.search_paths.entry(variable).or_default().extend(folders);
        }
    }
    Ok(toolchain)
}

/// The toolchain's folder, with the wheels added. With the host's Python, that folder is empty so far.
pub(super) fn compose(
    installer: &Installer,
    name: &str,
    at: &str,
    python: &Python,
    packages: &[Package],
    built: &Built,
) -> Result<Digest> {
    let store = installer.store;
    let (base, include) = match python.own_tree() {
        Some(tree) => (tree, "include"),
        None => (venv(store, python)?, "include/site"),
    };
    let include = format!("{include}/{}", python.facts.name);
    let layout = Layout { store, python: format!("{at}/bin/python3"), include };
    let in_site = |tree| store.nest(python.site().as_ref(), Node::Folder(tree));
    let unpacked = wheels::unpacked(installer, python, name, packages, built)?;
    let spread = in_parallel(packages, installer.jobs, |number, package| {
        let (modules, rest) = layout
            .spread(&package.name, unpacked[number])
            .with_context(|| format!("cannot install {}", package.file))?;
        let compiled = store.overlay(&[wheels::bytecode(installer, python, modules)?, modules])?;
        Ok([in_site(compiled)?, rest])
    })?;

    // `.pth` files are read in the order of their names, and other toolchains' packages come last.
    let file = |name: &str, text: &str| store.nest(name.as_ref(), store.put_file(text.as_bytes(), false)?);
    let sites = [
        file("_engine_sites.py", include_str!("engine_sites.py"))?,
        file("zz-engine.pth", "import _engine_sites\n")?,
    ];
    let mut layers = vec![in_site(store.overlay(&sites)?)?];
    layers.extend(spread.into_iter().flatten());
    layers.push(base);
    Ok(store.overlay(&layers)?)
}

fn venv(store: &Store, python: &Python) -> Result<Digest> {
    let executable = &python.executable();
    let home = executable.parent().unwrap_or(executable).display();
    let has_own = !matches!(python.home, Home::Host(_));
    let settings = format!("home = {home}\ninclude-system-site-packages = {has_own}\n");
    let link =
        |name: &str, target: &Path| store.nest(&Path::new("bin").join(name), Node::Link(target.into()));
    Ok(store.overlay(&[
        store.nest("pyvenv.cfg".as_ref(), store.put_file(settings.as_bytes(), false)?)?,
        link("python3", executable)?,
        link("python", "python3".as_ref())?,
        link(&python.facts.name, "python3".as_ref())?,
        // Where Fedora's Python looks for native modules.
        store.nest("lib64".as_ref(), Node::Link("lib".into()))?,
    ])?)
}
