//! Lets a compiler or a linker log its look-ups among the stage's own files too, although those can change.
//!
//! A call that finds nothing has learnt only that, so it is enough that the path is still absent when the call is noted.
//! Most of a search for headers is such calls.
//!
//! A step that reads many of the stage's files, as a linker does, also logs the calls that succeed. One of those counts
//! only if all that it met has stood unchanged since a moment before the call, by the disk's clock.
//!
//! Otherwise the run is not kept. The logs are read before each held call, which keeps a look-up in its order with the
//! step's own changes.

use std::collections::HashSet;
use std::io;

use engine_store::{Costless, Table};

use super::account::Account;
use super::calls::{self, Call, Place};
use super::paths::{self, End};
use super::{Recording, State, changed};
use crate::step::exceptions::Kind;
use crate::step::fact::Fact;
use crate::step::kernel::{Listener, Logged, Notice, Process, Reach};
use crate::step::{Uncached, uncached};

/// By a stage's place: that a call could not be noted late, so its steps try that no more.
const TOO_LATE: Table<()> = Table::new("step-too-late-1");
/// With fewer files, there is little to gain from logging successes.
const WORTH_IT: usize = 48;
/// In milliseconds, between two readings of such a step's logs.
const PAUSE: u8 = 4;

#[derive(Default)]
pub(super) struct Late {
    logs_absences: bool,
    successes: Successes,
    /// The processes that may be logging such calls.
    loggers: Vec<(Process, Reach)>,
    /// Those of them that have changed their folder while they had several threads. They log no more.
    moved: Vec<Process>,
}

/// When the calls that succeed are logged.
#[derive(Clone, Copy, Default)]
enum Successes {
    #[default]
    Never,
    NotYet,
    /// Once the disk's clock has passed this time, which the files that the step needs may have.
    After(i64),
    /// This time lies before all such calls.
    Since(i64),
}

/// The entries of one log that are read together.
#[derive(Default)]
pub(super) struct Batch {
    folder: Option<Vec<u8>>,
    noted: HashSet<Vec<u8>>,
}

impl Recording<'_> {
    /// Call this once the step has its family.
    pub(super) fn allow_late_calls(&mut self) {
        let spec = self.watch.spec;
        if self.kind == Kind::Compiler
            && !self.family.has_parts
            && spec.store.get(&TOO_LATE, spec.place).is_none()
        {
            // A chroot lacks the devices to which a link may lead, and engine must answer for those.
            self.late.logs_absences = self.watch.sandbox.chroot().is_none();
            self.late.successes = Successes::NotYet;
        }
    }

    /// Call this before a held call is noted.
    pub(super) fn catch_up(
        &mut self,
        account: &mut Account,
        notice: &Notice,
        is_last: bool,
    ) -> Result<(), Uncached> {
        let (thread, disk) = (notice.thread, &self.watch.disk);
        self.read_logs(account)?;
        let Late { logs_absences, successes, loggers, moved } = &mut self.late;
        *successes = match *successes {
            Successes::NotYet if account.ledger.products < WORTH_IT => Successes::NotYet,
            Successes::NotYet if disk.dates_renames()? => Successes::After(disk.now()?),
            Successes::NotYet => Successes::Never,
            Successes::After(time) => match disk.now()? {
                now if now > time => Successes::Since(now),
                _ => Successes::After(time),
            },
            settled => settled,
        };
        let reach = Reach { absences: *logs_absences, successes: matches!(successes, Successes::Since(_)) };
        let is_wider = |_: &_| reach != Reach::default();
        let Some(diversions) = self.watch.census.diversions_in_use(thread).filter(is_wider) else {
            return Ok(());
        };
        let (owner, stub) = (diversions.owner, diversions.stub);
        let moves = matches!(notice.number, Some(libc::SYS_chdir | libc::SYS_fchdir));
        moved.extend((moves && thread.status("Threads")? != "1").then_some(owner));
        // A relative path is resolved when the log is read, so the log pauses until the owner's next held call.
        // That call also comes if it was about to run another program, and cannot.
        if moves || (is_last && owner.has_thread(thread)?) {
            stub.set_reach(thread, Reach::default())?;
            // The owner stays a logger: if this is a forked child, only its copy of the stub has changed.
            loggers.iter_mut().filter(|(it, _)| *it == owner).for_each(|(_, it)| *it = Reach::default());
            loggers.retain(|(it, _)| moves || *it != owner);
        } else if thread == owner && !moved.contains(&owner) && !loggers.contains(&(owner, reach)) {
            stub.set_reach(thread, reach)?;
            loggers.retain(|(it, _)| *it != owner);
            loggers.push((owner, reach));
        }
        Ok(())
    }

    /// Until the next held call, reads the logs of a step with many files as they grow. It then waits less at that call.
    pub(super) fn keep_up(&mut self, listener: &Listener) -> io::Result<()> {
        while matches!((&self.state, self.late.successes), (State::Running(_), Successes::Since(_)))
            && listener.stays_idle(PAUSE)?
            && let State::Running(mut account) = self.take_state()
        {
            self.state =
                self.read_logs(&mut account).map_or_else(State::Spoilt, |()| State::Running(account));
        }
        Ok(())
    }

    fn read_logs(&mut self, account: &mut Account) -> Result<(), Uncached> {
        self.late
            .loggers
            .clone()
            .into_iter()
            .try_for_each(|(logger, _)| self.read_log(account, logger, false))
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
        if batch.noted.contains(name) {
            return Ok(());
        }
        batch.noted.insert(name.to_vec());
        let has_moved =
            || self.watch.census.diversions(thread).is_some_and(|it| self.late.moved.contains(&it.owner));
        let place = match &mut batch.folder {
            _ if logged.path.starts_with(b"/") => Place(logged.path.to_vec()),
            Some(folder) => Place::absolute(folder, logged.path),
            // A thread was past the stub's test when the log paused.
            None if has_moved() => {
                return Err(self.give_up(uncached!("one of its threads changes its folder")));
            }
            folder => Place::absolute(folder.insert(thread.link("cwd")?), logged.path),
        };
        let (mut call, follows) = calls::of_log(logged);
        account.ledger.is_late = true;
        let outcome = match self.late.successes {
            _ if logged.is_absent => {
                paths::resolve(&mut account.ledger, thread, &place.0, follows).and_then(|end| match end {
                    End::At(_, Fact::Absent) | End::Missing => Ok(()),
                    _ => Err(changed(&place.0)),
                })
            }
            Successes::Since(since) => {
                if let Call::Open { at, .. } | Call::Look { at, .. } = &mut call {
                    *at = place;
                }
                account.ledger.made_after = Some(since);
                self.note(account, thread, call)
            }
            // It has appeared right after the stub had found it absent.
            _ => Err(changed(&place.0)),
        };
        (account.ledger.is_late, account.ledger.made_after) = (false, None);
        outcome.map_err(|why| if account.ledger.is_too_late { self.give_up(why) } else { why })
    }

    fn give_up(&self, why: Uncached) -> Uncached {
        let spec = self.watch.spec;
        spec.store.set(&TOO_LATE, spec.place, &()).or_do_without();
        uncached!("{why}; the next run will allow for that")
    }
}
