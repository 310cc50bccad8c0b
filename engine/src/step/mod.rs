//! Steps: runs of compilers and the like inside a stage, reused while all that they saw still holds.
//!
//! `tracer` stops every program of the stage as it starts, and `programs` says whether it is a step.
//! If so, `stored` looks for an earlier run of the same `command` whose facts are true of the
//! `world` now. With one, `replay` makes its files and the program is ended before it has done
//! anything. With none, the program runs, `record` follows its system calls, and `why` says what had changed.
//! The same means give folders a fixed `order`, and `watch` for accidents, with steps on or off.

use std::path::Path;
use std::sync::{OnceLock, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

pub use self::audit::WrongStep;
pub(crate) use self::bundle::{bundle, unbundle};
use self::disk::Disk;
use self::kernel::{Filter, Tracee};
pub(crate) use self::pending::Pending;
pub(crate) use self::programs::is_compiler;
pub(crate) use self::stored::StepName;
use self::take::Steps;
use self::tracer::Tracer;
use self::watch::Watch;
pub(crate) use self::world::Layout;
use self::world::World;
use crate::Event;
use crate::execute::Run;
use crate::sandbox::{Exit, Started};

mod audit;
mod bundle;
mod census;
mod command;
mod concern;
mod disk;
mod exceptions;
mod fact;
mod gate;
mod genuine;
mod kernel;
mod order;
mod pending;
mod printed;
mod programs;
mod record;
mod replay;
pub(crate) mod stored;
mod streams;
mod take;
mod tracer;
mod watch;
mod why;
mod world;

/// What a run does with the steps of a script that has them.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    Off,
    On,
    /// Each runs, and replaces the stored ones.
    Afresh,
    /// Each runs, and is compared with the stored one. None is kept.
    Audit,
}

/// Why a step's run cannot be kept. It finishes the sentence "the step is not kept: …".
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Uncached(String);

macro_rules! uncached {
    ($($format:tt)*) => { $crate::step::Uncached(format!($($format)*)) };
}
use uncached;

impl From<std::io::Error> for Uncached {
    fn from(error: std::io::Error) -> Self {
        uncached!("engine could not follow it: {error}")
    }
}

impl From<engine_store::Error> for Uncached {
    fn from(error: engine_store::Error) -> Self {
        uncached!("{:#}", anyhow::Error::from(error))
    }
}

/// Runs the sandbox's script to its end. Its writable folders lie in `work`. With a layout and the stage's
/// `steps` argument, it has steps if this machine allows them.
pub(crate) fn supervise(
    run: &Run,
    sandbox: &Started,
    work: &Path,
    steps: Option<(Layout, &[String])>,
    timeout: Option<Duration>,
) -> Result<Exit> {
    let (cancel, print) = (&*run.session.cancel, |bytes: &[u8]| run.print(bytes));
    let disk = Disk::open(work).with_context(|| format!("cannot write in {}", work.display()))?;
    let init = attach(sandbox, steps.is_some());
    if steps.is_none() || init.is_err() {
        run.search_for_native()?;
    }
    let init = match init {
        Ok(init) => init,
        Err(cause) => {
            steps.inspect(|_| warn_of_no_steps(run, &cause));
            warn_of_no_order(run, &cause);
            return sandbox.run(timeout, cancel, &print);
        }
    };
    if let Err(cause) = concern::FOR_TRACER.impose(sandbox) {
        warn_of_no_order(run, &cause);
    }
    let ((orders, inbox), (census, folders, fault, killing, was_full)) =
        (mpsc::channel(), Default::default());
    let watch = Watch { run, sandbox, census, disk, folders, orders, fault, killing, was_full };
    let steps = match steps {
        Some((layout, named)) => Some(Steps {
            watch: &watch,
            world: World::new(&run.session.store, sandbox.pid(), layout)?,
            named,
        }),
        None => None,
    };
    let (status, early) = std::thread::scope(|scope| {
        let tracer = Tracer::new(scope, &watch, steps.as_ref(), init);
        let watcher = scope.spawn(|| sandbox.watch(timeout, cancel, &print));
        (tracer.follow(inbox), watcher.join())
    });
    let early = early.map_err(|_| anyhow!("cannot follow the stage's output"))??;
    let status = status.context("cannot wait for the sandbox")?;
    drop(steps);
    let accident = watch.accident();
    match (early, watch.fault.into_inner(), accident) {
        (Some(exit), ..) => Ok(exit),
        (_, Some(fault), _) => Err(fault),
        (.., Some(accident)) if status == 0 => Err(accident.into()),
        _ => Ok(Exit::Status(status)),
    }
}

fn attach(sandbox: &Started, has_steps: bool) -> Result<Tracee> {
    static LISTENS: OnceLock<()> = OnceLock::new();
    kernel::check(sandbox.pid())?;
    // The tracer could let go of no process then, and `steps = False` is the remedy for that.
    if !has_steps && LISTENS.get().is_none() {
        Filter::try_a_listener().context("seccomp is refused")?;
        LISTENS.get_or_init(|| ());
    }
    Tracee::seize(sandbox.pid())
        .context("ptrace is refused; a debugger may be attached to engine, or the machine may forbid it")
}

fn warn_of_no_order(run: &Run, cause: &dyn std::fmt::Display) {
    let warning = format!(
        "stages see folders in the file system's own order, which may shape their outputs: {cause:#}"
    );
    run.session.emit(Event::Warning(&warning));
}

fn warn_of_no_steps(run: &Run, cause: &anyhow::Error) {
    run.session.emit(Event::Warning(&format!(
        "building without steps, so a changed stage is redone whole: {cause:#}"
    )));
}
