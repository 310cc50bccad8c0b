//! The run's job budget: how many things may work at once, across all stages.

use std::sync::{Condvar, Mutex};

use crate::Cancel;
use crate::cancel::Cancelled;

pub(crate) struct Budget {
    free: Mutex<usize>,
    returned: Condvar,
}

/// One job's share of the budget. It goes back when this is dropped.
pub(crate) struct Slot<'a>(&'a Budget);

impl Budget {
    pub fn new(jobs: usize) -> Self {
        Self { free: Mutex::new(jobs), returned: Condvar::new() }
    }

    pub fn try_take(&self) -> Option<Slot<'_>> {
        let mut free = self.free.lock().unwrap();
        *free = free.checked_sub(1)?;
        Some(Slot(self))
    }

    /// A cancelled run frees every slot, so the wait ends then too.
    pub fn take(&self, cancel: &Cancel) -> Result<Slot<'_>, Cancelled> {
        *self.returned.wait_while(self.free.lock().unwrap(), |free| *free == 0).unwrap() -= 1;
        let slot = Slot(self);
        cancel.check().map(|()| slot)
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        *self.0.free.lock().unwrap() += 1;
        self.0.returned.notify_one();
    }
}
