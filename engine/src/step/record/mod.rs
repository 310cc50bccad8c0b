//! Runs a step for real, and learns from its system calls what it saw and what it changed.
//!
//! Each call waits until it has been noted, so the files are seen as they are just before it.
//! `calls` says what a call means, `paths` resolves its paths, `account` enters it in the
//! `ledger`, and `effects` works out at the end what a replay must do.

use self::account::Account;
pub(super) use self::account::quiet;
pub(super) use self::calls::FILTER;
use self::calls::{Call, Place};
use self::ledger::Ledger;
pub(super) use self::ledger::Writers;
use self::paths::End;
use super::command::Command;
use super::kernel::{Listener, Notice, Process};
use super::programs::Kind;
use super::stored::Recorded;
use super::streams::Streams;
use super::tracer::Held;
use super::world::World;
use super::{Uncached, uncached};
use crate::processor;
use crate::sought::{Lookups, Wants};

mod account;
mod calls;
mod cmake;
mod effects;
mod ledger;
mod paths;

pub(super) struct Recording<'a> {
    world: &'a World<'a>,
    kind: Kind,
    /// The step's first process.
    root: Process,
    listener: Listener,
    streams: Streams,
    state: State<'a>,
    /// Processes that have asked for a new program, whose arguments are yet to be read.
    starting: Vec<Process>,
    is_native: bool,
    lookups: Lookups,
}

enum State<'a> {
    Running(Box<Account<'a>>),
    Ended(Box<Recorded>),
    Spoilt(Uncached),
}

/// Looks at a program's arguments and variables, and at the response files among them.
fn is_native(world: &World, process: Process) -> bool {
    let [arguments, variables] = ["cmdline", "environ"].map(|name| process.bytes(name).unwrap_or_default());
    let read = |name: &[u8]| {
        let End::At(path, _) = paths::resolve(
            &mut Ledger::new(world, false),
            process,
            &Place::absolute(b"/proc/self/cwd", name).0,
            true,
        )
        .ok()?
        else {
            return None;
        };
        world.read(&path, 16 << 20).ok()
    };
    let mut files = arguments.split(|byte| *byte == 0).filter_map(|word| read(word.strip_prefix(b"@")?));
    processor::is_asked_for(&arguments)
        || processor::is_asked_for(&variables)
        || files.any(|text| processor::is_asked_for(&text))
}

impl<'a> Recording<'a> {
    pub fn start(
        world: &'a World<'a>,
        held: Held,
        command: &Command,
        streams: Streams,
    ) -> Result<Self, Uncached> {
        let (root, mut ledger) = (*held.process(), Ledger::new(world, command.kind == Kind::Configure));
        ledger.spare.clone_from(&streams.spare);
        paths::resolve(&mut ledger, root, &command.folder, true)?;
        paths::program(&mut ledger, root, Place::absolute(&command.folder, &command.image.file))?;
        let captures = streams.capture()?;
        command.hide_variables(&root)?;
        let listener = held.confine(captures).ok_or(uncached!("its system calls cannot be followed"))?;
        let account = Account { ledger, sleepers: None, needs_empty_streams: false, cmake_code: Vec::new() };
        Ok(Self {
            world,
            kind: command.kind,
            root,
            listener,
            streams,
            state: State::Running(account.into()),
            starting: vec![root],
            is_native: false,
            lookups: Lookups::default(),
        })
    }

    /// Returns when the step and all that it started have ended. It also says whether any of them
    /// was told to tune code to this processor, and what they looked for in vain.
    pub fn follow(mut self) -> (Result<Recorded, Uncached>, bool, Wants) {
        std::thread::scope(|scope| {
            self.streams.pump().map(|pump| scope.spawn(pump));
            while let Some(notice) = self.listener.next() {
                self.hear(&notice);
                self.world.order.serve(&self.listener, &notice);
            }
        });
        self.streams.flush();
        let wants = self.lookups.finish();
        let recorded = match self.state {
            State::Running(_) => Err(uncached!("it was killed")),
            State::Ended(mut recorded) => {
                recorded.step.processor = self.is_native.then(|| *processor::IDENTITY);
                recorded.wants.clone_from(&wants);
                Ok(*recorded)
            }
            State::Spoilt(why) => Err(why),
        };
        (recorded, self.is_native, wants)
    }

    fn hear(&mut self, notice: &Notice) {
        let call = calls::decode(notice);
        if let Some(at) = self.starting.iter().position(|process| *process == notice.thread) {
            self.is_native |= is_native(self.world, self.starting.swap_remove(at));
        }
        self.starting.extend(matches!(call, Ok(Call::Run(_))).then_some(notice.thread));
        let state = std::mem::replace(&mut self.state, State::Spoilt(Uncached(String::new())));
        self.state = match (state, call) {
            (state, Ok(Call::Exit(status))) if self.root.has_thread(notice.thread) => {
                self.read_cmake_cache(&state);
                self.end(state, status)
            }
            (State::Running(mut account), call) => {
                match call.and_then(|call| self.note(&mut account, notice, call)) {
                    Ok(()) => State::Running(account),
                    Err(why) => self.spoil(notice, why),
                }
            }
            (State::Ended(_), _) => State::Spoilt(uncached!("a process of its outlived it")),
            (State::Spoilt(why), _) => self.spoil(notice, why),
        };
    }

    fn read_cmake_cache(&mut self, state: &State) {
        let (Kind::Configure, State::Running(account)) = (self.kind, state) else { return };
        let caches = account.ledger.touched.keys().filter(|path| path.ends_with(b"/CMakeCache.txt"));
        for cache in caches.flat_map(|path| self.world.read(path, 16 << 20)) {
            self.lookups.note_cmake_cache(&String::from_utf8_lossy(&cache));
        }
    }

    /// From here on, each process prints straight to the files that it was meant to.
    fn spoil(&self, notice: &Notice, why: Uncached) -> State<'a> {
        self.streams.restore(&self.listener, notice);
        State::Spoilt(why)
    }

    /// The step's first process is about to exit, and its parent has not seen that yet.
    fn end(&self, state: State<'a>, status: i32) -> State<'a> {
        self.streams.flush();
        let conclude = |mut account: Box<Account>| {
            if status != 0 {
                return Err(uncached!("it exited with status {status}"));
            }
            // Steps are no longer traced, unlike all else that the stage starts.
            let is_stray = |process: &Process| {
                *process != self.root && process.status("TracerPid").is_ok_and(|it| it == "0")
            };
            let orphans = self.world.init.children()?.into_iter().skip(1).filter(is_stray);
            if self.root.children()?.into_iter().chain(orphans).any(|process| process.is_alive()) {
                return Err(uncached!("it may have left a process running"));
            }
            let printed = self.streams.close()?;
            if self.kind == Kind::Configure && cmake::asks_for_sizes(self.world, &account.cmake_code) {
                account.ledger.add_sizes()?;
            }
            let mut recorded = effects::conclude(&mut account.ledger, self.kind, &printed)?;
            recorded.step.needs_empty_streams = account.needs_empty_streams;
            recorded.step.needs_quiet = account.sleepers.is_some();
            if account.sleepers.is_some() && account.sleepers != self.world.init.sleepers(self.root) {
                return Err(uncached!("it appends to or locks a file while other processes run"));
            }
            if !self.world.is_standing() {
                return Err(uncached!("it was killed"));
            }
            Ok(recorded)
        };
        match state {
            State::Running(account) => {
                conclude(account).map_or_else(State::Spoilt, |it| State::Ended(it.into()))
            }
            state => state,
        }
    }
}
