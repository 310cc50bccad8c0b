//! Packages from conda-forge: choosing them, and turning them into trees. No conda program is needed.

mod base;
mod channel;
mod condarc;
mod cross;
mod environment;
mod for_host;
mod layout;
mod listing;
mod old_systems;
mod package;
mod relocate;
mod solve;

use anyhow::Result;
use engine_store::Digest;

pub(crate) use self::base::under_image;
pub(crate) use self::cross::emulator_variables;
pub(crate) use self::for_host::FOR_HOST_COMPILERS;
pub use self::package::licence;
pub use self::solve::names;
pub(super) use self::solve::solve;
use super::Installer;
use super::lock::Entry;
use crate::model::{Base, Neighbour, PinnedTools};

/// The toolchain's tree, and the utilities that come with it.
pub(super) fn install(
    installer: &Installer,
    tools: &PinnedTools,
    prefix: &str,
    entry: &Entry,
) -> Result<(Digest, Base)> {
    let (store, platform) = (installer.store, tools.platform);
    let wanted: Vec<_> = entry.conda.iter().chain(&entry.native).chain(&entry.base).collect();
    let unpacked = package::obtain(installer, &tools.name, &wanted)?;
    let (own, rest) = unpacked.split_at(entry.conda.len());
    let (native, base) = rest.split_at(entry.native.len());
    let (target, base) =
        (environment::Target { store, platform, prefix }, base::compose(store, platform, &entry.base, base)?);
    let tree = environment::compose(target, &entry.conda, own)?;
    if platform.is_foreign() {
        return Ok((cross::add_native(target, tools, tree, &entry.native, native)?, base));
    }
    let tree = old_systems::adapt(store, platform, prefix, tree)?;
    let named = solve::names(&tools.conda)?;
    let named: Vec<_> = own.iter().filter(|package| named.contains(&package.name)).collect();
    Ok((for_host::add_links(store, prefix, tree, &named)?, base))
}

/// Whether a toolchain, or one that it lies beside, asks for a C++ compiler.
pub fn has_compiler(tools: &PinnedTools) -> bool {
    names(&tools.conda).is_ok_and(|names| names.iter().any(|it| it.starts_with("gxx")))
        || tools.neighbours.iter().any(|it| matches!(it, Neighbour::Pinned(other) if has_compiler(other)))
}
