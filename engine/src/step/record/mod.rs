//! Runs a step for real, and learns from its system calls what it saw and what it changed.
//!
//! Each call waits until it has been noted, so the files are seen as they are just before it.
//! `calls` says what a call means, `paths` resolves its paths, `ledger` keeps the account, and
//! `effects` works out at the end what a replay must do.

use std::collections::BTreeMap;
use std::time::Duration;

use nix::poll::PollFlags;

pub(super) use self::calls::FILTER;
use self::calls::{Call, Place};
pub(super) use self::ledger::Writers;
use self::ledger::{Change, Ledger};
use self::paths::End;
use super::command::Command;
use super::kernel::{Listener, Notice, Process};
use super::programs::Kind;
use super::stored::Recorded;
use super::streams::Streams;
use super::tracer::Held;
use super::world::{Depth, Fact, World, show};
use super::{Uncached, uncached};
use crate::processor;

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
}

enum State<'a> {
    Running(Box<Account<'a>>),
    Ended(Box<Recorded>),
    Spoilt(Uncached),
}

/// What is known so far.
struct Account<'a> {
    ledger: Ledger<'a>,
    /// The stage's other processes, from when the step first needed them to be asleep.
    sleepers: Option<BTreeMap<i32, String>>,
    needs_empty_streams: bool,
    /// The files that CMake itself has read.
    cmake_code: Vec<Vec<u8>>,
}

