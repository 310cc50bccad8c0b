//! Lets a step start only when the memory that it is expected to need is free. The longest goes first.
//!
//! A step is expected to need what it did in the last run. A new one is taken to be like the largest of its kin, which
//! are the steps of its stage that run the same program. Nothing here can change a result.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Condvar, Mutex, OnceLock};
use std::time::{Duration, Instant};

use engine_store::{Costless, Digest};

use super::history::Cost;
use super::kernel::Process;
use crate::memory;

/// For a step none of whose kin has ever ended.
const FIRST_GUESS: u64 = 512 << 20;
/// With more than this free, the memory is not full, however large the steps are.
const LEAST_FREE: u64 = 256 << 20;
/// How often the step whose turn it is looks at the memory.
const TICK: Duration = Duration::from_millis(100);
/// Steps that have all slept for so long may be waiting for the one that is held back.
const PATIENCE: Duration = Duration::from_secs(60);

/// The memory that all stages of a process share.
#[derive(Default)]
pub struct Room {
    state: Mutex<State>,
    changed: Condvar,
    earlier_kills: OnceLock<Option<u64>>,
}

#[derive(Default)]
struct State {
    /// A step is here once for each of its commands that may run at the same time.
    seated: Vec<Arc<Usage>>,
    /// By their last time, and then by their turn.
    waiting: BTreeSet<(Reverse<u64>, u64)>,
    turns: u64,
    kin: HashMap<(Digest, String), Arc<Kin>>,
}

#[derive(Default)]
pub(super) struct Kin {
    largest: AtomicU64,
    has_ended: AtomicBool,
    /// What each is given since one of them was killed.
    least: AtomicU64,
}

/// The memory of one step.
pub(super) struct Usage {
    room: Arc<Room>,
    pub root: Process,
    last: Option<Cost>,
    kin: Arc<Kin>,
    peak: AtomicU64,
    has_had_company: AtomicBool,
    is_put_out: AtomicBool,
    next_need: OnceLock<u64>,
}

/// Room for one command of a step, until this is dropped.
pub(super) struct Seat(Arc<Usage>);

impl Room {
    /// Call this before a stage starts.
    pub fn watch(&self) {
        self.earlier_kills.get_or_init(memory::kills);
    }

    /// Whether the kernel has killed any process for memory since the first stage started.
    pub fn has_run_out(&self) -> bool {
        self.earlier_kills.get().is_some_and(|earlier| memory::kills() > *earlier)
    }

    pub(super) fn kin(&self, place: Digest, program: &str) -> Arc<Kin> {
        self.state.lock().unwrap().kin.entry((place, program.to_owned())).or_default().clone()
    }

    /// Notes how large the running steps are. If they have filled the memory, this gives the one that came last.
    ///
    /// Near its limit the kernel may kill nothing, and read each program's code from the disk again and again.
    pub(super) fn survey(&self) -> Option<Arc<Usage>> {
        let seated = self.state.lock().unwrap().seated.clone();
        let (used, _) = measure(&seated);
        let is_crowded = seated.len() > 1 && !seated.iter().any(|it| it.is_put_out.load(Relaxed));
        let is_full = is_crowded && memory::free()? < (used / 32).min(LEAST_FREE);
        seated.last().filter(|_| is_full).cloned()
    }
}

/// Gives what they use together, and whether any of them is awake.
fn measure(seated: &[Arc<Usage>]) -> (u64, bool) {
    let mut steps = HashMap::new();
    seated.iter().for_each(|it| steps.entry(it.root).or_insert((it, 0)).1 += 1);
    steps.into_values().fold((0, false), |all, (step, seats)| {
        let (bytes, is_awake) = step.root.load();
        step.note(bytes / seats);
        (all.0 + bytes, all.1 || is_awake)
    })
}

impl State {
    /// The error says whether any step is awake.
    fn try_to_seat(&mut self, step: &Arc<Usage>) -> Result<Seat, bool> {
        if !self.seated.is_empty() {
            let needed = || self.seated.iter().chain([step]).map(|it| it.expected()).sum::<u64>();
            // A sixteenth is left for all that is not a step.
            let fits = |room: u64| needed() <= room - room / 16;
            if let Some(free) = memory::free().filter(|it| !fits(*it)) {
                let (used, is_awake) = measure(&self.seated);
                if !fits(free + used) {
                    return Err(is_awake);
                }
            }
        }
        Ok(self.seat(step))
    }

