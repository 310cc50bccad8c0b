//! What the programs of a folder that is mounted, and not copied, need of the rest of the host.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use engine_base::elf::Elf;
use engine_base::{Host, problem};
use engine_store::{Digest, Store};
use rayon::prelude::*;

use super::closure::Closure;
use super::locate::locate;
use super::{loader, program, remembered, script};
use crate::model::Toolchain;

pub(crate) struct Mounted<'a> {
    /// Its fingerprint, paths included.
    pub content: Digest,
    /// Its links to files elsewhere.
    pub links: &'a BTreeSet<PathBuf>,
    /// Lists its programs and shared libraries.
    pub code: &'a (dyn Fn() -> Vec<PathBuf> + Sync),
    /// Whether a real path lies in it.
    pub holds: &'a (dyn Fn(&Path) -> bool + Sync),
    pub is_unchanged: &'a (dyn Fn() -> bool + Sync),
}

/// Shared libraries and interpreters. One that the host lacks is no error, since few of the programs are used.
/// Nothing in the folder is run.
pub(crate) fn needs_of(store: &Store, host: &Host, mounted: &Mounted) -> Result<Toolchain> {
    let links = mounted.links.iter().map(|link| link.as_os_str().as_encoded_bytes());
    let request = Digest::of_fields("mounted", links.chain([mounted.content.as_ref()]));
    remembered(store, host, request, &["HOME"], &[], |closure| {
        mounted.links.iter().for_each(|link| closure.add_whole(link));
        let interpreters: BTreeSet<_> =
            (mounted.code)().par_iter().filter_map(|file| add_needs(closure, mounted, file)).collect();
        for name in interpreters {
            let found = locate(closure, &name).ok().flatten();
            if found.is_some_and(|path| !is_own(mounted, &path)) {
                program::add_if_there(closure, &name);
            }
        }
        closure.found().leave_out(mounted.holds);
        if !(mounted.is_unchanged)() {
            bail!(
                problem!("the SDK changed while it was read")
                    .hint("run again when its installation has ended")
            );
        }
        Ok(Vec::new())
    })
}

/// Takes a binary's libraries, or gives a script's interpreter.
fn add_needs(closure: &Closure, mounted: &Mounted, file: &Path) -> Option<String> {
    if let Some(elf) = Elf::read(file) {
        if !elf.loader.is_some_and(|loader| is_own(mounted, &loader)) {
            loader::add_needs(closure, file);
        }
        return None;
    }
    let text = script::text(file)?;
    let mut words = text[2..].lines().next()?.split_whitespace();
    let name = match words.next()? {
        env if env.ends_with("/env") => words.find(|word| !word.starts_with('-') && !word.contains('='))?,
        path => Some(path).filter(|path| path.starts_with('/'))?,
    };
    // Every stage has these, and they may be pinned.
    (!["sh", "bash", "/bin/sh", "/bin/bash"].contains(&name)).then(|| name.to_owned())
}

fn is_own(mounted: &Mounted, path: &Path) -> bool {
    path.canonicalize().is_ok_and(|real| (mounted.holds)(&real))
}
