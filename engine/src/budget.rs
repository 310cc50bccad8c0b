//! The run's job budget: how many things may work at once, across all stages.

use std::sync::{Arc, Condvar, Mutex};

use crate::Cancel;
use crate::cancel::Cancelled;

pub(crate) struct Budget {
    free: Mutex<usize>,
    returned: Condvar,
}

/// One job's share of the budget. It goes back when this is dropped.
pub(crate) struct Slot(Arc<Budget>);

impl Budget {
    pub fn new(jobs: usize) -> Self {
        Self { free: Mutex::new(jobs), returned: Condvar::new() }
    }

    pub fn try_take(self: &Arc<Self>) -> Option<Slot> {
        let mut free = self.free.lock().unwrap();
        *free = free.checked_sub(1)?;
        Some(Slot(self.clone()))
    }

    /// A cancelled run frees every slot, so the wait ends then too.
    pub fn take(self: &Arc<Self>, cancel: &Cancel) -> Result<Slot, Cancelled> {
        *self.returned.wait_while(self.free.lock().unwrap(), |free| *free == 0).unwrap() -= 1;
        let slot = Slot(self.clone());
        cancel.check().map(|()| slot)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        *self.0.free.lock().unwrap() += 1;
        self.0.returned.notify_one();
    }
}
