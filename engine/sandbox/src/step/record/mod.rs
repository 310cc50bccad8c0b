//! Runs a step for real, and learns from its system calls what it saw and what it changed.
//!
//! Each call waits until it has been noted, so the files are seen as they are just before it.
//! `calls` says what a call means, `paths` resolves its paths, `account` enters it in the
//! `ledger`, and `effects` works out at the end what a replay must do. A look into the toolchain may take a
//! `shortcut`, and one at a path that is absent or has not changed may be noted `late`.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::sync::{Arc, mpsc};

use engine_base::limits;
use engine_store::Costless;

use self::account::Account;
use self::calls::{Call, FILTER, PRINTING_FILTER, Place};
use self::inquiry::{Asked, Inquiry};
use self::ledger::Ledger;
pub(super) use self::ledger::{Writers, changed};
use self::paths::End;
use super::Uncached;
use super::census::Family;
use super::command::Command;
use super::exceptions::{Exception, Kind, MISHAPS};
use super::fact::{Depth, Fact};
use super::flight::Lead;
use super::kernel::{Listener, Notice, Process};
use super::room::Usage;
use super::stored::{Recorded, StepName};
use super::streams::Streams;
use super::watch::{Held, Order, Watch};
use super::world::World;
use crate::layout::ANSWERS;
use crate::processor;
use crate::sought::{Lookups, Sought};
use crate::step::uncached;

mod account;
mod calls;
mod cmake;
mod effects;
mod inquiry;
mod late;
mod ledger;
mod meson;
mod parts;
mod paths;
pub(super) mod shortcut;
mod times;

/// How a program tells of a write that failed. A quota shows in no figure that engine could ask for.
const NO_ROOM: [&[u8]; 2] = [b"No space left on device", b"Disk quota exceeded"];

pub(super) struct Recording<'a> {
    watch: &'a Watch<'a>,
    world: &'a World<'a>,
    kind: Kind,
    /// The step's first process.
    root: Process,
    family: Arc<Family>,
    streams: Streams,
    state: State<'a>,
    /// Processes that have asked for a new program, whose arguments are yet to be read.
    starting: Vec<Process>,
    is_native: bool,
    /// That of each CMake among its processes.
    inquiries: HashMap<Process, Inquiry>,
    lookups: Lookups,
    noted: shortcut::Noted,
    late: late::Late,
    /// What [`Recording::runs_its_program`] has found, until the thread ends or runs another.
    same_program: HashMap<Process, bool>,
    twins: Option<Sought>,
    /// Whether its first program is a script.
    is_script: bool,
    lead: Option<&'a Lead>,
    parts: Vec<StepName>,
}

enum State<'a> {
    Running(Box<Account<'a>>),
    Ended(Box<Recorded>),
    Spoilt(Uncached),
}

/// Looks at a program's arguments and variables, and at the response files among them.
fn is_native(world: &World, process: Process) -> Result<bool, Uncached> {
    let (arguments, variables) = (process.bytes("cmdline")?, process.bytes("environ")?);
    let mut is_native = processor::is_asked_for(&arguments) || processor::is_asked_for(&variables);
    for name in arguments.split(|byte| *byte == 0).filter_map(|word| word.strip_prefix(b"@")) {
        let (mut ledger, place) = (Ledger::new(world, Kind::Other), Place::absolute(b"/proc/self/cwd", name));
        if let End::At(path, Fact::File { .. }) = paths::resolve(&mut ledger, process, &place.0, true)? {
            is_native |= processor::is_asked_for(&world.read(&path, 16 << 20)?);
        }
    }
    Ok(is_native)
}

impl<'a> Recording<'a> {
    /// `root` is stopped at its start.
    pub fn new(
        watch: &'a Watch<'a>,
        world: &'a World<'a>,
        root: Process,
        command: &Command,
        streams: Streams,
        lead: Option<&'a Lead>,
    ) -> Result<Self, Uncached> {
        let (kind, mut ledger) = (command.kind, Ledger::new(world, command.kind));
        ledger.spare.clone_from(&streams.spare);
        ledger.outlets = streams.files().map(|file| file.identity).collect();
        paths::resolve(&mut ledger, root, &command.folder, true)?;
        let is_script =
            paths::program(&mut ledger, root, Place::absolute(&command.folder, &command.image.file))?;
        if let Err(error) = command.hide_variables(&root) {
            // Its stack may be half rewritten.
            watch.fail_unless_gone(root, error);
        }
        let ignores_sizes =
            kind.has(Exception::Sizes) && !command.image.arguments.iter().any(|it| cmake::may_ask(it, false));
        let account = Account {
            ledger,
            sleepers: None,
            needs_empty_streams: false,
            ignores_sizes,
            earlier_answers: None,
            searched_folders: command.crate_folders().into_iter().map(<[u8]>::to_vec).collect(),
            printing: None,
        };
        let (state, starting, lookups) = (State::Running(account.into()), vec![root], Lookups::default());
        Ok(Self {
            watch,
            world,
            kind,
            root,
            family: Arc::default(),
            streams,
            state,
            starting,
            is_native: false,
            inquiries: HashMap::new(),
            lookups,
            noted: Default::default(),
            late: Default::default(),
            same_program: HashMap::new(),
            twins: None,
            is_script,
            lead,
            parts: Vec::new(),
        })
    }

