//! Packages from conda-forge: choosing them, and turning them into trees. No conda program is needed.

mod base;
mod channel;
mod condarc;
mod environment;
mod layout;
mod listing;
mod package;
mod relocate;
mod solve;

use anyhow::{Result, bail};
use engine_store::Digest;

pub(super) use self::solve::{Solution, parse, solve};
use super::Base;
use super::lock::Entry;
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

/// The tree to mount at `prefix`, and the utilities that come with it.
pub(super) fn install(session: &Session, name: &str, prefix: &str, entry: &Entry) -> Result<(Digest, Base)> {
    let wanted: Vec<_> = entry.conda.iter().chain(&entry.base).collect();
    let unpacked = package::obtain(session, name, &wanted)?;
    let (own, base) = unpacked.split_at(entry.conda.len());
    Ok((environment::compose(&session.store, prefix, own)?, base::compose(&session.store, base)?))
}
