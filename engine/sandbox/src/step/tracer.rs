//! Follows every process of a stage from its start to its end, in such a way that none can tell.
//!
//! It hands each step to a thread of its own, lists folders, and keeps a signal from breaking off a call that
//! only waits for engine. A thread has one tracer at most, so it lets go of one that another wants to trace.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, ErrorKind, Seek};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::thread::Scope;

use engine_base::problem;
use engine_store::Costless;
use nix::sys::signal::{Signal, kill};

use super::census::{Diversions, Family, Member};
use super::concern::{self, Concern};
use super::gate::{Gate, Ticket};
use super::kernel::{Process, Stop, Tracee, no_listener, wait_for_any};
use super::programs::Program;
use super::stand_in::{self, Verdict};
use super::take::Steps;
use super::watch::{Held, Order, WAKE, Watch};
use super::{News, names, part};
use crate::processor;
use crate::sought::{self, Wants};

pub(super) struct Tracer<'scope, 'a> {
    scope: &'scope Scope<'scope, 'a>,
    watch: &'a Watch<'a>,
    steps: Option<&'a Steps<'a>>,
    init: Tracee,
    /// When it has ended, the kernel kills all the rest.
    script: Option<Tracee>,
    /// Those that were seen before their creator had told of them, each with its end if that has come.
    early: HashMap<Tracee, Option<Stop>>,
    /// Those that are to be let go, with who waits for that; and those that cannot be.
    leaving: HashMap<Tracee, Vec<Sender<()>>>,
    staying: HashSet<Tracee>,
    /// Those whose signal has been put off once.
    mended: HashSet<Tracee>,
    /// The running build tools, and those of their commands that have been let through.
    gates: HashMap<Process, Arc<Gate>>,
    tickets: HashMap<Tracee, Ticket>,
    /// What each running pkg-config was asked for.
    questions: HashMap<Tracee, Wants>,
    /// The arguments of each running git, if there is a proxy to tell.
    gits: HashMap<Tracee, Vec<String>>,
    /// The one that has been interrupted to end its sleep.
    waking: Option<Tracee>,
    has_ended: bool,
}

impl<'scope, 'a> Tracer<'scope, 'a> {
    pub fn new(
        scope: &'scope Scope<'scope, 'a>,
        watch: &'a Watch,
        steps: Option<&'a Steps>,
        init: Tracee,
    ) -> Self {
        watch.census.enter(init.0, None);
        let (early, leaving, staying, mended, gates, tickets, questions, gits) = Default::default();
        Self {
            scope,
            watch,
            steps,
            init,
            script: None,
            early,
            leaving,
            staying,
            mended,
            gates,
            tickets,
            questions,
            gits,
            waking: None,
            has_ended: false,
        }
    }

    /// Gives the script's exit status, when no process is left.
    pub fn follow(mut self, orders: Receiver<(Tracee, Order)>) -> io::Result<i32> {
        loop {
            let (tracee, stop) = wait_for_any()?;
            self.has_ended = tracee == self.init && matches!(stop, Stop::Exited(_) | Stop::Killed(_));
            if self.has_ended {
                self.clear();
            }
            match stop {
                Stop::Exited(status) if self.has_ended => return Ok(status),
                Stop::Killed(signal) if self.has_ended => return Ok(128 + signal),
                Stop::Signal(WAKE) if tracee == self.init => {
                    for (tracee, order) in orders.try_iter() {
                        self.attempt(tracee, |tracer| tracer.obey(tracee, order));
                    }
                    self.attempt(tracee, |_| tracee.resume(Stop::Paused));
                }
                _ => self.attempt(tracee, |tracer| tracer.handle(tracee, stop)),
            }
        }
    }

    /// Ends what is left in a chroot. The kernel does that for namespaces.
    fn clear(&self) {
        let Some(chroot) = self.watch.sandbox.chroot() else { return };
        let end = |process: Process| kill(process.0, Signal::SIGKILL).or_do_without();
        self.watch.census.find(None, |it| Ok(it != self.init.0)).into_iter().flatten().for_each(end);
        stand_in::clear(chroot);
        while let Ok((tracee, stop)) = wait_for_any() {
            if !matches!(stop, Stop::Exited(_) | Stop::Killed(_)) {
                end(tracee.0);
            }
        }
    }

    fn attempt(&mut self, tracee: Tracee, work: impl FnOnce(&mut Self) -> io::Result<()>) {
        let Err(error) = work(self) else { return };
        self.watch.fail_unless_gone(tracee.0, error);
        // The work may have taken the report of its end.
        if !matches!(tracee.0.status("TracerPid"), Ok(tracer) if tracer != "0") {
            self.forget(tracee, Some(Stop::Killed(libc::SIGKILL)));
        }
    }

