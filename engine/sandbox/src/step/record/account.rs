//! Enters each of a step's system calls in its account.

use std::sync::atomic::Ordering;

use super::calls::{Call, Place, Print};
use super::ledger::{Change, Ledger};
use super::paths::{self, End};
use super::{Recording, cmake, meson};
use crate::step::exceptions::{Exception, Kind};
use crate::step::fact::{Depth, Fact};
use crate::step::kernel::{Process, Sleepers};
use crate::step::path::{parent, show};
use crate::step::printed::MOST_KEPT;
use crate::step::{Uncached, uncached};

/// They give nothing, or chance. A stage has no terminal.
const DEVICES: &[&str] = &["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];

/// What is known so far.
pub(super) struct Account<'a> {
    pub ledger: Ledger<'a>,
    /// The stage's other processes, from when the step first needed them to be asleep.
    pub sleepers: Option<Sleepers>,
    pub needs_empty_streams: bool,
    /// Whether `Exception::Sizes` still holds.
    pub ignores_sizes: bool,
    /// How many answers the proxy had given when the step first connected to it.
    pub earlier_answers: Option<usize>,
    /// Those of `Exception::CrateFolders`, or a part's folder for temporary files. The names in them do not count.
    pub searched_folders: Vec<Vec<u8>>,
    /// What the call at hand prints to a file, with that file's device and inode.
    pub printing: Option<((u64, u64), Vec<u8>)>,
}

