//! Holds a make or ninja that does not use the jobserver to the job budget all the same.
//!
//! The rule is the jobserver's: the tool may always run one command, and each further one needs a
//! slot. A command that has none waits at its start.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::sync::Arc;

use nix::fcntl::{FcntlArg, OFlag, fcntl};

use crate::budget::{Budget, Slot};

/// One running make or ninja. Its pipe holds a byte while its own slot is free.
pub(super) struct Gate {
    budget: Arc<Budget>,
    own: (PipeReader, PipeWriter),
}

/// Lets one command run, until it is dropped.
pub(super) enum Ticket {
    Own(Arc<Gate>),
    Shared(#[expect(dead_code, reason = "it is only held")] Slot),
}

impl Gate {
    pub fn new(budget: &Arc<Budget>) -> io::Result<Arc<Self>> {
        let own = io::pipe()?;
        fcntl(&own.0, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        (&own.1).write_all(b"+")?;
        Ok(Arc::new(Self { budget: budget.clone(), own }))
    }

    pub fn try_pass(self: &Arc<Self>) -> Option<Ticket> {
        match (&self.own.0).read_exact(&mut [0]) {
            Ok(()) => Some(Ticket::Own(self.clone())),
            Err(_) => self.budget.try_take().map(Ticket::Shared),
        }
    }

    /// The tool's own slot comes free when its holder ends, so this ends with the stage at the latest.
    pub fn pass(self: &Arc<Self>) -> Ticket {
        loop {
            match self.try_pass() {
                Some(ticket) => return ticket,
                None => self.budget.wait_beside(self.own.0.as_fd()),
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
