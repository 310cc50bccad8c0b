//! Follows every process of a stage, and hands each step to a thread of its own as it starts.
//!
//! Only the thread that attached can move a stopped process, so a step's thread sends it orders.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::Scope;

use anyhow::{Context, Result};

use super::gate::{Gate, Ticket};
use super::kernel::{Image, Listener, Process, Stop, Tracee, wait_for_any};
use super::programs::{self, Program};
use super::streams::{Captures, LastWords};
use super::{Steps, order, record, warn_of_no_steps};
use crate::elf::Elf;
use crate::processor;
use crate::sandbox::Started;
use crate::sought::{self, Wants};

/// The sandbox's first process ignores this signal, but it stops for it, which wakes its tracer.
const WAKE: i32 = libc::SIGURG;

pub(super) struct Tracer<'a> {
    sandbox: &'a Started,
    init: Tracee,
    orders: (Sender<Message>, Receiver<Message>),
    /// Steps that are followed to their end.
    ending: HashMap<Tracee, LastWords>,
    /// The running build tools, and those of their commands that have been let through.
    gates: HashMap<Process, Arc<Gate>>,
    tickets: HashMap<Tracee, Ticket>,
    /// What each running pkg-config was asked for.
    questions: HashMap<Tracee, Wants>,
    status: Option<i32>,
}

type Message = (Tracee, Order);

enum Order {
    Release,
    Finish,
    Admit(Ticket),
    Confine(Captures, Sender<Listener>),
}

/// A step's process, stopped at its start. If this is dropped, the process runs as it would without engine.
pub(super) struct Held<'a> {
    tracee: Tracee,
    sandbox: &'a Started,
    orders: Option<Sender<Message>>,
}

impl Held<'_> {
    pub fn process(&self) -> &Process {
        &self.tracee.0
    }

    /// Ends it with success.
    pub fn finish(mut self) {
        self.send(Order::Finish);
    }

    /// Lets it run with its system calls reported, and what it prints captured.
    pub fn confine(mut self, captures: Captures) -> Option<Listener> {
        let (reply, answer) = mpsc::channel();
        self.send(Order::Confine(captures, reply));
        answer.recv().ok()
    }

    fn send(&mut self, order: Order) {
        if self.orders.take().is_some_and(|orders| orders.send((self.tracee, order)).is_ok()) {
            self.sandbox.signal(WAKE);
        }
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.sandbox.signal(libc::SIGKILL);
        }
        self.send(Order::Release);
    }
}

impl<'a> Tracer<'a> {
    pub fn attach(sandbox: &'a Started) -> Result<Self> {
        let init = Tracee::seize(sandbox.pid()).context(
            "ptrace is refused; a debugger may be attached to engine, or the machine may forbid it",
        )?;
        Ok(Self {
            sandbox,
            init,
            orders: mpsc::channel(),
            ending: HashMap::new(),
            gates: HashMap::new(),
            tickets: HashMap::new(),
            questions: HashMap::new(),
            status: None,
        })
    }

