//! Beside an emulated Python, the build tools that an index has as wheels are this machine's own.

use anyhow::Result;
use engine_core::fetch::{Expected, Wanted};
use engine_core::model::{Package, Platform};
use engine_core::tools::pinned::Installer;

use super::python::Python;
use super::wheels;
use crate::index::Index;

/// Their wheels hold programs that make the same files on any processor, and no module.
const TOOLS: [&str; 3] = ["cmake", "ninja", "patchelf"];

pub(super) fn prefer(
    installer: &Installer,
    python: &Python,
    packages: &mut [Package],
    keep: &[Package],
) -> Result<()> {
    let is_emulated = python.platform().is_foreign();
    for package in packages.iter_mut().filter(|it| is_emulated && TOOLS.contains(&&*it.name)) {
        let (start, end) =
            (format!("{}-{}-", package.name, package.version), format!("_{}.whl", Platform::HOST.arch()));
        let suits = |file: &String| {
            file.starts_with(&start) && file.contains("-none-manylinux") && file.ends_with(&end)
        };
        if let Some(pin) = keep.iter().find(|it| suits(&it.file)) {
            package.clone_from(pin);
            continue;
        }
        let (pip, scratch) = (wheels::settings(installer, python)?, installer.store.scratch()?);
        let index = Index::new(&pip, installer.cancel, false)?;
        let Some(file) = index.choices(&package.name)?.into_iter().find(suits) else { continue };
        let path = scratch.path().join("wheel");
        let wanted = Wanted { name: &file, sha256: Expected::Any, path, log: &|_| {}, progress: &|_, _| {} };
        package.sha256 = index.get(&package.name, &wanted)?;
        wheels::keep(installer, &file, &package.sha256, &wanted.path)?;
        package.file = file;
    }
    Ok(())
}
