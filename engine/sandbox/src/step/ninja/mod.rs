//! Gives ninja a head start: replays its first compiles before it runs, so that none of them costs a process.
//!
//! Ninja may start with any command that waits for no other. So engine reads the `manifest`, finds those commands of
//! the `request`, and replays each that is a stored compile, by the same key and facts as if ninja had started it.
//! It then writes the `logs` as ninja would have, and ninja does the rest. The `roll` saves most of the look-ups.
//!
//! A project may work only because ninja happens to choose another order. So the facts of those compiles, their
//! objects and the build files must be the same when ninja ends. If not, or if ninja fails and the script does not, the
//! stage runs again without a head start.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use engine_base::parallel::few_or_many;
use engine_store::{Costless, Table};

use self::manifest::Manifest;
#[cfg(any(test, fuzzing))]
pub use self::manifest::fuzz;
use self::request::Request;
use self::roll::Ground;
use self::start::Start;
use super::kernel::{Image, Process};
use super::take::Steps;
use super::{Mode, Spec};

mod logs;
mod manifest;
mod request;
mod roll;
mod start;

/// By a stage's place: that a head start has turned out to be doubtful, so it gets no more.
const HASTY: Table<()> = Table::new("step-hasty-1");

/// Those of one run of a stage.
#[derive(Default)]
pub(super) struct HeadStarts {
    /// What each ninja that still runs has been given on.
    grounds: Mutex<HashMap<Process, Vec<Ground>>>,
    has_failed: AtomicBool,
    has_lost_ground: AtomicBool,
}

impl HeadStarts {
    /// `process` is a ninja that is stopped at its start. After an error, the stage cannot go on.
    pub fn give(&self, steps: &Steps, process: Process, image: &Image) -> Result<()> {
        let spec = steps.watch.spec;
        let may = |_: &_| {
            spec.mode == Mode::On && !spec.report().was_hasty && spec.store.get(&HASTY, spec.place).is_none()
        };
        let Some((request, start)) = Request::of(&image.arguments)
            .filter(may)
            .and_then(|request| Start::new(steps, process, image, request.folder).map(|it| (request, it)))
        else {
            return Ok(());
        };
        let Some(manifest) = Manifest::read(request.file, &mut |name| start.load(name)) else {
            return Ok(());
        };
        if manifest.variables.contains_key("builddir") {
            return Ok(());
        }
        let Some(edges) = request.first_commands(&manifest) else { return Ok(()) };
        if let Some(grounds) = start.replay(&manifest, &edges)? {
            self.grounds.lock().unwrap().insert(process, grounds);
        }
        Ok(())
    }

    /// Call this for each process that has exited, before its parent can start another.
    pub fn note_exit(&self, steps: &Steps, process: Process, has_succeeded: bool) {
        let Some(grounds) = self.grounds.lock().unwrap().remove(&process) else { return };
        let holds = |_, (path, depth, fact): &Ground| Ok(steps.world.holds(path, *depth, fact));
        let checks = few_or_many(&grounds, steps.watch.spec.budget.size(), holds);
        self.has_failed.fetch_or(!has_succeeded, Ordering::SeqCst);
        self.has_lost_ground
            .fetch_or(checks.or_miss().is_none_or(|all| all.contains(&false)), Ordering::SeqCst);
    }

    /// The script has ended.
    pub fn end(self, spec: &Spec, has_succeeded: bool) {
        let is_unchecked = self.has_failed.into_inner() || !self.grounds.into_inner().unwrap().is_empty();
        if self.has_lost_ground.into_inner() || (is_unchecked && has_succeeded) {
            spec.report().was_hasty = true;
            spec.store.set(&HASTY, spec.place, &()).or_do_without();
        }
    }
}
