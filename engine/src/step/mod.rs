//! Steps: runs of compilers and the like inside a stage, reused while all that they saw still holds.
//!
//! `tracer` stops every program of the stage as it starts, and `programs` says whether it is a step.
//! If so, `stored` looks for an earlier run of the same `command` whose facts are true of the
//! `world` now. With one, `replay` makes its files and the program is ended before it has done
//! anything. With none, the program runs and `record` follows its system calls.

use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

pub(crate) use self::bundle::{bundle, unbundle};
use self::command::Command;
use self::gate::Ticket;
use self::kernel::Image;
pub(crate) use self::pending::Pending;
pub(crate) use self::programs::is_compiler;
use self::programs::{Kind, Program};
use self::record::Recording;
pub(crate) use self::stored::StepName;
use self::streams::Streams;
use self::tracer::{Held, Tracer};
pub(crate) use self::world::Layout;
use self::world::World;
use crate::execute::Run;
use crate::sandbox::{Exit, Started};
use crate::{Event, StepCounts};

mod bundle;
mod command;
mod fact;
mod gate;
mod kernel;
mod pending;
mod programs;
mod record;
mod replay;
mod stored;
mod streams;
mod tracer;
mod world;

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

/// What the steps of one run of a stage share.
struct Steps<'a> {
    run: &'a Run<'a>,
    sandbox: &'a Started,
    world: World<'a>,
    /// The stage's `steps` argument.
    named: &'a [String],
    /// What went wrong in a way that the stage cannot survive.
    fault: OnceLock<anyhow::Error>,
}

/// Runs the sandbox's script to its end, with steps if this machine allows them.
pub(crate) fn supervise(
    run: &Run,
    sandbox: &Started,
    layout: Layout,
    named: &[String],
    timeout: Option<Duration>,
) -> Result<Exit> {
    let (cancel, print) = (&*run.session.cancel, |bytes: &[u8]| run.print(bytes));
    let prepare = || {
        kernel::check(sandbox.pid())?;
        anyhow::Ok((World::new(&run.session.store, sandbox.pid(), layout)?, Tracer::attach(sandbox)?))
    };
    let (world, tracer) = match prepare() {
        Ok(both) => both,
        Err(cause) => {
            warn_of_no_steps(run, &cause);
            run.search_for_native()?;
            return sandbox.run(timeout, cancel, &print);
        }
    };
    let steps = Steps { run, sandbox, world, named, fault: OnceLock::new() };
    let (status, early) = std::thread::scope(|scope| {
        let watcher = scope.spawn(|| sandbox.watch(timeout, cancel, &print));
        (tracer.follow(scope, &steps), watcher.join())
    });
    let early = early.map_err(|_| anyhow!("cannot follow the stage's output"))??;
    let status = status.context("cannot wait for the sandbox")?;
    match (early, steps.fault.into_inner()) {
        (None, Some(fault)) => Err(fault),
        _ => Ok(early.unwrap_or(Exit::Status(status))),
    }
}

fn warn_of_no_steps(run: &Run, cause: &anyhow::Error) {
    run.session.emit(Event::Warning(&format!(
        "building without steps, so a changed stage is redone whole: {cause:#}"
    )));
}

impl Steps<'_> {
    /// Takes one step from its start to its end, doing the least work that is sound.
    fn take(&self, held: Held, program: &Program, image: Image, ticket: Option<Ticket>) {
        let (label, tick) = (program.label(&image), replay::Tick::now());
        let not_kept = |why: Uncached| {
            let note = format!("{}: the step `{label}` is not kept: {why}", self.run.stage.name);
            self.run.session.emit(Event::Note(&note));
        };
        let inspected = Command::inspect(&self.world, held.process(), program, image)
            .and_then(|command| Ok((Streams::inspect(held.process(), &command)?, command)));
        let (mut streams, command) = match inspected {
            Ok(both) => both,
            Err(why) => {
                self.count(|counts| counts.run += 1);
                return not_kept(why);
            }
        };
        let key = command.key(&streams);
        if let Some(replay) = replay::find(&self.world, key, held.process(), &streams) {
            self.count(|counts| counts.reused += 1);
            self.run.taken.lock().unwrap().push(replay.name);
            self.run.note_native(replay.is_native());
            self.run.note_wants(replay.wants.clone());
            // A build tool does not write a file just before the step that the file depends on.
            if command.kind != Kind::Compiler || (program.through_shell.is_none() && !command.is_under_make())
            {
                tick.pass();
            }
            return match replay.perform(&self.world, &mut streams) {
                Ok(()) => held.finish(),
                Err(error) => self.fail(error.context(format!("cannot replay the step `{label}`"))),
            };
        }
        self.count(|counts| counts.run += 1);
        let recorded = Recording::start(&self.world, held, &command, streams).and_then(|recording| {
            let (recorded, is_native, wants) = recording.follow();
            self.run.note_wants(wants);
            self.run.note_native(is_native);
            recorded
        });
        drop(ticket);
        match recorded.and_then(|step| Ok(self.world.layout.pending.keep(self.world.store, key, step)?)) {
            Ok(kept) => self.run.taken.lock().unwrap().extend(kept),
            Err(why) => not_kept(why),
        }
    }

    fn count(&self, change: impl FnOnce(&mut StepCounts)) {
        let mut counts = self.run.steps.lock().unwrap();
        change(&mut counts);
        self.run.session.emit(Event::Steps(self.run.stage, *counts));
    }

    fn fail(&self, error: anyhow::Error) {
        let _ = self.fault.set(error);
        self.sandbox.signal(libc::SIGKILL);
    }
}