/// The stage's processes outside this step, if they are all asleep.
pub(super) fn quiet(world: &World, step: Process) -> Option<BTreeMap<i32, String>> {
    // The step's parent may be on its way into a wait.
    (0..4).find_map(|attempt| {
        std::thread::sleep(Duration::from_millis(attempt * attempt));
        world.init.sleepers(step)
    })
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
        paths::resolve(&mut ledger, root, &command.folder, true)?;
        paths::program(&mut ledger, root, Place::absolute(&command.folder, &command.image.file))?;
        let (files, last_words) = streams.capture()?;
        command.hide_variables(&root)?;
        let listener =
            held.confine(files, last_words).ok_or(uncached!("its system calls cannot be followed"))?;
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
        })
    }

    /// Returns when the step and all that it started have ended. It also says whether any of them
    /// was told to tune code to this processor.
    pub fn follow(mut self) -> (Result<Recorded, Uncached>, bool) {
        while self.streams.wait_beside(&self.listener).contains(PollFlags::POLLIN) {
            if let Some(notice) = self.listener.receive() {
                self.hear(&notice);
                self.listener.proceed(&notice);
            }
        }
        self.streams.flush();
        let recorded = match self.state {
            State::Running(_) => Err(uncached!("it was killed")),
            State::Ended(mut recorded) => {
                recorded.step.processor = self.is_native.then(|| *processor::IDENTITY);
                Ok(*recorded)
            }
            State::Spoilt(why) => Err(why),
        };
        (recorded, self.is_native)
    }

    fn hear(&mut self, notice: &Notice) {
        let call = calls::decode(notice);
        if let Some(at) = self.starting.iter().position(|process| *process == notice.thread) {
            self.is_native |= is_native(self.world, self.starting.swap_remove(at));
        }
        self.starting.extend(matches!(call, Ok(Call::Run(_))).then_some(notice.thread));
        let state = std::mem::replace(&mut self.state, State::Spoilt(Uncached(String::new())));
        self.state = match (state, call) {
            (state, Ok(Call::Exit(status))) if self.root.has_thread(notice.thread) => self.end(state, status),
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

    /// From here on, each process prints straight to the files that it was meant to.
    fn spoil(&self, notice: &Notice, why: Uncached) -> State<'a> {
        self.streams.restore(&self.listener, notice);
        State::Spoilt(why)
    }

    fn note(&self, account: &mut Account, notice: &Notice, call: Call) -> Result<(), Uncached> {
        let thread = notice.thread;
        let is_cmake = self.kind == Kind::Configure && thread == self.root;
        let mut find =
            |place: Place, follow: bool| match paths::resolve(&mut account.ledger, thread, &place.0, follow)?
            {
                End::At(path, fact) => Ok(Some((path, fact))),
                End::Nowhere => Ok(None),
                End::Stream if matches!(call, Call::Look { .. }) && self.streams.are_all_empty() => {
                    account.needs_empty_streams = true;
                    Ok(None)
                }
                End::Stream => Err(uncached!("it looks into a file to which it prints")),
            };
        let (found, other) = match &call {
            Call::Look { at, follow, .. } | Call::Alter { at, follow, .. } => {
                (find(at.clone(), *follow)?, None)
            }
            Call::Open { at, flags } => {
                let is_new = flags & (libc::O_CREAT | libc::O_EXCL) == libc::O_CREAT | libc::O_EXCL;
                (find(at.clone(), flags & libc::O_NOFOLLOW == 0 && !is_new)?, None)
            }
            Call::List(at) | Call::Lock(at) | Call::Connect(at) => (find(at.clone(), true)?, None),
            Call::Create(at) | Call::Remove(at) => (find(at.clone(), false)?, None),
            Call::Rename { from, to } => (find(from.clone(), false)?, find(to.clone(), false)?),
            Call::Link { from, follow, to } => (find(to.clone(), false)?, find(from.clone(), *follow)?),
            Call::Run(at) => return paths::program(&mut account.ledger, thread, at.clone()),
            Call::Signal(id) if !self.root.is_or_started(*id) => {
                return Err(uncached!("it signals another process"));
            }
            Call::Signal(_) | Call::Exit(_) | Call::Harmless => return Ok(()),
        };
        let Some((path, fact)) = found else { return Ok(()) };
        let ledger = &mut account.ledger;
        let mut needs_quiet = false;
        match (call, fact) {
            (Call::Look { stats: true, .. }, Fact::Link(_))
                if self.kind == Kind::Other && ledger.is_dated_by_hand(&path) =>
            {
                return Err(uncached!("it looks at {}, a link whose time was set", show(&path)));
            }
            (Call::Open { flags, .. }, fact) => {
                let writes = flags & libc::O_ACCMODE != libc::O_RDONLY || flags & libc::O_TRUNC != 0;
                match fact {
                    Fact::Special if !ledger.is_own(&path) => {
                        return Err(uncached!("it opens {}, which is no file", show(&path)));
                    }
                    Fact::File { .. } if flags & libc::O_PATH != 0 => {
                        ledger.see(&path, Depth::Size).map(drop)?
                    }
                    Fact::File { .. } if !writes => {
                        account.cmake_code.extend(is_cmake.then(|| path.clone()));
                        ledger.see(&path, Depth::Content)?;
                    }
                    Fact::Absent if flags & libc::O_CREAT == 0 => {}
                    Fact::File { .. } | Fact::Absent => {
                        let appends =
                            flags & (libc::O_APPEND | libc::O_TRUNC | libc::O_EXCL) == libc::O_APPEND;
                        ledger.touch(&path, if appends { Change::Append } else { Change::Write })?;
                        needs_quiet = appends && ledger.is_shared(&path);
                    }
                    _ => {}
                }
            }
            (Call::Look { stats: true, .. }, Fact::File { has_twin: true, .. })
                if self.kind == Kind::Other && !ledger.is_own(&path) =>
            {
                return Err(uncached!("it looks at {}, which is a hard link", show(&path)));
            }
            (Call::Look { stats: true, .. }, Fact::File { .. }) => {
                ledger.see(&path, if is_cmake { Depth::Time } else { Depth::Size })?;
                if self.kind != Kind::Compiler {
                    ledger.note_age(&path);
                }
            }
            (Call::Look { stats: true, .. }, Fact::Folder { .. }) if self.kind == Kind::Other => {
                drop(ledger.see(&path, Depth::Size)?)
            }
            (Call::List(_), Fact::Folder { .. }) => ledger.list(&path)?,
            (Call::Lock(_), _) => needs_quiet = !self.world.is_fixed(&path) && !ledger.is_own(&path),
            (Call::Connect(_), Fact::Special) => {
                return Err(uncached!("it connects to the socket {}", show(&path)));
            }
            (Call::Create(_), Fact::Absent) => ledger.touch(&path, Change::Write)?,
            (Call::Link { .. }, Fact::Absent) => {
                other.map_or(Ok(()), |(from, _)| ledger.touch(&from, Change::Write))?;
                ledger.touch(&path, Change::Replace)?;
            }
            (_, Fact::Absent) => {}
            (Call::Alter { times, .. }, _) => {
                ledger.touch(&path, if times { Change::Date } else { Change::Write })?
            }
            (Call::Remove(_), _) => ledger.touch(&path, Change::Replace)?,
            (Call::Rename { .. }, _) => {
                other.map_or(Ok(()), |(to, _)| ledger.rename(&path, &to))?;
                // It may go on to ask for the file's age under the new name.
                if self.kind != Kind::Compiler {
                    ledger.note_age(&path);
                }
            }
            _ => {}
        }
        if ledger.identity(&path).is_some_and(|file| self.streams.prints_to(file)) {
            return Err(uncached!("it uses {}, to which it also prints", show(&path)));
        }
        if needs_quiet && account.sleepers.is_none() {
            let shared = || uncached!("it appends to or locks {} while other processes run", show(&path));
            account.sleepers = Some(quiet(self.world, self.root).ok_or_else(shared)?);
        }
        Ok(())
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
