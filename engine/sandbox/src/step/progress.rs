//! How far a run of a stage has come, and how long the rest may take, to judge by its history.

use std::time::{Duration, Instant};

use super::history::History;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Progress {
    pub done: u32,
    pub running: u32,
    /// How many steps the last run had, unless this one has more.
    pub expected: Option<u32>,
    pub left: Option<Duration>,
}

/// Times are in milliseconds, and are those that the steps took when they last ran.
pub(super) struct Course {
    expected: u32,
    /// How many steps may run at once.
    jobs: u64,
    done: u32,
    /// Each with its start and its time.
    running: Vec<(u64, Instant, u64)>,
    ahead: u64,
    /// Of the steps that have come so far, and of those among them that had to run.
    passed: u64,
    run: u64,
}

impl Course {
    pub fn new(history: &History, jobs: usize) -> Self {
        let entries = history.0.values();
        let ahead =
            entries.clone().map(|it| it.cost.map_or(0, |cost| cost.millis) * u64::from(it.count)).sum();
        let expected = entries.map(|it| it.count).sum();
        Self { expected, jobs: jobs as u64, done: 0, running: Vec::new(), ahead, passed: 0, run: 0 }
    }

    /// A step is about to run.
    pub fn begin(&mut self, id: u64, millis: u64) {
        self.pass(millis);
        self.run += millis;
        self.running.push((id, Instant::now(), millis));
    }

    /// `millis` counts if the step has not begun, as a replayed one has not.
    pub fn end(&mut self, id: u64, millis: u64) {
        match self.running.iter().position(|it| it.0 == id) {
            Some(at) => drop(self.running.swap_remove(at)),
            None => self.pass(millis),
        }
        self.done += 1;
    }

    /// The steps ahead are taken to need a run as often as those so far.
    pub fn progress(&self) -> Progress {
        let (done, running) = (self.done, self.running.len() as u32);
        let expected = Some(self.expected).filter(|it| *it >= done + running && *it > 0);
        let rests =
            self.running.iter().map(|(_, began, all)| all.saturating_sub(began.elapsed().as_millis() as u64));
        let ahead = (self.ahead as f64 * self.run as f64 / self.passed.max(1) as f64) as u64;
        let left = ((rests.clone().sum::<u64>() + ahead) / self.jobs).max(rests.max().unwrap_or(0));
        Progress {
            done,
            running,
            expected,
            left: expected.filter(|_| left > 0).map(|_| Duration::from_millis(left)),
        }
    }

    fn pass(&mut self, millis: u64) {
        self.ahead = self.ahead.saturating_sub(millis);
        self.passed += millis;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::step::history::{Cost, Entry};

    #[test]
    fn the_time_left_follows_the_share_of_steps_that_run() {
        const HOUR: u64 = 3_600_000;
        let entry = Entry { count: 1, cost: Some(Cost { peak: 0, millis: HOUR }), ..Entry::default() };
        let mut course = Course::new(&History((0..18).map(|id| (id, entry.clone())).collect()), 2);
        let hours = |course: &Course| course.progress().left.map(|it| (it.as_secs_f64() / 3600.0).round());
        course.end(0, HOUR);
        assert_eq!(hours(&course), None);
        course.begin(1, HOUR);
        course.end(1, HOUR);
        assert_eq!(hours(&course), Some(4.0));
        course.begin(2, HOUR);
        assert!(matches!(course.progress(), Progress { done: 2, running: 1, expected: Some(18), .. }));
        (3..19).for_each(|id| course.end(id, 0));
        assert_eq!((course.progress().expected, hours(&course)), (None, None));
    }
}
