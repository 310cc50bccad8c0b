//! Hashes the whole store again, and drops what is damaged.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use rayon::prelude::*;

use crate::census::{Census, Entry};
use crate::error::During;
use crate::records::value_in;
use crate::view::OUTPUTS;
use crate::{Costless, Import, Result, Store, remove_all};

pub struct Damage {
    /// From the store's folder.
    pub path: PathBuf,
    pub what: &'static str,
}

pub struct Findings {
    pub checked: usize,
    pub bytes: u64,
    pub damage: Vec<Damage>,
}

impl Store {
    /// `is_stopped` is asked before each entry.
    pub fn check(&self, repair: bool, is_stopped: &(dyn Fn() -> bool + Sync)) -> Result<Findings> {
        let mut census = Census::take(self);
        let is_damaged = |at: &usize| !is_stopped() && self.is_damaged(&census.entries[*at]);
        let damaged: Vec<_> = (0..census.entries.len()).into_par_iter().filter(is_damaged).collect();
        let describe = |entry: &Entry| Damage {
            path: entry.path(self).strip_prefix(&self.root).map(PathBuf::from).expect("it lies in the store"),
            what: match () {
                () if entry.is_blob() => "has other bytes than its name says",
                () if entry.is_view() => "has other files than its name says",
                () => "does not match its checksum",
            },
        };
        let mut damage: Vec<_> = damaged.iter().map(|at| describe(&census.entries[*at])).collect();
        damage.sort_by(|a, b| a.path.cmp(&b.path));
        if repair && !damaged.is_empty() {
            self.repair(&mut census, &damaged)?;
        }
        Ok(Findings { checked: census.entries.len(), bytes: census.all_bytes(), damage })
    }

    /// What another process removes meanwhile is not damaged.
    fn is_damaged(&self, entry: &Entry) -> bool {
        let path = entry.path(self);
        match () {
            () if entry.is_left_over() => false,
            () if entry.is_blob() => !self.holds_blob(entry.name) && path.exists(),
            () if entry.is_view() => {
                self.presence.hold(crate::view::view_key(&entry.kind, entry.name)).or_do_without();
                !self.is_laid_out(&path, entry.name) && path.exists()
            }
            () => match fs::read(&path) {
                Ok(bytes) => value_in(&bytes, &entry.kind, entry.name).is_none(),
                Err(error) => error.kind() != ErrorKind::NotFound,
            },
        }
    }

    /// Blobs and views hold the same bytes, so each mends the other where it can.
    fn repair(&self, census: &mut Census, damaged: &[usize]) -> Result<()> {
        let drop = |entry: &Entry| remove_all(&entry.path(self)).during("remove", &entry.path(self));
        // Before the damaged folders go, and with them the way to what lies under them.
        let is_lost = |marked: &[usize]| marked.iter().any(|at| damaged.binary_search(at).is_ok());
        let mut users = Vec::new();
        if damaged.iter().any(|at| census.entries[*at].is_blob()) {
            for at in (0..census.entries.len()).filter(|at| damaged.binary_search(at).is_err()) {
                if census.entries[at].is_blob() {
                    continue;
                }
                let mut marked = census.mark([at], &|_| false);
                // What is whole stays marked, and so is followed once.
                if is_lost(&marked) {
                    census.unmark(&marked);
                    marked.retain(|at| census.entries[*at].is_blob() && is_lost(&[*at]));
                    users.push((at, marked));
                }
            }
        }
        damaged.iter().try_for_each(|at| drop(&census.entries[*at]))?;
        for entry in users.iter().map(|(at, _)| &census.entries[*at]).filter(|it| it.is_view()) {
            self.import(&entry.path(self), Import::default())?;
        }
        for (at, blobs) in users.iter().filter(|(at, _)| census.entries[*at].is_record()) {
            if !blobs.iter().all(|at| self.holds_blob(census.entries[*at].name)) {
                drop(&census.entries[*at])?;
            }
        }
        for entry in damaged.iter().map(|at| &census.entries[*at]).filter(|it| it.kind == OUTPUTS) {
            // Otherwise its link dangles until the next build.
            self.shown(entry.name).or_do_without();
        }
        Ok(())
    }
}