    /// Gives the script's exit status, when no process is left.
    pub fn follow<'scope>(
        mut self,
        scope: &'scope Scope<'scope, '_>,
        steps: &'scope Steps,
    ) -> io::Result<i32> {
        loop {
            let (tracee, stop) = wait_for_any()?;
            match stop {
                Stop::Ended(status) if tracee == self.init => return Ok(*self.status.insert(status)),
                Stop::Ended(status) => {
                    drop((
                        self.ending.remove(&tracee),
                        self.gates.remove(&tracee.0),
                        self.tickets.remove(&tracee),
                    ));
                    if let Some(wants) = self.questions.remove(&tracee).filter(|_| status != 0) {
                        steps.run.note_wants(wants);
                    }
                }
                Stop::Starting if !self.ending.contains_key(&tracee) => self.admit(tracee, scope, steps),
                Stop::Filtered => {
                    let _ = tracee.stand_in(|call, arguments| {
                        let mut result = None;
                        steps.world.order.list(
                            tracee.0,
                            call,
                            arguments,
                            || true,
                            |it| result.replace(it).is_none(),
                        );
                        result
                    });
                    tracee.resume(stop);
                }
                Stop::Ending => {
                    self.ending.get(&tracee).inspect(|words| words.flush());
                    tracee.resume(stop);
                }
                Stop::Signal(WAKE) if tracee == self.init => {
                    while let Ok((tracee, order)) = self.orders.1.try_recv() {
                        match self.obey(tracee, order, scope, steps) {
                            Err(error)
                                if tracee.0.is_alive() && error.raw_os_error() != Some(libc::ESRCH) =>
                            {
                                steps.fail(anyhow::Error::from(error).context("cannot steer a step"));
                            }
                            _ => {}
                        }
                    }
                    tracee.resume(Stop::Other);
                }
                _ => tracee.resume(stop),
            }
        }
    }

    /// A build tool's command goes on only when the job budget allows.
    fn admit<'scope>(&mut self, tracee: Tracee, scope: &'scope Scope<'scope, '_>, steps: &'scope Steps) {
        let may_wait = !self.gates.is_empty() && !self.tickets.contains_key(&tracee);
        if let Some(gate) = may_wait.then(|| self.gates.get(&tracee.0.parent()?).cloned()).flatten() {
            let Some(ticket) = gate.try_pass() else {
                let mut held = self.hold(tracee, steps);
                return spawn(scope, move || held.send(Order::Admit(gate.pass())));
            };
            self.tickets.insert(tracee, ticket);
        }
        self.examine(tracee, scope, steps);
    }

    fn examine<'scope>(&mut self, tracee: Tracee, scope: &'scope Scope<'scope, '_>, steps: &'scope Steps) {
        let Ok(image) = tracee.image() else { return tracee.resume(Stop::Starting) };
        steps.run.note_native(image.arguments.iter().any(|argument| processor::is_asked_for(argument)));
        if let Some(program) = Program::recognise(&image.file, &image.arguments, steps.named) {
            let (held, ticket) = (self.hold(tracee, steps), self.tickets.remove(&tracee));
            return spawn(scope, move || steps.take(held, &program, image, ticket));
        }
        if needs_ptrace(steps, tracee.0, &image) {
            self.tickets.remove(&tracee);
            return drop(self.hold(tracee, steps));
        }
        if programs::is_pkg_config(&image.file) {
            self.questions.insert(tracee, sought::packages_in(&image.arguments));
        }
        if programs::runs_jobs_on_its_own(&image) {
            let gate = steps.run.session.budget().ok().and_then(|budget| Gate::new(&budget).ok());
            self.gates.extend(gate.map(|gate| (tracee.0, gate)));
        }
        tracee.resume(Stop::Starting);
    }

    fn hold<'s>(&self, tracee: Tracee, steps: &'s Steps) -> Held<'s> {
        Held { tracee, sandbox: steps.sandbox, orders: Some(self.orders.0.clone()) }
    }

    fn obey<'scope>(
        &mut self,
        tracee: Tracee,
        order: Order,
        scope: &'scope Scope<'scope, '_>,
        steps: &'scope Steps,
    ) -> io::Result<()> {
        match order {
            Order::Admit(ticket) if tracee.0.is_alive() => {
                self.tickets.insert(tracee, ticket);
                self.examine(tracee, scope, steps);
            }
            Order::Admit(_) => {}
            Order::Release if !steps.is_ordered => tracee.release(),
            Order::Release => match tracee.confine(&order::TO_LISTENER, &[])? {
                Ok(listener) => {
                    spawn(scope, move || steps.world.order.serve_all(&listener));
                    tracee.release();
                }
                // It could list no folder without its tracer.
                Err(_) => tracee.resume(Stop::Other),
            },
            Order::Finish => tracee.succeed()?,
            Order::Confine(Captures { files, last_words }, reply) => {
                let files: Vec<_> = files.iter().map(|(number, file)| (*number, file)).collect();
                match tracee.confine(&record::FILTER, &files)? {
                    Ok(listener) => drop(reply.send(listener)),
                    Err(error) => {
                        warn_of_no_steps(steps.run, &anyhow::anyhow!("seccomp is refused: {error}"));
                        tracee.resume(Stop::Other);
                        return Ok(());
                    }
                }
                match last_words {
                    Some(words) => {
                        self.ending.insert(tracee, words);
                        tracee.resume_until_end();
                    }
                    None => tracee.release(),
                }
            }
        }
        Ok(())
    }
}

impl Drop for Tracer<'_> {
    /// The sandbox cannot end until its tracer has waited for each process.
    fn drop(&mut self) {
        if self.status.is_none() {
            self.sandbox.signal(libc::SIGKILL);
            while let Ok((tracee, stop)) = wait_for_any() {
                tracee.resume(stop);
            }
        }
    }
}

/// With no thread to be had, the [`Held`] in `work` is dropped and its program simply runs.
fn spawn<'scope>(scope: &'scope Scope<'scope, '_>, work: impl FnOnce() + Send + 'scope) {
    let _ = std::thread::Builder::new().spawn_scoped(scope, work);
}

/// A process has one tracer at most, and a leak sanitizer traces its own threads when it ends.
fn needs_ptrace(steps: &Steps, process: Process, image: &Image) -> bool {
    let mentions = |text: &[u8]| {
        [&b"__asan_init"[..], b"__lsan_", b"libasan", b"liblsan", b"clang_rt.asan"]
            .iter()
            .any(|word| memchr::memmem::find(text, word).is_some())
    };
    let is_sanitized = || {
        let path = process.link("exe").ok().filter(|path| !steps.world.is_toolchain(path))?;
        Elf::dynamic_strings(&steps.world.on_host(&path)).filter(|strings| mentions(strings))
    };
    programs::is_debugger(&image.file)
        || image.variables.iter().any(|text| text.starts_with(b"LD_PRELOAD=") && mentions(text))
        || is_sanitized().is_some()
}
