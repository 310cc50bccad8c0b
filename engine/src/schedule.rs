//! Decides which stage runs when.
//!
//! ```text
//! Blocked ──► Ready ──► Queued ──► Running ──► Done
//!               └── in the store, or cannot run ──┘
//! ```
//!
//! A key is known only when the stage's dependencies are done, so a dependency that is rebuilt to
//! the same bytes stops the rebuild. Look-ups happen on the calling thread, and builds on workers.

use std::collections::{HashMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, mpsc};

use anyhow::Result;

use crate::realize::Task;
use crate::{Outcome, Problem, Session, Stage, Status};

enum State {
    /// By this many stages.
    Blocked(usize),
    Ready,
    Queued,
    Running,
    Done,
}

struct Node<'a> {
    stage: &'a Arc<Stage>,
    state: State,
    dependants: Vec<usize>,
}

struct Schedule<'a> {
    session: &'a Session,
    dry: bool,
    nodes: Vec<Node<'a>>,
    ready: VecDeque<usize>,
    /// Damage to the store, which ends this pass so that the session can start a wary one.
    damage: Option<Problem>,
}

/// Gives each of the targets, and each stage that they depend on, an outcome in the session.
pub(crate) fn run(session: &Session, targets: &[Arc<Stage>], dry: bool) -> Result<()> {
    let mut schedule = Schedule::new(session, targets, dry);
    session.prepare(schedule.nodes.iter().map(|node| node.stage))?;
    let ((sender, finished), (orders, inbox)) = (mpsc::channel(), mpsc::channel::<(usize, Task, _)>());
    let inbox = Mutex::new(inbox);
    let work = || {
        let next = || inbox.lock().unwrap().recv();
        while let Ok((at, task, slot)) = next() {
            let _ = sender.send((at, catch_unwind(AssertUnwindSafe(|| task.realize(slot)))));
        }
    };
    std::thread::scope(|scope| {
        let (orders, mut queue, mut running, mut workers) = (orders, VecDeque::new(), 0, 0);
        loop {
            while let Some(at) = schedule.ready.pop_front() {
                queue.extend(schedule.examine(at).map(|task| (at, task)));
            }
            session.runnable.store(running + queue.len(), Ordering::Relaxed);
            // One more than may run: it sets up its sandbox while it waits for a slot.
            if running <= session.settings.jobs
                && schedule.damage.is_none()
                && let Some((at, task)) = queue.pop_front()
            {
                schedule.nodes[at].state = State::Running;
                running += 1;
                if workers < running {
                    workers += 1;
                    scope.spawn(work);
                }
                let slot = (running == 1).then(|| session.budget().ok()?.try_take()).flatten();
                let _ = orders.send((at, task, slot));
            } else if running > 0
                && let Ok((at, outcome)) = finished.recv()
            {
                running -= 1;
                let outcome = outcome.unwrap_or_else(|panic| {
                    session.cancel.set();
                    resume_unwind(panic)
                });
                schedule.finish(at, outcome);
            } else {
                break;
            }
        }
    });
    schedule.damage.map_or(Ok(()), |damage| Err(damage.into()))
}

impl<'a> Schedule<'a> {
    fn new(session: &'a Session, targets: &'a [Arc<Stage>], dry: bool) -> Self {
        let mut schedule = Self { session, dry, nodes: Vec::new(), ready: VecDeque::new(), damage: None };
        let mut index = HashMap::new();
        // Depth first, with no recursion: a chain of stages may be thousands long.
        let mut pending: Vec<_> = targets.iter().rev().map(|stage| (stage, false)).collect();
        while let Some((stage, is_expanded)) = pending.pop() {
            if index.contains_key(&stage.identity) || session.output(stage).is_some() {
                continue;
            }
            let dependencies = stage.dependencies();
            if !is_expanded {
                pending.push((stage, true));
                pending.extend(dependencies.into_iter().rev().map(|it| (it, false)));
                continue;
            }
            let at = schedule.nodes.len();
            let blockers: Vec<usize> =
                dependencies.iter().filter_map(|it| index.get(&it.identity).copied()).collect();
            blockers.iter().for_each(|blocker| schedule.nodes[*blocker].dependants.push(at));
            let state = if blockers.is_empty() { State::Ready } else { State::Blocked(blockers.len()) };
            schedule.ready.extend(blockers.is_empty().then_some(at));
            schedule.nodes.push(Node { stage, state, dependants: Vec::new() });
            index.insert(stage.identity, at);
        }
        schedule
    }

    /// Finishes a ready stage at once, or gives the work that it needs.
    fn examine(&mut self, at: usize) -> Option<Task<'a>> {
        let stage = self.nodes[at].stage;
        let outcome = if stage.dependencies().iter().any(|it| self.session.output(it).is_none()) {
            Outcome::new(stage, None, if self.dry { Status::Missing } else { Status::Skipped })
        } else {
            match Task::new(self.session, stage) {
                Err(error) => {
                    Outcome::new(stage, None, Status::Failed(Problem::of(&error).at(&stage.origin).into()))
                }
                Ok(task) => match task.reuse(self.dry) {
                    Some(outcome) => outcome,
                    None if self.dry => task.missing(),
                    None => {
                        self.nodes[at].state = State::Queued;
                        return Some(task);
                    }
                },
            }
        };
        self.finish(at, outcome);
        None
    }

    fn finish(&mut self, at: usize, mut outcome: Outcome) {
        if let Status::Failed(problem) = &outcome.status {
            if problem.is_damage && !self.session.store.is_wary() {
                self.damage = Some((**problem).clone());
                return;
            }
            if self.session.is_spare(&outcome.stage) {
                outcome.status = Status::Skipped;
            } else if !self.session.settings.keep_going {
                self.session.cancel.set();
            }
        }
        self.session.finish(outcome);
        self.nodes[at].state = State::Done;
        for dependant in std::mem::take(&mut self.nodes[at].dependants) {
            let state = &mut self.nodes[dependant].state;
            match state {
                State::Blocked(1) => {
                    *state = State::Ready;
                    self.ready.push_back(dependant);
                }
                State::Blocked(count) => *count -= 1,
                _ => unreachable!("a stage is blocked until its dependencies are done"),
            }
        }
    }
}
