//! What makes a wheel of little use: PyPI would refuse it, it is hollow, or this machine could not install it.

use std::fs;

use anyhow::Result;
use engine_base::Host;
use engine_core::model::Job;
use engine_store::{Costless, Digest, Store};

use super::built::Built;
use super::headers::Headers;
use crate::warning::Warning;

const LONGEST_LABEL: usize = 32;
const LONGEST_SUMMARY: usize = 512;

/// Other indexes take such wheels, so these are warnings.
pub(super) fn check(wheel: &Built, about: &Headers, Job { warn, .. }: &Job) -> Result<()> {
    let labels = about.all("Project-URL").filter_map(|it| Some(it.split_once(',')?.0.trim()));
    labels
        .filter(|it| it.chars().count() > LONGEST_LABEL)
        .for_each(|it| warn(&Warning::LongLabel(it, LONGEST_LABEL)));
    if about.first("Summary").is_some_and(|it| it.chars().count() > LONGEST_SUMMARY) {
        warn(&Warning::LongSummary(LONGEST_SUMMARY));
    }
    let mut are_commands = false;
    for line in wheel.info("entry_points.txt")?.lines().map(str::trim) {
        if line.starts_with('[') {
            are_commands = matches!(line, "[console_scripts]" | "[gui_scripts]");
        } else if let Some((name, _)) =
            line.split_once('=').filter(|_| are_commands && !line.starts_with(['#', ';']))
            && !name.trim().chars().all(|c| c.is_alphanumeric() || "._-".contains(c))
        {
            warn(&Warning::ScriptName(name.trim()));
        }
    }
    let mut names = Vec::new();
    for (name, file) in &wheel.files {
        if is_lfs_pointer(file.size, || Ok(fs::read(&file.source)?))? {
            names.push(name.clone());
        }
    }
    if !names.is_empty() {
        warn(&Warning::PointersInWheel(&names));
    }
    Ok(())
}

/// A pointer has a version, a hash and a size, each on a line. Extensions, which would add more, are hardly used.
pub(crate) fn is_lfs_pointer(size: u64, read: impl FnOnce() -> Result<Vec<u8>>) -> Result<bool> {
    Ok((60..200).contains(&size) && read()?.starts_with(b"version https://git-lfs.github.com/spec/"))
}

/// Why pip on this machine would refuse the wheel in this output. The machine is no part of the wheel's key.
pub(super) fn misfit(store: &Store, host: &Host, output: Digest) -> Option<Warning<'static>> {
    let name = store.tree(output).or_miss()?.keys().next()?.to_str()?.to_owned();
    let needed: u32 = name.rsplit_once("-manylinux_2_")?.1.split('_').next()?.parse().ok()?;
    // No machine that runs engine has less, which spares most runs the question.
    let own = (needed > 17).then(|| glibc(host))?.filter(|own| *own < needed)?;
    Some(Warning::TooNew { wheel: name, glibc: own })
}

/// The minor version of this machine's, if it has one.
fn glibc(host: &Host) -> Option<u32> {
    let said = host.command("getconf").arg("GNU_LIBC_VERSION").output().or_miss()?;
    String::from_utf8_lossy(&said.stdout).trim().strip_prefix("glibc 2.")?.split('.').next()?.parse().ok()
}