impl Recording<'_> {
    pub(super) fn note(
        &mut self,
        account: &mut Account,
        thread: Process,
        call: Call,
    ) -> Result<(), Uncached> {
        let ignores_sizes = account.ignores_sizes && thread == self.root;
        let mut find =
            |place: Place, follow: bool| match paths::resolve(&mut account.ledger, thread, &place.0, follow)?
            {
                End::At(path, fact) => Ok(Some((path, fact))),
                End::Missing | End::Nowhere => Ok(None),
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
            Call::Run(at) => {
                let ledger = &mut account.ledger;
                if paths::program(ledger, thread, at.clone())? && ledger.kind.has(Exception::Ages) {
                    ledger.kind = Kind::Other;
                    if let Some(number) = ledger.spare.first() {
                        return Err(uncached!("it inherits descriptor {number}"));
                    }
                }
                return Ok(());
            }
            Call::Signal(id) => {
                account.ledger.signallers.extend(self.runs_its_program(thread)?.then_some(thread));
                return self.note_signal(thread, *id);
            }
            Call::Print(number, print) => return self.note_print(account, thread, *number, print),
            Call::Socket | Call::Download => {
                let proxy = self.world.proxy.ok_or_else(|| uncached!("it uses a socket"))?;
                if matches!(call, Call::Download) {
                    account.earlier_answers.get_or_insert_with(|| proxy.answered().len());
                }
                return Ok(());
            }
            Call::Exit(_) | Call::EndThread | Call::Harmless => return Ok(()),
        };
        if let Call::Look { at, .. } | Call::Open { at, .. } = &call {
            self.lookups.note(&at.0, found.as_ref().is_some_and(|(_, fact)| *fact != Fact::Absent));
        }
        let Some((path, fact)) = found else { return Ok(()) };
        let ledger = &mut account.ledger;
        let (mut needs_quiet, is_meson) = (false, self.kind == Kind::Setup);
        let asks_for_sizes = if is_meson { meson::asks_for_sizes } else { cmake::asks_for_sizes };
        match (call, fact) {
            (Call::Look { stats: true, .. }, Fact::Link(_)) if ledger.is_dated_by_hand(&path) => {
                return Err(uncached!("it looks at {}, a link whose time was set", show(&path)));
            }
            (Call::Open { flags, .. }, fact) => {
                let writes = flags & libc::O_ACCMODE != libc::O_RDONLY || flags & libc::O_TRUNC != 0;
                match fact {
                    Fact::Special if !ledger.is_own(&path) => {
                        return Err(uncached!("it opens {}, which is no file", show(&path)));
                    }
                    Fact::File { .. } if parent(&path) == b"/dev" && !DEVICES.contains(&&*show(&path)) => {
                        return Err(uncached!("it opens the device {}", show(&path)));
                    }
                    Fact::File { .. } if flags & libc::O_PATH != 0 => {
                        ledger.see(&path, Depth::Size)?;
                        ledger.note_age(&path, false);
                    }
                    Fact::File { .. } if !writes => {
                        let is_known = self.world.is_fixed(&path)
                            && ledger.seen.get(&path).is_some_and(|it| it.0 == Depth::Content);
                        if ignores_sizes
                            && !is_known
                            && parent(&path) != b"/dev"
                            && asks_for_sizes(self.world, &path)?
                        {
                            account.ignores_sizes = false;
                            ledger.add_sizes()?;
                        }
                        ledger.see(&path, Depth::Content)?;
                        ledger.note_age(&path, false);
                        if let Some(lead) =
                            self.lead.filter(|_| !is_known && !ledger.touched.contains_key(&path))
                            && let Some((_, found)) = ledger.seen.get(&path)
                        {
                            lead.note_read(&path, found.fact.clone());
                        }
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
            (Call::Look { stats: true, .. }, Fact::File { has_twin: true, .. }) if !ledger.is_own(&path) => {
                return Err(uncached!("it looks at {}, which is a hard link", show(&path)));
            }
            (Call::Look { stats: true, .. }, Fact::File { .. }) => {
                let is_timed = ignores_sizes
                    && !(is_meson && path.ends_with(b".py") && self.world.is_fixed(&path))
                    && !matches!(self.world.look(&path, Depth::Size)?.fact, Fact::File { size: Some(0), .. });
                ledger.see(&path, if is_timed { Depth::Time } else { Depth::Size })?;
                ledger.note_age(&path, true);
            }
            (Call::Look { stats: true, .. }, Fact::Folder { .. }) => drop(ledger.see(&path, Depth::Size)?),
            (Call::List(_), _)
                if account.searched_folders.contains(&path) && self.root.has_thread(thread)? => {}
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
            (Call::Remove(_), _) => {
                self.watch.check_room()?;
                ledger.touch(&path, Change::Replace)?
            }
            (Call::Rename { .. }, _) => {
                other.map_or(Ok(()), |(to, _)| ledger.rename(&path, &to))?;
                // It may go on to ask for the file's age under the new name.
                ledger.note_age(&path, true);
            }
            _ => {}
        }
        if ledger.identity(&path).is_some_and(|file| ledger.outlets.contains(&file)) {
            return Err(uncached!("it uses {}, to which it also prints", show(&path)));
        }
        if needs_quiet && account.sleepers.is_none() {
            let shared = || uncached!("it appends to or locks {} while other processes run", show(&path));
            account.sleepers = Some(self.world.quiet(|| self.world.others(self.root))?.ok_or_else(shared)?);
        }
        Ok(())
    }

    fn note_signal(&self, thread: Process, id: i32) -> Result<(), Uncached> {
        self.family.has_signalled.store(true, Ordering::SeqCst);
        let has_id = |process: Process| Ok(process.inner_id()? == id);
        // A child that has ended has left the family, and keeps its id until it is waited for.
        let is_own = !self.watch.census.find(Some(&self.family), has_id)?.is_empty()
            || thread.children()?.into_iter().any(|child| matches!(has_id(child), Ok(true)));
        if is_own { Ok(()) } else { Err(uncached!("it signals another process")) }
    }

    fn note_print(
        &mut self,
        account: &mut Account,
        thread: Process,
        number: i32,
        print: &Print,
    ) -> Result<(), Uncached> {
        let are_all_empty = self.streams.are_all_empty();
        let Some(file) = self.streams.file_at(thread, number)? else { return Ok(()) };
        match print {
            Print::Write(pieces) => {
                let mut bytes = Vec::new();
                for &(address, length) in pieces {
                    for start in (0..length).step_by(1 << 20).take(MOST_KEPT >> 19) {
                        bytes.extend(thread.read(address + start, (length - start).min(1 << 20) as usize)?);
                    }
                }
                account.printing = Some((file.identity, bytes));
            }
            Print::Unseen => file.lose_sight(self.world, self.root)?,
            Print::Tell if are_all_empty => account.needs_empty_streams = true,
            Print::Tell | Print::Reshape => return Err(uncached!("it looks into a file to which it prints")),
        }
        Ok(())
    }
}