    fn handle(&mut self, tracee: Tracee, stop: Stop) -> io::Result<()> {
        let (watch, census) = (self.watch, &self.watch.census);
        let member = census.member(tracee.0);
        match stop {
            Stop::Exited(_) | Stop::Killed(_) => {
                match member {
                    Some(_) => self.forget(tracee, Some(stop)),
                    None => drop(self.early.insert(tracee, Some(stop))),
                }
                return watch.check_room();
            }
            Stop::Starting => {
                census.note_program(tracee.0, tracee.other()?.0);
                watch.check_room()?;
                if watch.sandbox.chroot().is_some()
                    && matches!(tracee.call(), Err(it) if it.kind() == ErrorKind::Unsupported)
                {
                    let problem = problem!(
                        "stage `{}` runs a 32-bit program, which a chroot cannot hold",
                        watch.spec.name
                    );
                    watch.fail(problem.hint("build it where namespaces are allowed").into());
                    return Ok(());
                }
                self.tell_of_git(tracee)?;
                return self.admit(tracee);
            }
            _ if member.is_none() => {
                let leader = tracee.0.leader()?;
                census.enter(tracee.0, Some(if leader == tracee.0 { leader.parent()? } else { leader }));
                self.early.insert(tracee, None);
            }
            Stop::Forked => self.welcome(tracee.other()?, tracee),
            Stop::Paused | Stop::Suspended if self.leaving.contains_key(&tracee) => {
                return self.let_go(tracee, stop);
            }
            Stop::Paused if self.waking.take_if(|it| *it == tracee).is_some() => tracee.end_pause()?,
            Stop::Filtered => self.stand_in(tracee)?,
            Stop::Signal(signal) => {
                let is_fatal = [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGQUIT].contains(&signal);
                if is_fatal && tracee.is_signalled_from_outside()? {
                    watch.note_killing(signal);
                }
                let family = member.and_then(|member| member.family);
                let only_waited = |number, arguments| {
                    let holds = |it: &&Arc<Family>| it.filter.is_some_and(|it| it.holds(number, arguments));
                    let Some(family) = family.as_ref().filter(holds) else { return Ok(false) };
                    Ok(!family.has_passed(tracee.0, number, arguments)
                        || !tracee.0.may_wait_in(number, arguments)?)
                };
                if !self.mended.remove(&tracee) && tracee.mend_call(signal, only_waited)? {
                    self.mended.insert(tracee);
                    return self.resume(tracee, Stop::Call);
                }
            }
            _ => {}
        }
        self.resume(tracee, stop)
    }

    fn resume(&self, tracee: Tracee, stop: Stop) -> io::Result<()> {
        // Any other stop uses up an interruption.
        if self.leaving.contains_key(&tracee) {
            tracee.interrupt()?;
        }
        tracee.resume(stop)
    }

    fn welcome(&mut self, child: Tracee, creator: Tracee) {
        if creator == self.init {
            self.script = Some(child);
        }
        match self.early.remove(&child) {
            Some(None) => {}
            end => {
                self.watch.census.enter(child.0, Some(creator.0));
                end.into_iter().for_each(|end| self.forget(child, end));
            }
        }
    }

    /// With no `end`, it lives on unseen.
    fn forget(&mut self, tracee: Tracee, end: Option<Stop>) {
        let signal = if let Some(Stop::Killed(signal)) = end { Some(signal) } else { None };
        let member = self.watch.census.remove(tracee.0, signal);
        if signal == Some(libc::SIGKILL)
            && self.script.is_some()
            && let Some(member) = member.filter(|it| !it.may_be_killed)
        {
            self.watch.note_killing(libc::SIGKILL);
            let is_crowded =
                member.family.is_some_and(|it| it.usage.as_ref().is_some_and(|it| it.note_killing()));
            self.watch.spec.report().was_crowded |= is_crowded;
        }
        if let (Some(steps), Some(Stop::Exited(status))) = (self.steps, end) {
            steps.head_starts.note_exit(steps, tracee.0, status == 0);
        }
        self.script.take_if(|script| *script == tracee && end.is_some());
        drop((self.gates.remove(&tracee.0), self.tickets.remove(&tracee), self.leaving.remove(&tracee)));
        self.staying.remove(&tracee);
        self.mended.remove(&tracee);
        if let Some(arguments) = self.gits.remove(&tracee).filter(|_| end != Some(Stop::Exited(0))) {
            self.watch.spec.proxy.inspect(|proxy| proxy.hear_git(&arguments, true));
        }
        if let Some(wants) = self.questions.remove(&tracee).filter(|_| end != Some(Stop::Exited(0))) {
            self.watch.spec.report().wants.extend(wants);
        }
    }

