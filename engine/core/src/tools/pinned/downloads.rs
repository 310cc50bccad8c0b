//! The pins of each stage's downloads in `engine.lock`.
//!
//! Each stage has a list of its own, so that what one pins changes no other's key. A run only adds to it, since
//! another option may need the pins that this one did not use.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use engine_base::problem;

use super::{LockFile, Pinner, lock_beside};
use crate::model::{Answer, Downloads, Event, Pin, Stage, UrlPrefix};

impl Pinner<'_> {
    pub(crate) fn downloads(&self, stage: &Stage, prefixes: &BTreeSet<UrlPrefix>) -> Result<Downloads> {
        let mut downloads = Downloads { prefixes: prefixes.clone(), pins: BTreeSet::new() };
        let mut lock = LockFile::new(&self.installer, &lock_beside(&stage.origin.root)).read()?;
        let mut pins = lock.downloads.remove(&stage.name).unwrap_or_default();
        pins.retain(|pin| downloads.lists(&pin.address));
        downloads.pins = pins;
        Ok(downloads)
    }

    pub(crate) fn add_downloads(&self, stage: &Stage, pins: &BTreeSet<Pin>) -> Result<()> {
        let path = lock_beside(&stage.origin.root);
        let added = LockFile::new(&self.installer, &path).update(|lock| {
            let known = lock.downloads.entry(stage.name.clone()).or_default();
            let added: BTreeSet<_> = pins.difference(known).map(|pin| pin.address.clone()).collect();
            known.extend(pins.iter().cloned());
            if let Some(Pin { address, .. }) = Pin::rival_among(known) {
                bail!(problem!("another run has just pinned {address} otherwise").hint("run this one again"));
            }
            Ok(added)
        })?;
        for address in added {
            let is_missing = pins.contains(&Pin { address: address.clone(), answer: Answer::NotFound });
            let detail = if is_missing { address + " as not found" } else { address };
            self.installer.events.emit(Event::Tools { verb: "pinned", name: &stage.name, detail: &detail });
        }
        Ok(())
    }

    /// Takes the downloads and crates of each chosen name out of the lock file beside `definition`, so that the next
    /// run pins them afresh. `is_chosen` is also told whether the name is a stage's. Gives all names that had any pins.
    pub fn unpin(&self, definition: &str, is_chosen: impl Fn(&str, bool) -> bool) -> Result<Vec<String>> {
        let path = lock_beside(definition);
        let (names, chosen) = LockFile::new(&self.installer, &path).update(|lock| {
            let names: Vec<_> = lock.downloads.keys().chain(lock.crates.keys()).cloned().collect();
            let chosen: Vec<_> = names
                .iter()
                .filter(|it| !self.locked && is_chosen(it, lock.downloads.contains_key(*it)))
                .cloned()
                .collect();
            lock.downloads.retain(|name, _| !chosen.contains(name));
            lock.crates.retain(|name, _| !chosen.contains(name));
            Ok((names, chosen))
        })?;
        for name in &chosen {
            self.installer.events.emit(Event::Tools {
                verb: "removed",
                name,
                detail: "its pins, from engine.lock",
            });
        }
        Ok(names)
    }
}
