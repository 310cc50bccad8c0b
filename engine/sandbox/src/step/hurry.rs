//! Cuts short the pauses of a script that tries a download again and again, since no try can succeed.
//!
//! A script's own tests may time a sleep, so this acts only on what looks like such a pause. The script has been
//! refused for at least the second time, it sleeps right afterwards, and all else in the stage waits.

use std::io;

use engine_store::Costless;

use super::kernel::{Process, Tracee};
use super::watch::{Order, Watch};

/// How many ticks after a refusal the pause must have begun, and how many it may last.
const LEAD: u32 = 2;
const PAUSE: u32 = 2;

pub(super) struct Hurry<'a> {
    watch: &'a Watch<'a>,
    init: Process,
    refusals: u64,
    /// The ticks since the last refusal, unless that was the first or has had its pause.
    since: Option<u32>,
    /// The thread that sleeps, and for how many ticks it has.
    sleeper: Option<(Process, u32)>,
}

impl<'a> Hurry<'a> {
    pub fn new(watch: &'a Watch<'a>, init: Process) -> Self {
        Self { watch, init, refusals: 0, since: None, sleeper: None }
    }

    pub fn tick(&mut self) {
        let now = (self.watch.spec.refusals)();
        if now > self.refusals {
            (self.since, self.sleeper) = ((self.refusals > 0).then_some(0), None);
            self.refusals = now;
        }
        let Some(since) = self.since.take().filter(|it| *it <= LEAD + PAUSE) else { return };
        self.sleeper = self.only_sleeper().or_miss().flatten().map(|thread| match self.sleeper {
            Some((same, ticks)) if same == thread => (thread, ticks + 1),
            _ => (thread, 0),
        });
        match self.sleeper {
            Some((thread, PAUSE)) => self.watch.send(Tracee(thread), Order::Wake),
            _ => self.since = Some(since + 1),
        }
    }

    fn only_sleeper(&self) -> io::Result<Option<Process>> {
        if self.init.sleepers(self.init, |_| Ok(true))?.is_none() {
            return Ok(None);
        }
        let pausing =
            self.watch.census.find(None, |thread| Ok(thread != self.init && thread.is_pausing()?))?;
        Ok(if let [only] = pausing[..] { Some(only) } else { None })
    }
}
