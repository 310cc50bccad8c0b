//! Decides which stage runs when.
//!
//! ```text
//! Blocked ──► Ready ──► Asking ──► Queued ──► Running ──► Done
//!               │          └─── in a shared cache ─────────┤
//!               └── in the store, or cannot run ───────────┘
//! ```
//!
//! A key is known only when the stage's dependencies are done, so a dependency that is rebuilt to
//! the same bytes stops the rebuild. The calling thread waits for look-ups in the store, and leaves
//! all else to workers. A stage that is done is pushed while those after it go on.

use std::collections::{HashMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, mpsc};

use anyhow::Result;

use crate::budget::Slot;
use crate::parallel::few_or_many;
use crate::realize::Task;
use crate::{Key, Outcome, Problem, Session, Stage, Status};

/// How many stages may be looked up in shared caches at once, and how many pushed.
const MOST_ASKING: usize = 32;
const MOST_PUSHING: usize = 4;

enum State {
    /// By this many stages.
    Blocked(usize),
    Ready,
    Asking,
    Queued,
    Running,
    Done,
}

struct Node<'a> {
    stage: &'a Arc<Stage>,
    state: State,
    dependants: Vec<usize>,
}

enum Order<'a> {
    Ask(Task<'a>),
    Build(Task<'a>, Option<Slot>),
    Send(Task<'a>),
    Push(&'a Stage, Key),
}

enum Reply<'a> {
    Hit(Outcome),
    Miss(Box<Task<'a>>),
    Built(Outcome),
    Sent(Outcome),
    Pushed(Result<()>),
}

/// Work of one kind that waits, by its stage's place, and how much of it is under way.
struct Lane<T> {
    waiting: VecDeque<(usize, T)>,
    busy: usize,
}

impl<T> Lane<T> {
    fn new() -> Self {
        Self { waiting: VecDeque::new(), busy: 0 }
    }

    fn start(&mut self, most: usize) -> Option<(usize, T)> {
        let next = self.waiting.pop_front_if(|_| self.busy < most)?;
        self.busy += 1;
        Some(next)
    }
}

struct Schedule<'a> {
    session: &'a Session,
    dry: bool,
    nodes: Vec<Node<'a>>,
    ready: Vec<usize>,
    asks: Lane<Task<'a>>,
    builds: Lane<Task<'a>>,
    /// To an executor.
    sends: Lane<Task<'a>>,
    pushes: Lane<Key>,
    /// Damage to the store, which ends this pass so that the session can start another.
    damage: Option<Problem>,
}

/// Gives each of the targets, and each stage that they depend on, an outcome in the session.
pub(crate) fn run(session: &Session, targets: &[Arc<Stage>], dry: bool) -> Result<()> {
    let mut schedule = Schedule::new(session, targets, dry);
    session.prepare(schedule.nodes.iter().map(|node| node.stage))?;
    let ((sender, replies), (orders, inbox)) = (mpsc::channel(), mpsc::channel::<(usize, Order)>());
    let inbox = Mutex::new(inbox);
    let work = || {
        let next = || inbox.lock().unwrap().recv();
        while let Ok((at, order)) = next() {
            let reply = catch_unwind(AssertUnwindSafe(|| match order {
                Order::Ask(mut task) => {
                    task.download(dry).map_or_else(|| Reply::Miss(task.into()), Reply::Hit)
                }
                Order::Build(task, slot) => Reply::Built(task.realize(slot)),
                Order::Send(task) => Reply::Sent(task.realize(None)),
                Order::Push(stage, key) => Reply::Pushed(session.push(stage, key)),
            }));
            let _ = sender.send((at, reply));
        }
    };
    std::thread::scope(|scope| {
        let (orders, mut busy, mut workers) = (orders, 0, 0);
        loop {
            schedule.examine();
            if let Some(order) = schedule.next_order() {
                busy += 1;
                if workers < busy {
                    workers += 1;
                    scope.spawn(work);
                }
                let _ = orders.send(order);
            } else if busy > 0
                && let Ok((at, reply)) = replies.recv()
            {
                busy -= 1;
                let reply = reply.unwrap_or_else(|panic| {
                    session.cancel.set();
                    resume_unwind(panic)
                });
                schedule.take(at, reply);
            } else {
                break;
            }
        }
    });
    schedule.damage.map_or(Ok(()), |damage| Err(damage.into()))
}

/// The stage's outcome, if that is known with no work.
fn look_up<'a>(session: &'a Session, stage: &'a Arc<Stage>, dry: bool) -> Result<Outcome, Box<Task<'a>>> {
    if stage.dependencies().iter().any(|it| session.output(it).is_none()) {
        return Ok(Outcome::new(stage, None, if dry { Status::Missing } else { Status::Skipped }));
    }
    match Task::new(session, stage) {
        Ok(task) => task.reuse(dry).ok_or_else(|| task.into()),
        Err(error) => {
            Ok(Outcome::new(stage, None, Status::Failed(Problem::of(&error).at(&stage.origin).into())))
        }
    }
}

impl<'a> Schedule<'a> {
    fn new(session: &'a Session, targets: &'a [Arc<Stage>], dry: bool) -> Self {
        let (nodes, ready, damage) = Default::default();
        let (asks, builds, sends, pushes) = (Lane::new(), Lane::new(), Lane::new(), Lane::new());
        let mut schedule = Self { session, dry, nodes, ready, asks, builds, sends, pushes, damage };
        let mut index = HashMap::new();
        for stage in Stage::closure_without(targets, |stage| session.output(stage).is_some()) {
            let at = schedule.nodes.len();
            let blockers: Vec<usize> =
                stage.dependencies().iter().filter_map(|it| index.get(&it.identity).copied()).collect();
            blockers.iter().for_each(|blocker| schedule.nodes[*blocker].dependants.push(at));
            let state = if blockers.is_empty() { State::Ready } else { State::Blocked(blockers.len()) };
            schedule.ready.extend(blockers.is_empty().then_some(at));
            schedule.nodes.push(Node { stage, state, dependants: Vec::new() });
            index.insert(stage.identity, at);
        }
        schedule
    }

    /// Finishes each ready stage at once, or queues the work that it needs.
    fn examine(&mut self) {
        while !self.ready.is_empty() {
            let (ready, session, dry) = (std::mem::take(&mut self.ready), self.session, self.dry);
            let stages: Vec<_> = ready.iter().map(|at| self.nodes[*at].stage).collect();
            let look = |_, stage: &&'a Arc<Stage>| Ok(look_up(session, stage, dry));
            let found = few_or_many(&stages, session.settings.jobs, look).expect("no look-up gives an error");
            for (at, found) in ready.into_iter().zip(found) {
                match found {
                    Ok(outcome) => self.finish(at, outcome),
                    Err(task) if session.caches.can_ask() => {
                        self.nodes[at].state = State::Asking;
                        self.asks.waiting.push_back((at, *task));
                    }
                    Err(task) => self.queue(at, *task),
                }
            }
        }
    }

    fn queue(&mut self, at: usize, mut task: Task<'a>) {
        if let Some(outcome) = task.weaken(self.dry) {
            return self.finish(at, outcome);
        }
        if self.dry {
            return self.finish(at, task.missing());
        }
        self.nodes[at].state = State::Queued;
        let lane = if task.is_remote() { &mut self.sends } else { &mut self.builds };
        lane.waiting.push_back((at, task));
    }

    fn next_order(&mut self) -> Option<(usize, Order<'a>)> {
        let session = self.session;
        session.runnable.store(self.builds.busy + self.builds.waiting.len(), Ordering::Relaxed);
        if self.damage.is_some() {
            return None;
        }
        // One more than may run: it sets up its sandbox while it waits for a slot.
        if let Some((at, task)) = self.builds.start(session.settings.jobs + 1) {
            self.nodes[at].state = State::Running;
            let slot = (self.builds.busy == 1).then(|| session.budget().ok()?.try_take()).flatten();
            return Some((at, Order::Build(task, slot)));
        }
        if let Some((at, task)) = self.sends.start(session.executor.as_ref().map_or(0, |it| it.jobs)) {
            self.nodes[at].state = State::Running;
            return Some((at, Order::Send(task)));
        }
        if let Some((at, task)) = self.asks.start(MOST_ASKING) {
            return Some((at, Order::Ask(task)));
        }
        self.pushes.start(MOST_PUSHING).map(|(at, key)| (at, Order::Push(self.nodes[at].stage, key)))
    }

    fn take(&mut self, at: usize, reply: Reply<'a>) {
        *match reply {
            Reply::Hit(_) | Reply::Miss(_) => &mut self.asks.busy,
            Reply::Built(_) => &mut self.builds.busy,
            Reply::Sent(_) => &mut self.sends.busy,
            Reply::Pushed(_) => &mut self.pushes.busy,
        } -= 1;
        match reply {
            Reply::Hit(outcome) | Reply::Built(outcome) | Reply::Sent(outcome) => self.finish(at, outcome),
            Reply::Miss(task) => self.queue(at, *task),
            Reply::Pushed(outcome) => {
                self.damage = self.damage.take().or(outcome.err().map(|it| Problem::of(&it)))
            }
        }
    }

    fn finish(&mut self, at: usize, mut outcome: Outcome) {
        if let Status::Failed(problem) = &outcome.status {
            if problem.is_damage && self.session.can_heal() {
                self.damage = Some((**problem).clone());
                return;
            }
            if self.session.is_spare(&outcome.stage) {
                outcome.status = Status::Skipped;
            } else if !self.session.settings.keep_going {
                self.session.cancel.set();
            }
        }
        outcome.is_weak |= self.session.settings.is_weak
            && outcome.stage.dependencies().iter().any(|it| self.session.is_weak(it));
        let pushed = outcome.key.filter(|_| !self.dry && self.session.wants_to_push(&outcome));
        self.pushes.waiting.extend(pushed.map(|key| (at, key)));
        self.session.finish(outcome);
        self.nodes[at].state = State::Done;
        for dependant in std::mem::take(&mut self.nodes[at].dependants) {
            let state = &mut self.nodes[dependant].state;
            match state {
                State::Blocked(1) => {
                    *state = State::Ready;
                    self.ready.push(dependant);
                }
                State::Blocked(count) => *count -= 1,
                _ => unreachable!("a stage is blocked until its dependencies are done"),
            }
        }
    }
}
