//! How many jobs of a stage with `memory_per_job` fit in the memory.

use std::sync::{Condvar, Mutex, OnceLock};

use engine_sandbox::memory;

/// The memory that the stages of a run share.
#[derive(Default)]
pub(crate) struct Memory {
    /// What was available when a stage first asked.
    total: OnceLock<u64>,
    reserved: Mutex<u64>,
    returned: Condvar,
}

/// Memory for a stage's jobs. It goes back when this is dropped.
pub(crate) struct Reservation<'a> {
    pub jobs: usize,
    bytes: u64,
    from: &'a Memory,
}

impl Memory {
    /// For as many of `jobs` as fit, and for one at least. If other stages leave no room, it waits for them.
    pub fn reserve(&self, jobs: usize, each: u64) -> Reservation<'_> {
        let total = *self.total.get_or_init(|| memory::free().unwrap_or(u64::MAX));
        let fitting = |reserved: u64| total.saturating_sub(reserved) / each;
        let is_full = |reserved: &mut u64| *reserved > 0 && fitting(*reserved) == 0;
        let mut reserved = self.returned.wait_while(self.reserved.lock().unwrap(), is_full).unwrap();
        let jobs = fitting(*reserved).clamp(1, jobs as u64);
        *reserved += jobs * each;
        Reservation { jobs: jobs as usize, bytes: jobs * each, from: self }
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        *self.from.reserved.lock().unwrap() -= self.bytes;
        self.from.returned.notify_all();
    }
}
