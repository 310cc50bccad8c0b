//! Holds a make, ninja or nvcc that does not use the jobserver to the job budget all the same.
//!
//! The rule is the jobserver's: the tool may always run one command, and each further one needs a
//! slot. A command that has none waits at its start. If the tool is itself a step, that command also needs room.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::sync::Arc;

use engine_store::Costless;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, poll};

use super::room::{Seat, Usage};
use crate::budget::{Budget, Slot};

/// In milliseconds: how often a command that lacks room asks again.
const TICK: u8 = 200;

/// One running tool. Its pipe holds a byte while its own slot is free.
pub(super) struct Gate {
    budget: Arc<Budget>,
    own: (PipeReader, PipeWriter),
}

/// Lets one command run, until it is dropped.
pub(super) enum Ticket {
    Own(Arc<Gate>),
    Shared(#[expect(dead_code, reason = "they are only held")] (Slot, Option<Seat>)),
}

pub(super) enum Lack {
    Slot,
    Room,
}

impl Gate {
    pub fn new(budget: &Arc<Budget>) -> io::Result<Arc<Self>> {
        let own = io::pipe()?;
        fcntl(&own.0, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        (&own.1).write_all(b"+")?;
        Ok(Arc::new(Self { budget: budget.clone(), own }))
    }

    pub fn try_pass(self: &Arc<Self>, step: Option<&Arc<Usage>>) -> Result<Ticket, Lack> {
        if (&self.own.0).read_exact(&mut [0]).is_ok() {
            return Ok(Ticket::Own(self.clone()));
        }
        let slot = self.budget.try_take().ok_or(Lack::Slot)?;
        Ok(Ticket::Shared((slot, step.map(|it| it.try_another_seat().ok_or(Lack::Room)).transpose()?)))
    }

    /// The tool's own slot comes free when its holder ends, so this ends with the stage at the latest.
    pub fn pass(self: &Arc<Self>, step: Option<&Arc<Usage>>) -> Ticket {
        let own = self.own.0.as_fd();
        loop {
            match self.try_pass(step) {
                Ok(ticket) => return ticket,
                Err(Lack::Slot) => self.budget.wait_beside(own),
                Err(Lack::Room) => poll(&mut [PollFd::new(own, PollFlags::POLLIN)], TICK).or_do_without(),
            }
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if let Self::Own(gate) = self {
            (&gate.own.1).write_all(b"+").expect("the pipe is empty, and its reader is open");
        }
    }
}
