//! Both sides of recording a part: its own account, and what the step around it notes.

use std::sync::Arc;

use super::account::Account;
use super::ledger::{Change, changed};
use super::{Recording, State};
use crate::step::census::Family;
use crate::step::fact::{Depth, Fact};
use crate::step::kernel::{Gift, Listener, Notice};
use crate::step::relay::{Deeds, Line, Reply};
use crate::step::stored::{Recorded, StepName};
use crate::step::watch::{Held, Order};
use crate::step::{Uncached, uncached};

impl Recording<'_> {
    /// Lets the part run. `keep` gets its record before it exits, so that the step can name it.
    pub fn follow_part(
        mut self,
        mut held: Held,
        family: Arc<Family>,
        line: Line,
        temporary: &[u8],
        keep: impl FnOnce(Recorded) -> Result<Option<StepName>, Uncached>,
    ) -> Result<(), Uncached> {
        self.family = family;
        if let State::Running(account) = &mut self.state {
            account.ledger.is_of_part = true;
            // ptxas looks there for its own files, to remove them. Each that it touches counts as ever.
            account.searched_folders.push(temporary.to_vec());
        }
        let (captures, mut keep, mut kept) = (self.streams.capture()?, Some(keep), None);
        held.send(Order::Release);
        self.pumping(|this| {
            let mut question = line.next();
            // The loader makes a call before the program can print.
            for (number, file) in captures {
                let gift = Gift { file, number: Some(number), closes_on_exec: false };
                let replace = |(notice, listener): &(Notice, Arc<Listener>)| listener.give(notice, &gift);
                if !matches!(question.as_ref().map(replace), Some(Ok(Some(_)))) {
                    this.state = State::Spoilt(uncached!("what it prints cannot be captured"));
                }
            }
            while let Some((notice, _)) = question {
                if let Err(error) = this.observe(&notice) {
                    this.state = State::Spoilt(error.into());
                }
                let mut reply = Reply::Go;
                if let Some(keep) = keep.take_if(|_| matches!(this.state, State::Ended(_))) {
                    let name = kept.insert(this.conclude().and_then(keep));
                    reply = if let Ok(Some(name)) = name { Reply::Named(*name) } else { Reply::Go };
                }
                question = match (matches!(reply, Reply::Go), line.reply(reply)) {
                    (false, Some(_)) => line.reply(Reply::Go),
                    (_, next) => next,
                };
            }
        });
        kept.map_or_else(|| self.conclude().map(drop), |it| it.map(drop))
    }

    /// Hands a call to the part that makes it, if one does.
    pub(super) fn relay(&mut self, notice: &Notice, listener: &Arc<Listener>) {
        let Some(part) = self.watch.census.member(notice.thread).and_then(|it| it.part) else { return };
        loop {
            match part.relay.ask(notice, listener) {
                Reply::Go => return,
                Reply::Named(name) => self.parts.push(name),
                Reply::Enter(deeds) => {
                    self.is_native |= deeds.is_native;
                    self.family.usage.iter().for_each(|it| it.note_shortcut());
                    let printed = (deeds.printed.iter()).try_for_each(|(file, bytes)| {
                        self.streams.file(*file).map_or(Ok(()), |it| it.note(bytes))
                    });
                    if let State::Running(account) = &mut self.state
                        && let Err(why) = printed.and_then(|()| enter(account, deeds))
                    {
                        self.state = State::Spoilt(why);
                    }
                }
            }
        }
    }
}

fn enter(Account { ledger, needs_empty_streams, .. }: &mut Account, deeds: Deeds) -> Result<(), Uncached> {
    *needs_empty_streams |=
        deeds.needs_empty_streams && deeds.printed.iter().any(|it| ledger.outlets.contains(&it.0));
    for (path, depth, fact) in deeds.seen {
        if matches!(fact, Fact::Folder { listing: Some(_), .. }) {
            ledger.list(&path)?;
        } else {
            ledger.see(&path, depth)?;
        }
        if depth > Depth::Kind {
            ledger.note_age(&path, true);
        }
        // The ledger watches for changes from now on. This finds one since the part was looked up.
        if ledger.world.look(&path, depth)?.fact != fact {
            return Err(changed(&path));
        }
    }
    deeds.removed.iter().try_for_each(|path| ledger.touch(path, Change::Replace))?;
    deeds.made.iter().try_for_each(|path| ledger.touch(path, Change::Write))
}
