//! Enters each of a step's system calls in its account.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Recording;
use super::calls::{Call, Place};
use super::ledger::{Change, Ledger};
use super::paths::{self, End};
use crate::step::fact::{Depth, Fact};
use crate::step::kernel::{Notice, Process};
use crate::step::programs::Kind;
use crate::step::world::{World, show};
use crate::step::{Uncached, uncached};

/// What is known so far.
pub(super) struct Account<'a> {
    pub ledger: Ledger<'a>,
    /// The stage's other processes, from when the step first needed them to be asleep.
    pub sleepers: Option<BTreeMap<i32, String>>,
    pub needs_empty_streams: bool,
    /// The files that CMake itself has read.
    pub cmake_code: Vec<Vec<u8>>,
}

/// The stage's processes outside this step, if they are all asleep.
pub(in crate::step) fn quiet(world: &World, step: Process) -> Option<BTreeMap<i32, String>> {
    // The step's parent may be on its way into a wait.
    (0..4).find_map(|attempt| {
        std::thread::sleep(Duration::from_millis(attempt * attempt));
        world.init.sleepers(step)
    })
}

impl Recording<'_> {
    pub(super) fn note(
        &mut self,
        account: &mut Account,
        notice: &Notice,
        call: Call,
    ) -> Result<(), Uncached> {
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
        if let Call::Look { at, .. } | Call::Open { at, .. } = &call {
            self.lookups.note(&at.0, found.as_ref().is_some_and(|(_, fact)| *fact != Fact::Absent));
        }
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
}
