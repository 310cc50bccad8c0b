//! Lets a step that reads many of the stage's own files, as a linker does, log those look-ups too.
//!
//! Such a file can change, so a call that is noted late counts only if all that it met has stood unchanged since a
//! moment before the call, by the disk's clock. Otherwise the run is not kept. Nothing shows since when a path has been
//! absent, so a call that fails is held as ever. The logs are read before each held call, which keeps a look-up in its
//! order with the step's own changes.

use std::collections::HashSet;

use engine_store::{Costless, Table};

use super::Recording;
use super::account::Account;
use super::calls::{self, Call, Place};
use crate::step::exceptions::Kind;
use crate::step::kernel::{Logged, Notice, Process};
use crate::step::{Uncached, uncached};

/// By a stage's place: that a call could not be noted late, so its steps try that no more.
const TOO_LATE: Table<()> = Table::new("step-too-late-1");
/// With fewer files, there is little to gain.
const WORTH_IT: usize = 48;

#[derive(Default)]
pub(super) enum Late {
    #[default]
    NotYet,
    Never,
    /// Until the disk's clock has passed this time, which the files that the step needs may have.
    Waiting(i64),
    /// The time before all such calls, and the processes that may be making them.
    Since(i64, Vec<Process>),
}

/// The entries of one log that are read together.
#[derive(Default)]
pub(super) struct Batch {
    folder: Option<Vec<u8>>,
    noted: HashSet<Vec<u8>>,
}

impl Recording<'_> {
    /// Call this before a held call is noted.
    pub(super) fn catch_up(
        &mut self,
        account: &mut Account,
        notice: &Notice,
        is_last: bool,
    ) -> Result<(), Uncached> {
        let thread = notice.thread;
        match &self.late {
            Late::Since(_, loggers) => {
                for logger in loggers.clone() {
                    self.read_log(account, logger, false)?;
                }
            }
            Late::NotYet if account.ledger.products >= WORTH_IT => {
                let (spec, disk) = (self.watch.spec, &self.watch.disk);
                let may = self.kind == Kind::Compiler
                    && !self.family.has_parts
                    && spec.store.get(&TOO_LATE, spec.place).is_none()
                    && disk.dates_renames()?;
                self.late = if may { Late::Waiting(disk.now()?) } else { Late::Never };
            }
            &Late::Waiting(time) => match self.watch.disk.now()? {
                now if now > time => self.late = Late::Since(now, Vec::new()),
                _ => {}
            },
            Late::NotYet | Late::Never => {}
        }
        let Late::Since(_, loggers) = &mut self.late else { return Ok(()) };
        let Some(diversions) = self.watch.census.diversions_in_use(thread) else {
            return Ok(());
        };
        let owner = diversions.owner;
        if matches!(notice.number, Some(libc::SYS_chdir | libc::SYS_fchdir)) {
            // A relative path is resolved when the log is read, so the log ends here. Another thread may be past that test.
            if loggers.contains(&owner) && thread.status("Threads")? != "1" {
                return Err(self.give_up(uncached!("one of its threads changes its folder")));
            }
            diversions.stub.log_any_path(thread, false)?;
        } else if is_last && owner.has_thread(thread)? {
            // Its memory is about to go. If it stays, since a program cannot be started, its next call enters it again.
            diversions.stub.log_any_path(thread, false)?;
            loggers.retain(|it| *it != owner);
        } else if thread == owner && !loggers.contains(&owner) {
            diversions.stub.log_any_path(thread, true)?;
            loggers.push(owner);
        }
        Ok(())
    }

    /// `name` tells the call from others.
    pub(super) fn note_late(
        &mut self,
        account: &mut Account,
        thread: Process,
        logged: &Logged,
        name: &[u8],
        batch: &mut Batch,
    ) -> Result<(), Uncached> {
        let Late::Since(since, _) = self.late else { return Err(uncached!("its log is damaged")) };
        if batch.noted.contains(name) {
            return Ok(());
        }
        batch.noted.insert(name.to_vec());
        let folder = match &batch.folder {
            Some(folder) => folder,
            None => batch.folder.insert(thread.link("cwd")?),
        };
        let (mut call, _) = calls::of_log(logged);
        if let Call::Open { at, .. } | Call::Look { at, .. } = &mut call {
            *at = Place::absolute(folder, &at.0);
        }
        account.ledger.made_after = Some(since);
        let outcome = self.note(account, thread, call);
        account.ledger.made_after = None;
        outcome.map_err(|why| if account.ledger.is_too_late { self.give_up(why) } else { why })
    }

    fn give_up(&self, why: Uncached) -> Uncached {
        let spec = self.watch.spec;
        spec.store.set(&TOO_LATE, spec.place, &()).or_do_without();
        uncached!("{why}; the next run will allow for that")
    }
}