    fn tell_of_git(&mut self, tracee: Tracee) -> io::Result<()> {
        let Some(proxy) = self.watch.spec.proxy else { return Ok(()) };
        let (file, line) = (tracee.0.link("exe")?, tracee.0.bytes("cmdline")?);
        let line = String::from_utf8_lossy(&line);
        let words: Vec<_> = line.split('\0').collect();
        let (file, rest) = match (self.watch.sandbox.is_emulator(&file), &words[..]) {
            (true, [_, file, _, rest @ ..]) => (file.as_bytes(), rest),
            _ => (&file[..], &words[1..]),
        };
        if names::is_git(file) {
            let arguments: Vec<_> = rest.iter().map(|word| (*word).to_owned()).collect();
            proxy.hear_git(&arguments, false);
            self.gits.insert(tracee, arguments);
        }
        Ok(())
    }

    /// The stage's filter has held a call.
    fn stand_in(&mut self, tracee: Tracee) -> io::Result<()> {
        let (number, arguments) = match tracee.call() {
            Err(error) if error.kind() == ErrorKind::Unsupported => return Ok(()),
            call => call?,
        };
        match self.watch.judge(tracee.0, number, arguments)? {
            Verdict::Pass => {}
            Verdict::Answer(result) => return tracee.answer(result),
            Verdict::Give(gift) => {
                return tracee.instead(|it| Ok(it.give(&gift)?.min(gift.number.map_or(i64::MAX, |_| 0))));
            }
        }
        match Concern::of(number, arguments) {
            Some(Concern::Listing(call)) => {
                let reply = |result, moved: Option<&File>| {
                    let Some(position) = moved.map(|mut it| it.stream_position()).transpose()? else {
                        return tracee.answer(result).map(|()| true);
                    };
                    let seek = [arguments[0], position, libc::SEEK_SET as u64];
                    tracee
                        .instead(|it| {
                            Ok(Some(it.call(libc::SYS_lseek, &seek)?).filter(|it| *it < 0).unwrap_or(result))
                        })
                        .map(|()| true)
                };
                self.watch.folders.list(tracee.0, call, arguments, || Ok(true), reply).map(drop)
            }
            Some(Concern::Kill(victims)) => self.watch.excuse(&victims, tracee.0),
            // It makes the call again when it has a listener, which does the rest.
            Some(_) if !self.staying.contains(&tracee) => {
                self.dismiss(tracee);
                tracee.postpone()
            }
            _ => Ok(()),
        }
    }

    fn dismiss(&mut self, tracee: Tracee) -> &mut Vec<Sender<()>> {
        self.watch.census.change(tracee.0, |member| {
            member.may_be_killed = true;
            member.note_accident("another process traced it");
        });
        self.leaving.entry(tracee).or_default()
    }

    /// Without a tracer, the calls that the stage's filter holds would fail, so it needs a listener.
    fn let_go(&mut self, tracee: Tracee, stop: Stop) -> io::Result<()> {
        let watch = self.watch;
        if watch.census.member(tracee.0).and_then(|member| member.family?.filter).is_none() {
            let filter = watch.sandbox.chroot().map_or(&concern::FOR_LISTENER, |_| &stand_in::FOR_LISTENER);
            let Ok(listener) = tracee.confine_midway(filter)? else {
                self.leaving.remove(&tracee);
                self.staying.insert(tracee);
                return tracee.resume(stop);
            };
            self.spawn(move || watch.listen(&listener, |notice| watch.serve(&listener, notice).map(drop)));
        }
        tracee.release()?;
        self.forget(tracee, None);
        Ok(())
    }

    /// A build tool's command goes on only when the job budget allows.
    fn admit(&mut self, tracee: Tracee) -> io::Result<()> {
        if !self.gates.is_empty()
            && !self.tickets.contains_key(&tracee)
            && let Some(gate) = self.gates.get(&tracee.0.parent()?).cloned()
        {
            let step = self.watch.census.member(tracee.0).and_then(|it| it.family?.usage.clone());
            let Ok(ticket) = gate.try_pass(step.as_ref()) else {
                let mut held = Held::new(tracee, self.watch);
                self.spawn(move || held.send(Order::Admit(gate.pass(step.as_ref()))));
                return Ok(());
            };
            self.tickets.insert(tracee, ticket);
        }
        self.examine(tracee)
    }