    fn seat(&mut self, step: &Arc<Usage>) -> Seat {
        self.seated.push(step.clone());
        if self.seated.len() > 1 {
            self.seated.iter().for_each(|it| it.has_had_company.store(true, Relaxed));
        }
        Seat(step.clone())
    }
}

impl Kin {
    pub fn note_end(&self, peak: u64) {
        self.largest.fetch_max(peak, Relaxed);
        self.has_ended.store(true, Relaxed);
    }
}

impl Usage {
    pub fn new(room: &Arc<Room>, root: Process, last: Option<Cost>, kin: Arc<Kin>) -> Arc<Self> {
        let (peak, has_had_company, is_put_out, next_need) = Default::default();
        Arc::new(Self { room: room.clone(), root, last, kin, peak, has_had_company, is_put_out, next_need })
    }

    /// Waits for room, as long as the step `is_wanted`.
    pub fn sit(self: &Arc<Self>, is_wanted: impl Fn() -> bool) -> Seat {
        let (room, mut asleep_since) = (&self.room, Instant::now());
        let mut state = room.state.lock().unwrap();
        state.turns += 1;
        let turn = (Reverse(self.last.map_or(0, |it| it.millis)), state.turns);
        state.waiting.insert(turn);
        let seat = loop {
            match (state.waiting.first() == Some(&turn)).then(|| state.try_to_seat(self)) {
                Some(Ok(seat)) => break seat,
                Some(Err(false)) if asleep_since.elapsed() > PATIENCE => break state.seat(self),
                _ if !is_wanted() => break state.seat(self),
                Some(Err(false)) => {}
                _ => asleep_since = Instant::now(),
            }
            state = room.changed.wait_timeout(state, TICK).unwrap().0;
        };
        state.waiting.remove(&turn);
        room.changed.notify_all();
        seat
    }

    /// Takes a seat with no regard to room.
    pub fn squeeze_in(self: &Arc<Self>) -> Seat {
        self.room.state.lock().unwrap().seat(self)
    }

    /// For a further command of a step that runs.
    pub fn try_another_seat(self: &Arc<Self>) -> Option<Seat> {
        let mut state = self.room.state.lock().unwrap();
        state.waiting.is_empty().then(|| state.try_to_seat(self).or_miss())?
    }

    pub fn peak(&self) -> u64 {
        self.peak.load(Relaxed)
    }

    pub fn note(&self, bytes: u64) {
        self.peak.fetch_max(bytes, Relaxed);
        self.kin.largest.fetch_max(bytes, Relaxed);
    }

    /// The step leaves out some of its work, so it may need more another time than it does now.
    pub fn note_shortcut(&self) {
        self.last.inspect(|it| self.note(it.peak));
    }

    /// The step has ended, well or not.
    pub fn note_end(&self) {
        self.kin.note_end(self.peak());
    }

    /// The step is about to be killed, to make room.
    pub fn note_putting_out(&self) {
        self.is_put_out.store(true, Relaxed);
    }

    /// A process of the step has been killed from outside. Gives whether that was for memory that others had taken.
    pub fn note_killing(&self) -> bool {
        let was_crowded_out =
            self.is_put_out.load(Relaxed) || (self.has_had_company.load(Relaxed) && self.room.has_run_out());
        if was_crowded_out {
            // Once, however many of its processes are killed.
            self.kin.least.fetch_max(*self.next_need.get_or_init(|| self.expected() / 2 * 3), Relaxed);
        }
        was_crowded_out
    }

    fn expected(&self) -> u64 {
        let Kin { largest, has_ended, least } = &*self.kin;
        let guess = || largest.load(Relaxed).max(if has_ended.load(Relaxed) { 0 } else { FIRST_GUESS });
        self.last.map_or_else(guess, |it| it.peak).max(self.peak()).max(least.load(Relaxed))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let seated = &mut self.0.room.state.lock().unwrap().seated;
        seated.iter().position(|it| Arc::ptr_eq(it, &self.0)).map(|at| seated.remove(at));
        self.0.room.changed.notify_all();
    }
}
