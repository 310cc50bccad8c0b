//! Lets a compiler look into its toolchain without waiting for each call to be noted.
//!
//! What lies in a read-only tree cannot change, so such a look-up may as well be noted later. The process logs it
//! (`kernel::stub`), and the log is read before the process ends or runs another program. The step's facts are then
//! the same as if each call had been held. A run is not kept if a log is lost, or if a path in it left those trees.
//!
//! That a path is no link may be noted later too, wherever it lies. If the step has changed the path since, it is noted
//! already. If not, it must still be no link, so the fact that is noted now gives the same answer.

use std::collections::HashSet;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::Ordering::SeqCst;

use engine_store::{Costless, Table};

use super::account::Account;
use super::calls;
use super::late::Batch;
use super::paths::{self, End};
use super::{Recording, changed};
use crate::step::census::Diversions;
use crate::step::exceptions::Kind;
use crate::step::fact::Fact;
use crate::step::kernel::{Notice, Process, Stub};
use crate::step::path::show;
use crate::step::{Spec, Uncached, uncached};

/// By a stage's place: that a path in one of its logs has left the trees, so it takes no more shortcuts.
const STRAYED: Table<()> = Table::new("step-strayed-1");
/// Beside the pinned toolchains.
const FOLDERS: [&str; 5] = ["/usr", "/lib", "/lib32", "/lib64", "/opt"];
/// A place is diverted after so many calls, since that costs as much as a few do.
const WORTH_IT: u32 = 4;

/// The calls that have been noted from logs. Each process of a step repeats most of them.
#[derive(Default)]
pub(super) struct Noted(HashSet<Vec<u8>>);

pub(in crate::step) fn is_allowed(spec: &Spec) -> bool {
    spec.store.get(&STRAYED, spec.place).is_none()
}

impl Recording<'_> {
    /// Counts a call that has been noted, and diverts the place that made it if it is a busy one.
    pub(super) fn count_place(&mut self, notice: &Notice) {
        let Some(number) = notice.number.filter(|it| Stub::serves(*it)) else { return };
        let Some(diversions) = self.watch.census.diversions(notice.thread) else { return };
        let mut places = diversions.places.lock().unwrap();
        let count = places.entry(notice.address).or_default();
        *count += 1;
        if *count == WORTH_IT {
            let place = places.values().filter(|it| **it >= WORTH_IT).count() - 1;
            self.divert(&diversions, notice, number, place).or_do_without();
        }
    }

    fn divert(
        &mut self,
        diversions: &Diversions,
        notice: &Notice,
        number: i64,
        place: usize,
    ) -> io::Result<()> {
        let (thread, world) = (notice.thread, self.world);
        // The order in which CMake itself opens files tells what it asks about the machine.
        let is_cmake =
            self.kind == Kind::Configure && calls::is_open(number) && self.runs_its_program(thread)?;
        if thread != diversions.owner
            || is_cmake
            || !world.is_fixed(&thread.link("exe")?)
            || thread.status("Threads")? != "1"
        {
            return Ok(());
        }
        if !diversions.is_used.load(SeqCst) {
            let pinned = world.layout.pinned.iter().map(|it| it.as_os_str().as_bytes());
            diversions
                .stub
                .fill(thread, &Vec::from_iter(FOLDERS.map(str::as_bytes).into_iter().chain(pinned)))?;
            diversions.is_used.store(true, SeqCst);
        }
        diversions.stub.divert(thread, number, notice.address, place)
    }

    /// Notes what the thread's process has logged. Unless it `is_last`, another chance will come.
    pub(super) fn read_log(
        &mut self,
        account: &mut Account,
        thread: Process,
        is_last: bool,
    ) -> Result<(), Uncached> {
        let Some(diversions) = self.watch.census.diversions_in_use(thread) else {
            return Ok(());
        };
        let (mut name, mut batch) = (Vec::new(), Batch::default());
        let is_whole = diversions.stub.read(thread, |logged| {
            let flags = calls::flags_of(&logged);
            name.clear();
            name.extend(
                [logged.number as i32, flags, logged.is_absent.into()]
                    .map(i32::to_ne_bytes)
                    .as_flattened()
                    .iter()
                    .chain(logged.path),
            );
            if logged.is_elsewhere {
                return self.note_late(account, thread, &logged, &name, &mut batch);
            } else if self.noted.0.contains(&name) {
                return Ok(());
            }
            self.noted.0.insert(name.clone());
            if logged.is_no_link() {
                let ledger = &mut account.ledger;
                if ledger.touched.contains_key(logged.path) {
                    return Ok(());
                } else if let End::At(path, fact) = paths::resolve(ledger, thread, logged.path, false)?
                    && (path == logged.path || !ledger.has_left_trees)
                {
                    return if matches!(fact, Fact::Absent | Fact::Link(_)) {
                        Err(changed(&path))
                    } else {
                        Ok(())
                    };
                }
            } else {
                let (call, follows) = calls::of_log(&logged);
                self.note(account, thread, call)?;
                if account.ledger.settled[usize::from(follows)].contains_key(logged.path) {
                    return Ok(());
                }
            }
            let spec = self.watch.spec;
            spec.store.set(&STRAYED, spec.place, &()).or_do_without();
            Err(uncached!(
                "{} leads out of its toolchain; the next run will allow for that",
                show(logged.path)
            ))
        })?;
        if is_whole || !is_last {
            Ok(())
        } else {
            Err(uncached!("one of its threads was at work when its process ended"))
        }
    }
}