    /// Lets the step run, with its calls held for the listener.
    pub fn confine(
        &mut self,
        mut held: Held,
        usage: Arc<Usage>,
        has_parts: bool,
        takes_shortcuts: bool,
    ) -> Result<Listener, Uncached> {
        let (captures, (reply, answer)) = (self.streams.capture()?, mpsc::channel());
        let filter = if self.streams.files().next().is_none() { &FILTER } else { &PRINTING_FILTER };
        self.family = Family::under(filter, usage, has_parts, takes_shortcuts && self.kind != Kind::Other);
        self.allow_late_calls();
        held.send(Order::Confine(self.family.clone(), captures, reply));
        answer.recv().map_err(|_| uncached!("its system calls cannot be followed"))
    }

    /// Returns when the step and all that it started have ended. It also gives the parts that are stored.
    pub fn follow(mut self, listener: Listener) -> (Result<Recorded, Uncached>, Vec<StepName>) {
        let listener = Arc::new(listener);
        self.pumping(|this| this.watch.listen(&listener, |notice| this.hear(&listener, notice)));
        (self.conclude(), self.parts)
    }

    /// Does the work while what the step prints is passed on.
    fn pumping(&mut self, work: impl FnOnce(&mut Self)) {
        let watch = self.watch;
        let lose_output =
            |error| watch.fail(anyhow::Error::from(error).context("cannot pass on what a step printed"));
        std::thread::scope(|scope| {
            if let Some(pump) = self.streams.pump()
                && let Err(error) =
                    std::thread::Builder::new().spawn_scoped(scope, || pump().unwrap_or_else(lose_output))
            {
                watch.fail(limits::no_thread(&error).into());
            }
            work(self);
        });
        self.streams.flush().unwrap_or_else(lose_output);
    }

    /// The stage learns whether any of the step's processes depends on this processor, and what they looked for in vain.
    fn conclude(&mut self) -> Result<Recorded, Uncached> {
        let (watch, mut wants) = (self.watch, std::mem::take(&mut self.lookups).finish());
        wants.extend(self.twins.take());
        let recorded = match self.take_state() {
            _ if watch.fault.get().is_some() => Err(uncached!("its stage failed")),
            State::Running(_) => Err(uncached!("it was killed")),
            State::Ended(mut recorded) => {
                recorded.step.processor = self.is_native.then(|| *processor::IDENTITY);
                recorded.wants.clone_from(&wants);
                recorded.parts.clone_from(&self.parts);
                Ok(*recorded)
            }
            State::Spoilt(why) => Err(why),
        };
        watch.spec.report().wants.extend(wants);
        watch.spec.report().is_native |= self.is_native;
        recorded
    }

