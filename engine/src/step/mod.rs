//! Steps: runs of compilers and the like inside a stage, reused while all that they saw still holds.
//!
//! `tracer` stops every program of the stage as it starts, and `programs` says whether it is a step.
//! If so, `stored` looks for an earlier run of the same `command` whose facts are true of the
//! `world` now. With one, `replay` makes its files and the program is ended before it has done
//! anything. With none, the program runs, `record` follows its system calls, and `why` says what had changed.
//! The same means give folders a fixed `order`.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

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
mod order;
mod pending;
mod programs;
mod record;
mod replay;
pub(crate) mod stored;
mod streams;
mod tracer;
mod why;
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
    /// Whether listings stop for the tracer.
    is_ordered: bool,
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
            return without_steps(run, sandbox, timeout);
        }
    };
    let is_ordered = order::TO_TRACER.impose(sandbox).inspect_err(|it| warn_of_no_order(run, it)).is_ok();
    let steps = Steps { run, sandbox, world, named, is_ordered, fault: OnceLock::new() };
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

/// Runs the sandbox's script to its end, with no use of ptrace.
pub(crate) fn without_steps(run: &Run, sandbox: &Started, timeout: Option<Duration>) -> Result<Exit> {
    let listener = kernel::check(sandbox.pid()).and_then(|()| Ok(order::TO_LISTENER.listen_to(sandbox)?));
    std::thread::scope(|scope| {
        match &listener {
            Ok(listener) => drop(scope.spawn(|| order::Order::default().serve_all(listener))),
            Err(cause) => warn_of_no_order(run, cause),
        }
        sandbox.run(timeout, &run.session.cancel, &|bytes| run.print(bytes))
    })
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

impl Steps<'_> {
    /// Takes one step from its start to its end, doing the least work that is sound.
    fn take(&self, held: Held, program: &Program, image: Image, ticket: Option<Ticket>) {
        let (label, began) = (program.label(&image), Instant::now());
        let is_reused = self.reuse_or_run(held, program, image, ticket, &label);
        self.run.session.emit(Event::Step { stage: self.run.stage, label: &label, began, is_reused });
    }

    fn reuse_or_run(
        &self,
        held: Held,
        program: &Program,
        image: Image,
        ticket: Option<Ticket>,
        label: &str,
    ) -> bool {
        let tick = replay::Tick::now();
        if let Some(rehearsal) = self.run.rehearsal.as_ref().filter(|_| program.kind == Kind::Compiler) {
            let folder = held.process().link("cwd").unwrap_or_default();
            rehearsal
                .lock()
                .unwrap()
                .compiles
                .push((world::show(&folder).into_owned().into(), program.words(&image)));
        }
        let not_kept = |why: Uncached| {
            self.run.note_step(label, format!("it is not kept: {why}"));
            let note = format!("{}: the step `{label}` is not kept: {why}", self.run.stage.name);
            self.run.session.emit(Event::Note(&note));
        };
        let inspected = Command::inspect(&self.world, held.process(), program, image)
            .and_then(|command| Ok((Streams::inspect(held.process(), &command)?, command)));
        let (mut streams, command) = match inspected {
            Ok(both) => both,
            Err(why) => {
                self.count(|counts| counts.run += 1);
                not_kept(why);
                return false;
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
            match replay.perform(&self.world, &mut streams) {
                Ok(()) => held.finish(),
                Err(error) => self.fail(error.context(format!("cannot replay the step `{label}`"))),
            }
            return true;
        }
        self.count(|counts| counts.run += 1);
        let recorded = Recording::start(&self.world, held, &command, streams).and_then(|recording| {
            let (recorded, is_native, wants) = recording.follow();
            self.run.note_wants(wants);
            self.run.note_native(is_native);
            recorded
        });
        drop(ticket);
        let keep = |step| {
            let why = why::compare(self.run, label, &command, &step);
            Ok((self.world.layout.pending.keep(self.world.store, key, step)?, why))
        };
        match recorded.and_then(keep) {
            Ok((kept, why)) => {
                self.run.taken.lock().unwrap().extend(kept);
                self.run.note_step(label, why);
            }
            Err(why) => not_kept(why),
        }
        false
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