    fn examine(&mut self, tracee: Tracee) -> io::Result<()> {
        let (spec, Member { family, part, .. }) =
            (self.watch.spec, self.watch.census.member(tracee.0).unwrap_or_default());
        let is_recorded = family.as_ref().is_some_and(|family| family.filter.is_some());
        let may_be_part = part.is_none() && family.as_ref().is_some_and(|family| family.has_parts);
        let Some(steps) = self.steps.filter(|_| !is_recorded || may_be_part) else {
            self.equip(tracee)?;
            return self.resume(tracee, Stop::Starting);
        };
        let mut image = match tracee.image() {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                return self.resume(tracee, Stop::Starting);
            }
            image => image?,
        };
        if may_be_part {
            let Some(program) = Program::recognise_part(&steps.world, &image).or_miss().flatten() else {
                self.equip(tracee)?;
                return self.resume(tracee, Stop::Starting);
            };
            let held = Held::new(tracee, self.watch);
            self.spawn(move || part::take(steps, held, &program, image));
            return Ok(());
        }
        // The kernel has put the emulator and the program's path before the program's own arguments.
        if image.arguments.len() > 2 && self.watch.sandbox.is_emulator(&image.arguments[0]) {
            image.arguments.drain(..2);
        }
        spec.report().is_native |= image.arguments.iter().any(|argument| processor::is_asked_for(argument));
        // Other steps do not nest, and a program that cannot be examined is none.
        if family.is_none()
            && let Some(program) =
                Program::recognise(&steps.world, tracee.0, &image, steps.named).or_miss().flatten()
        {
            if program.has_parts() {
                self.gates.insert(tracee.0, Gate::new(spec.budget)?);
            }
            let held = Held::new(tracee, self.watch);
            self.spawn(move || steps.take(held, &program, image));
            return Ok(());
        }
        if names::is_pkg_config(&image.file) {
            self.questions.insert(tracee, sought::packages_in(&image.arguments));
        }
        if names::runs_jobs_on_its_own(&image) {
            self.gates.insert(tracee.0, Gate::new(spec.jobs())?);
        }
        if family.is_none() && names::is_ninja(&image) {
            let mut held = Held::new(tracee, self.watch);
            self.spawn(move || {
                steps.head_starts.give(steps, tracee.0, &image).unwrap_or_else(|it| steps.watch.fail(it));
                held.send(Order::Resume);
            });
            return Ok(());
        }
        self.resume(tracee, Stop::Starting)
    }

    /// Lets a new program of a step take shortcuts, if that step may. A part has a recorder of its own, which reads no log.
    fn equip(&self, tracee: Tracee) -> io::Result<()> {
        let (census, owner) = (&self.watch.census, tracee.0);
        let may = |it: Member| it.part.is_none() && it.family.is_some_and(|it| it.takes_shortcuts);
        if census.member(owner).is_some_and(may)
            && let Some(stub) = tracee.make_room_for_stub()?
        {
            let diversions = Diversions { stub, owner, is_used: false.into(), places: Default::default() };
            census.change(owner, |member| member.diversions = Some(diversions.into()));
        }
        Ok(())
    }

    fn obey(&mut self, tracee: Tracee, order: Order) -> io::Result<()> {
        let census = &self.watch.census;
        // A part stays in the family of its step.
        let found = |family| census.change(tracee.0, |member| _ = member.family.get_or_insert(family));
        match order {
            _ if census.member(tracee.0).is_none() => return Ok(()),
            Order::Admit(ticket) => {
                self.tickets.insert(tracee, ticket);
                return self.examine(tracee);
            }
            Order::LetGo(_) if self.staying.contains(&tracee) => return Ok(()),
            Order::LetGo(waiter) => {
                tracee.interrupt()?;
                waiter.send(()).or_do_without();
                self.dismiss(tracee).push(waiter);
                return Ok(());
            }
            Order::Wake => {
                self.waking = Some(tracee);
                return tracee.interrupt();
            }
            // A listener would take the calls for the step's own.
            Order::Share(..) if census.member(tracee.0).is_some_and(|it| it.family.is_some()) => {
                return Ok(());
            }
            Order::Share(number, reply) => {
                reply.send(tracee.at_start(|it| it.take(number))?).or_do_without();
                return Ok(());
            }
            Order::Finish(status) => return tracee.finish(status),
            Order::Release => found(Arc::default()),
            Order::Resume => {}
            Order::Confine(family, files, reply) => {
                match tracee.confine(family.filter.expect("a recorded step has a filter"), files)? {
                    Ok(listener) => {
                        found(family);
                        self.equip(tracee)?;
                        reply.send(listener).map_err(|_| io::Error::other("its recorder has ended"))?;
                    }
                    Err(error) => {
                        self.watch.spec.audience.hear(News::NoSteps(&no_listener(&error)));
                        found(Arc::default());
                    }
                }
            }
        }
        self.resume(tracee, Stop::Starting)
    }

    fn spawn(&self, work: impl FnOnce() + Send + 'scope) {
        if let Err(error) = std::thread::Builder::new().spawn_scoped(self.scope, work) {
            self.watch.fail(engine_base::limits::no_thread(&error).into());
        }
    }
}

impl Drop for Tracer<'_, '_> {
    /// The sandbox cannot end until its tracer has waited for each process.
    fn drop(&mut self) {
        if !self.has_ended {
            self.watch.sandbox.signal(libc::SIGKILL);
            self.clear();
            while wait_for_any().is_ok() {}
        }
    }
}