    fn take_state(&mut self) -> State<'a> {
        std::mem::replace(&mut self.state, State::Spoilt(Uncached(String::new())))
    }

    fn hear(&mut self, listener: &Arc<Listener>, notice: &Notice) -> io::Result<()> {
        if self.family.has_parts {
            self.relay(notice, listener);
        }
        self.observe(notice)?;
        self.family.pass(notice);
        let is_made = self.watch.serve(listener, notice)?;
        if let State::Running(account) = &mut self.state
            && let Some((identity, bytes)) = account.printing.take().filter(|_| is_made)
            && let Some(Err(why)) = self.streams.file(identity).map(|file| file.note(&bytes))
        {
            self.state = State::Spoilt(why);
        }
        self.keep_up(listener)
    }

    /// Enters a call that is about to be made.
    fn observe(&mut self, notice: &Notice) -> io::Result<()> {
        let mut call = calls::decode(notice);
        if let Some(at) = self.starting.iter().position(|process| *process == notice.thread) {
            match is_native(self.world, self.starting.swap_remove(at)) {
                Ok(is_native) => self.is_native |= is_native,
                Err(why) if !matches!(call, Ok(Call::Exit(_))) => call = Err(why),
                Err(why) => self.state = State::Spoilt(why),
            }
        }
        self.starting.extend(matches!(call, Ok(Call::Run(_))).then_some(notice.thread));
        if self.kind.has(Exception::HostInformation)
            && let Ok(Call::Open { at, .. }) = &call
            && self.runs_its_program(notice.thread)?
            && self.inquiries.entry(notice.thread).or_default().defers(&at.0)
        {
            call = Ok(Call::Harmless);
        }
        self.is_native |= !self.kind.has(Exception::MachineSize)
            && matches!(&call, Ok(Call::Open { at, .. }) if at.0 == b"/proc/cpuinfo");
        if let (Ok(Call::Exit(_)), Some(usage)) = (&call, &self.family.usage) {
            notice.thread.peak().inspect(|bytes| usage.note(*bytes));
        }
        let is_end = matches!(call, Ok(Call::Exit(_))) && self.root.has_thread(notice.thread)?;
        if is_end {
            self.streams.flush()?;
        }
        let is_last = matches!(call, Ok(Call::Exit(_) | Call::Run(_)));
        let ends_thread = is_last || matches!(call, Ok(Call::EndThread));
        self.state = match self.take_state() {
            State::Running(mut account) => self
                .catch_up(&mut account, notice, is_last)
                .and_then(|()| {
                    if ends_thread { self.read_log(&mut account, notice.thread, is_last) } else { Ok(()) }
                })
                .map_or_else(State::Spoilt, |()| State::Running(account)),
            state => state,
        };
        if ends_thread {
            self.same_program.remove(&notice.thread);
        } else if let State::Running(_) = self.state {
            self.count_place(notice);
        }
        let next = match (self.take_state(), call) {
            (state, Ok(Call::EndThread)) => Ok(state),
            (State::Running(account), Ok(Call::Exit(status))) if is_end => {
                self.end(account, status).map(|recorded| State::Ended(recorded.into()))
            }
            (State::Running(mut account), call) => call
                .and_then(|call| self.note(&mut account, notice.thread, call))
                .map(|()| State::Running(account)),
            (State::Ended(_), _) if !is_end => Err(uncached!("a process of its outlived it")),
            (state, _) => Ok(state),
        };
        self.state = next.unwrap_or_else(State::Spoilt);
        if is_end && let Err(why) = self.judge_inquiry() {
            self.state = State::Spoilt(why);
        }
        Ok(())
    }

    /// Whether a thread runs the same program as the step's first process, as the CMake of a sub-build does.
    fn runs_its_program(&mut self, thread: Process) -> io::Result<bool> {
        if let Some(known) = self.same_program.get(&thread) {
            return Ok(*known);
        }
        let is_same =
            thread == self.root || self.world.program_of(thread)? == self.world.program_of(self.root)?;
        self.same_program.insert(thread, is_same);
        Ok(is_same)
    }

    fn judge_inquiry(&mut self) -> Result<(), Uncached> {
        let mut each = self.inquiries.values().map(|it| it.conclude(self.world, self.root));
        let asked = each.try_fold(Asked::Nothing, |most, asked| asked.map(|it| most.max(it)));
        self.is_native |= !matches!(asked, Ok(Asked::Nothing | Asked::Amounts));
        match asked? {
            Asked::Nothing => Ok(()),
            _ => Err(uncached!("it asks what /proc/cpuinfo or /proc/meminfo say")),
        }
    }

    /// It serves hints alone.
    fn read_cmake_cache(&mut self, ledger: &Ledger) {
        let caches = ledger.touched.keys().filter(|path| path.ends_with(b"/CMakeCache.txt"));
        for cache in caches.filter_map(|path| self.world.read(path, 16 << 20).or_miss()) {
            self.lookups.note_cmake_cache(&String::from_utf8_lossy(&cache));
        }
    }

    /// The step's first process is about to exit, and its parent has not seen that yet.
    fn end(&mut self, mut account: Box<Account>, status: i32) -> Result<Recorded, Uncached> {
        self.read_cmake_cache(&account.ledger);
        self.twins = times::twin_headers(&account.ledger)?;
        let failed = || uncached!("it exited with status {status}");
        let may_fail = account.ledger.kind.has(Exception::Failures)
            && !account.ledger.is_of_part
            && self.streams.has_errors();
        if status != 0 && !(status == 1 && may_fail) {
            return Err(failed());
        }
        self.watch.census.confirm_end(&self.family, self.root)?;
        let printed = self.streams.close(self.world, self.root)?;
        self.watch.check_room()?;
        let tells_of = |text: &&[u8]| printed.iter().any(|it| memchr::memmem::find(it, text).is_some());
        if self.watch.was_full() || NO_ROOM.iter().any(tells_of) {
            return Err(uncached!("the disk was full"));
        }
        if status != 0
            && (printed.iter().all(Vec::is_empty) || MISHAPS.iter().any(|it| tells_of(&it.as_bytes())))
        {
            return Err(failed());
        }
        let mut recorded = effects::conclude(&mut account.ledger, &printed)?;
        recorded.has_failed = status != 0;
        if let (Some(proxy), Some(earlier)) = (self.world.proxy, account.earlier_answers) {
            // Those that other programs got meanwhile count too, which can only cost a replay.
            let answers = BTreeSet::from_iter(proxy.answered().split_off(earlier));
            recorded.inputs.extend(answers.into_iter().map(|(question, answer)| {
                (format!("{ANSWERS}/{question}").into_bytes(), Depth::Content, Fact::of_answer(answer))
            }));
        }
        recorded.is_plain = !self.is_script && account.ledger.kind == self.kind;
        recorded.step.needs_empty_streams = account.needs_empty_streams;
        recorded.step.needs_quiet = account.sleepers.is_some();
        if account.sleepers.is_some() && account.sleepers != self.world.others(self.root)? {
            return Err(uncached!("it appends to or locks a file while other processes run"));
        }
        if self.world.is_standing() { Ok(recorded) } else { Err(uncached!("it was killed")) }
    }
}
