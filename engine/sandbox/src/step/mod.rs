//! Steps: runs of compilers and the like inside a stage, reused while all that they saw still holds.
//!
//! `tracer` stops every program of the stage as it starts, and `programs` says whether it is a step.
//! If so, `stored` looks for an earlier run of the same `command` whose facts are true of the
//! `world` now. With one, `replay` makes its files and the program is ended before it has done
//! anything. With none, the program runs, `record` follows its system calls, and `why` says what had changed.
//! Before it runs it waits for `room`, or goes to a cluster as an `errand`; its `history` guides both. The
//! programs that nvcc starts are steps within a step, each a `part`. A `ninja` has its first compiles replayed
//! before it starts.
//! The same means give folders a fixed `order`, and `watch` for accidents, with steps on or off. In a chroot they
//! also `stand_in` for namespaces.

use std::sync::{OnceLock, mpsc};

use anyhow::{Context, Result, anyhow};
use engine_base::{Cancel, Problem};
use engine_store::{Digest, Store};

pub use self::bundle::{bundle, unbundle};
use self::disk::Disk;
pub use self::errand::{Cluster, Errand};
pub use self::history::History;
use self::hurry::Hurry;
use self::kernel::{Filter, Tracee};
pub use self::names::is_compiler;
pub use self::pending::Pending;
pub use self::progress::Progress;
pub use self::room::Room;
pub use self::spec::{Audience, Mode, News, Proxy, Report, Spec, StepCounts, WrongStep};
pub use self::stored::StepName;
use self::take::Steps;
use self::tracer::Tracer;
use self::watch::Watch;
pub use self::world::Layout;
use self::world::World;
use crate::budget::Budget;
use crate::setup::{Disguise, Exit, Started};

mod audit;
mod bundle;
mod census;
mod command;
mod concern;
mod disk;
mod errand;
mod exceptions;
mod fact;
mod flight;
mod gate;
mod genuine;
mod glance;
mod history;
mod holes;
mod hurry;
mod kernel;
mod names;
pub(crate) mod ninja;
mod order;
mod part;
mod path;
mod pending;
mod printed;
mod programs;
mod progress;
mod record;
mod relay;
mod replay;
mod room;
mod spec;
mod stand_in;
pub(crate) mod stored;
mod streams;
mod take;
mod tracer;
mod variables;
mod watch;
mod why;
mod world;

/// Why a step's run cannot be kept. It finishes the sentence "the step is not kept: …".
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Uncached(String);

macro_rules! uncached {
    ($($format:tt)*) => { $crate::step::Uncached(format!($($format)*)) };
}
pub(crate) use uncached;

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

/// Runs the sandbox's script to its end. With a layout and more programs that are steps, it has steps if this
/// machine allows them.
pub fn supervise(spec: &Spec, sandbox: &Started, steps: Option<(Layout, &[String])>) -> Result<Exit> {
    let Spec { work, timeout, cancel, audience, .. } = *spec;
    let print = |bytes: &[u8]| audience.print(bytes);
    let disk = Disk::open(work).with_context(|| format!("cannot write in {}", work.display()))?;
    let _disguise =
        sandbox.chroot().map(|_| Disguise::put_on()).transpose().context("cannot act as the stage's user")?;
    let init = match attach(sandbox, steps.is_some()) {
        Ok(init) => init,
        Err(cause) if sandbox.chroot().is_some() => {
            return Err(anyhow::Error::from(cause.misuse())
                .context("cannot set up the sandbox, which is a chroot here"));
        }
        Err(cause) => {
            steps.inspect(|_| audience.hear(News::NoSteps(&cause)));
            audience.hear(News::NoOrder(&cause));
            return sandbox.run(timeout, cancel, &print);
        }
    };
    spec.report().saw_commands = steps.is_some();
    if sandbox.chroot().is_some() {
        stand_in::FOR_TRACER.impose(sandbox).context("cannot put the chroot under a seccomp filter")?;
    } else if let Err(error) = concern::FOR_TRACER.impose(sandbox) {
        audience.hear(News::NoOrder(&kernel::no_listener(&error)));
    }
    let ((orders, inbox), (census, folders, fault, killing, was_full)) =
        (mpsc::channel(), Default::default());
    let watch = Watch { spec, sandbox, census, disk, folders, orders, fault, killing, was_full };
    let steps = match steps {
        Some((layout, named)) => Some(Steps::new(&watch, World::new(spec, sandbox, layout)?, named)?),
        None => None,
    };
    let (status, early) = std::thread::scope(|scope| {
        let tracer = Tracer::new(scope, &watch, steps.as_ref(), init);
        let watcher = scope.spawn(|| {
            let mut hurry = steps.as_ref().map(|it| Hurry::new(&watch, it.world.init));
            sandbox.watch(timeout, cancel, &print, &mut || {
                hurry.iter_mut().for_each(Hurry::tick);
                steps.iter().for_each(Steps::tick);
            })
        });
        (tracer.follow(inbox), watcher.join())
    });
    let early = early.map_err(|_| anyhow!("cannot follow the stage's output"))??;
    let status = status.context("cannot wait for the sandbox")?;
    let accident = watch.accident();
    let has_succeeded = status == 0 && early.is_none() && accident.is_none() && watch.fault.get().is_none();
    steps.into_iter().for_each(|it| it.end(has_succeeded));
    match (early, watch.fault.into_inner(), accident) {
        (Some(exit), ..) => Ok(exit),
        (_, Some(fault), _) => Err(fault),
        (.., Some(accident)) if status == 0 => Err(accident.into()),
        _ => Ok(Exit::Status(status)),
    }
}

/// Runs a script that is no stage's, and passes on what it prints.
pub fn attend(
    store: &Store,
    cancel: &Cancel,
    sandbox: &Started,
    print: &(dyn Fn(&[u8]) + Sync),
) -> Result<Exit> {
    struct Printer<'a>(&'a (dyn Fn(&[u8]) + Sync));
    impl Audience for Printer<'_> {
        fn print(&self, bytes: &[u8]) {
            self.0(bytes);
        }
    }
    if sandbox.chroot().is_none() {
        return sandbox.run(None, cancel, print);
    }
    let work = store.scratch()?;
    let spec = Spec {
        name: "command",
        place: Digest::of(b""),
        mode: Mode::Off,
        timeout: None,
        work: work.path(),
        lists_compiles: false,
        store,
        cancel,
        budget: &Budget::new(store, 1)?,
        room: &Default::default(),
        minds_memory: false,
        cluster: None,
        given: None,
        audience: &Printer(print),
        proxy: None,
        refusals: &|| 0,
        report: &Default::default(),
    };
    supervise(&spec, sandbox, None)
}

fn attach(sandbox: &Started, has_steps: bool) -> Result<Tracee, Problem> {
    static LISTENS: OnceLock<()> = OnceLock::new();
    kernel::check(sandbox.pid())?;
    // The tracer could let go of no process then, and `steps = False` is the remedy for that.
    if !has_steps && sandbox.chroot().is_none() && LISTENS.get().is_none() {
        Filter::try_a_listener().map_err(|error| kernel::no_listener(&error))?;
        LISTENS.get_or_init(|| ());
    }
    Tracee::seize(sandbox.pid()).map_err(|error| {
        kernel::no_ptrace(
            "ptrace is refused; a debugger may be attached to engine, or the machine may forbid it",
            &error,
        )
    })
}
