//! Packages from conda-forge: choosing them, and turning them into trees. No conda program is needed.

mod base;
mod channel;
mod condarc;
mod environment;
mod for_host;
mod layout;
mod listing;
mod old_systems;
mod package;
mod relocate;
mod solve;

use anyhow::{Result, bail};
use engine_store::Digest;

pub(crate) use self::for_host::FOR_HOST_COMPILERS;
pub(crate) use self::package::licence;
pub(super) use self::solve::{Solution, parse, solve};
use super::lock::Entry;
use super::{Base, PinnedTools};
use crate::{Session, problem};

/// conda's name for this machine's platform.
pub(super) fn platform() -> Result<&'static str> {
    Ok(match std::env::consts::ARCH {
        "x86_64" => "linux-64",
        "aarch64" => "linux-aarch64",
        "powerpc64" if cfg!(target_endian = "little") => "linux-ppc64le",
        other => bail!(problem!("there are no pinned tools for {other}").hint("use host_tools").misuse()),
    })
}

/// The toolchain's tree, and the utilities that come with it.
pub(super) fn install(session: &Session, tools: &PinnedTools, entry: &Entry) -> Result<(Digest, Base)> {
    let (store, prefix) = (&session.store, tools.prefix());
    let wanted: Vec<_> = entry.conda.iter().chain(&entry.base).collect();
    let unpacked = package::obtain(session, &tools.name, &wanted)?;
    let (own, base) = unpacked.split_at(entry.conda.len());
    let tree = old_systems::adapt(store, &prefix, environment::compose(store, &prefix, &entry.conda, own)?)?;
    let named = solve::names(&tools.conda)?;
    let named: Vec<_> = own.iter().filter(|package| named.contains(&package.name)).collect();
    Ok((for_host::add_links(store, &prefix, tree, &named)?, base::compose(store, base)?))
}
