//! Decides which stage runs when.
//!
//! ```text
//! Blocked ──► Ready ──► Waiting(lane) ◄──► Working(lane) ──► Done
//! ```
//!
//! A key is known only when the stage's dependencies are done, so a dependency that is rebuilt to
//! the same bytes stops the rebuild. The calling thread waits for look-ups in the store, and leaves
//! all else to workers. A stage that has its outcome is pushed while those after it go on.

use std::collections::{HashMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, mpsc};

use anyhow::Result;
use engine_base::Problem;
use engine_base::parallel::few_or_many;
use engine_sandbox::budget::Slot;
use engine_store::Costless;

use super::Session;
use super::task::{Lane, Task};
use crate::model::{Outcome, Stage, Status};

/// How many stages may be looked up in shared caches at once, and how many pushed.
const MOST_ASKING: usize = 32;
const MOST_PUSHING: usize = 4;

#[derive(Clone, Copy)]
pub(super) struct Goal<'a> {
    pub targets: &'a [Arc<Stage>],
    /// Built on a guess. One that fails counts as skipped, and runs again if it is asked for.
    pub spare: &'a [Arc<Stage>],
    pub is_dry: bool,
}

/// Only [`Schedule::set`] changes it.
enum State<'a> {
    /// By this many stages.
    Blocked(usize),
    Ready,
    Waiting(Lane, Box<Task<'a>>),
    Working(Lane),
    Done,
}

struct Node<'a> {
    stage: &'a Arc<Stage>,
    state: State<'a>,
    dependants: Vec<usize>,
}

/// What has come of a turn in a lane.
enum Reply<'a> {
    Waits(Lane, Box<Task<'a>>),
    Ended(Outcome, Option<Box<Task<'a>>>),
    Pushed(Result<()>),
}

struct Schedule<'a> {
    session: &'a Session,
    goal: Goal<'a>,
    nodes: Vec<Node<'a>>,
    /// By lane: the places of the stages that wait for it, and how many work in it.
    lanes: [(VecDeque<usize>, usize); 5],
    /// Damage to the store, which ends this pass so that the session can start another.
    damage: Option<Problem>,
}

/// Gives each stage of the goal, and each that they depend on, an outcome in the session.
pub(super) fn run(session: &Session, goal: Goal) -> Result<()> {
    let mut schedule = Schedule::new(session, goal);
    schedule.prepare()?;
    let ((sender, replies), (orders, inbox)) = (mpsc::channel(), mpsc::channel());
    let inbox = Mutex::new(inbox);
    let work = || {
        let next = || inbox.lock().unwrap().recv();
        while let Ok((at, lane, task, slot)) = next() {
            sender.send((at, catch_unwind(AssertUnwindSafe(|| turn(lane, task, slot))))).or_do_without();
        }
    };
    std::thread::scope(|scope| {
        let (orders, mut busy, mut workers) = (orders, 0, 0);
        loop {
            schedule.look_up();
            if let Some(order) = schedule.next_order() {
                busy += 1;
                if workers < busy {
                    workers += 1;
                    scope.spawn(work);
                }
                orders.send(order).or_do_without();
            } else if busy > 0
                && let Ok((at, reply)) = replies.recv()
            {
                busy -= 1;
                let reply = reply.unwrap_or_else(|panic| {
                    session.inputs.cancel.set();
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

fn turn(lane: Lane, mut task: Box<Task>, slot: Option<Slot>) -> Reply {
    if lane == Lane::Pushing {
        return Reply::Pushed(task.push());
    }
    match task.advance(lane, slot) {
        // Freeing the request here spares the scheduler's own thread.
        Ok(outcome) => Reply::Ended(outcome, task.may_be_pushed().then_some(task)),
        Err(lane) => Reply::Waits(lane, task),
    }
}

impl<'a> Schedule<'a> {
    fn new(session: &'a Session, goal: Goal<'a>) -> Self {
        let mut schedule = Self { session, goal, nodes: Vec::new(), lanes: Default::default(), damage: None };
        let (mut index, all) = (HashMap::new(), goal.targets.iter().chain(goal.spare));
        let has_failed =
            |it: &Stage| session.journal.outcome(it).is_some_and(|it| matches!(it.status, Status::Failed(_)));
        let is_done =
            |it: &Stage| session.inputs.output(it).is_some() || (session.keeps_going() && has_failed(it));
        for (at, stage) in Stage::closure_without(all, is_done).into_iter().enumerate() {
            let blockers: Vec<usize> =
                stage.dependencies().iter().filter_map(|it| index.get(&it.identity).copied()).collect();
            blockers.iter().for_each(|blocker| schedule.nodes[*blocker].dependants.push(at));
            schedule.nodes.push(Node { stage, state: State::Done, dependants: Vec::new() });
            schedule.set(at, if blockers.is_empty() { State::Ready } else { State::Blocked(blockers.len()) });
            index.insert(stage.identity, at);
        }
        schedule
    }

    /// In a release, a toolchain that cannot be had fails only the stages that have it.
    fn prepare(&self) -> Result<()> {
        let (inputs, stages) = (&self.session.inputs, self.nodes.iter().map(|node| node.stage));
        match self.session.waits.is_release() {
            true => inputs.prepare(stages.filter(|stage| inputs.try_pinned(stage))),
            false => inputs.prepare(stages),
        }
    }

    /// Keeps the lanes true to the states, and gives the state before.
    fn set(&mut self, at: usize, state: State<'a>) -> State<'a> {
        match state {
            State::Ready => self.lanes[Lane::Looking as usize].0.push_back(at),
            State::Waiting(lane, _) => self.lanes[lane as usize].0.push_back(at),
            State::Working(lane) => self.lanes[lane as usize].1 += 1,
            State::Blocked(_) | State::Done => {}
        }
        let before = std::mem::replace(&mut self.nodes[at].state, state);
        if let State::Working(lane) = before {
            self.lanes[lane as usize].1 -= 1;
        }
        before
    }

    /// Gives each ready stage its key, and finishes it if that takes no work.
    fn look_up(&mut self) {
        let Self { session, goal, .. } = *self;
        let look = |_, stage: &&'a Arc<Stage>| {
            let status =
                match session.inputs.is_unblocked(stage).then(|| Task::new(session, stage, goal.is_dry)) {
                    Some(Ok(mut task)) => {
                        task.is_spare = goal.spare.contains(stage);
                        return Ok(turn(Lane::Looking, task.into(), None));
                    }
                    Some(Err(error)) => Status::Failed(Problem::of(&error).at(&stage.origin).into()),
                    None if goal.is_dry => Status::Missing,
                    None => Status::Skipped,
                };
            Ok(Reply::Ended(Outcome::new(stage, None, status), None))
        };
        while !self.lanes[Lane::Looking as usize].0.is_empty() {
            let ready = std::mem::take(&mut self.lanes[Lane::Looking as usize].0);
            let stages: Vec<_> = ready.iter().map(|at| self.nodes[*at].stage).collect();
            let replies =
                few_or_many(&stages, session.settings.jobs, look).expect("no look-up gives an error");
            ready.into_iter().zip(replies).for_each(|(at, reply)| self.take(at, reply));
        }
    }

    fn next_order(&mut self) -> Option<(usize, Lane, Box<Task<'a>>, Option<Slot>)> {
        let (runner, (waiting, builds)) = (&self.session.runner, &self.lanes[Lane::Building as usize]);
        runner.runnable.store(builds + waiting.len(), Ordering::Relaxed);
        let is_first = *builds == 0;
        let limits = [
            // One more than may run: it sets up its sandbox while it waits for a slot.
            (Lane::Building, runner.terms.jobs + 1),
            (Lane::Sending, runner.terms.executor.as_ref().map_or(0, |it| it.jobs)),
            (Lane::Asking, MOST_ASKING),
            (Lane::Pushing, MOST_PUSHING),
        ];
        let (at, lane) = limits.into_iter().filter(|_| self.damage.is_none()).find_map(|(lane, most)| {
            let (waiting, busy) = &mut self.lanes[lane as usize];
            Some((waiting.pop_front_if(|_| *busy < most)?, lane))
        })?;
        let State::Waiting(_, task) = self.set(at, State::Working(lane)) else {
            unreachable!("it was in a lane")
        };
        let slot = (lane == Lane::Building && is_first).then(|| runner.budget().or_miss()?.try_take());
        Some((at, lane, task, slot.flatten()))
    }

    fn take(&mut self, at: usize, reply: Reply<'a>) {
        let state = match reply {
            Reply::Waits(lane, task) => State::Waiting(lane, task),
            Reply::Ended(outcome, task) => match (self.finish(at, outcome), task) {
                (true, Some(task)) => State::Waiting(Lane::Pushing, task),
                _ => State::Done,
            },
            Reply::Pushed(outcome) => {
                self.damage = self.damage.take().or(outcome.err().map(|it| Problem::of(&it)));
                State::Done
            }
        };
        self.set(at, state);
    }

    /// Enters the outcome, and lets the stages after it go on. Gives whether it is to be pushed.
    fn finish(&mut self, at: usize, mut outcome: Outcome) -> bool {
        let Session { inputs, caches, journal, settings, .. } = self.session;
        if let Status::Failed(problem) = &outcome.status {
            if problem.is_damage() && caches.can_heal(&inputs.store) {
                self.damage = Some((**problem).clone());
                return false;
            } else if self.goal.spare.contains(&outcome.stage) {
                outcome.status = Status::Skipped;
            } else if !self.session.keeps_going() {
                inputs.cancel.set();
            }
        }
        let is_weak = |stage: &&Arc<Stage>| journal.outcome(stage).is_some_and(|it| it.is_weak);
        outcome.is_weak |= settings.is_weak && outcome.stage.dependencies().iter().any(is_weak);
        let is_pushed =
            outcome.key.is_some() && !self.goal.is_dry && caches.wants_to_push(&inputs.store, &outcome);
        outcome.output().inspect(|output| inputs.note_output(&outcome.stage, *output));
        journal.enter(&inputs.events, outcome);
        for dependant in std::mem::take(&mut self.nodes[at].dependants) {
            let State::Blocked(count) = self.nodes[dependant].state else {
                unreachable!("it waits for this one")
            };
            self.set(dependant, if count == 1 { State::Ready } else { State::Blocked(count - 1) });
        }
        is_pushed
    }
}
