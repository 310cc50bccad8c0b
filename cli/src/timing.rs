//! Where the time went: the critical path, and a trace for `chrome://tracing` and Perfetto.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use engine_core::model::{Event, Outcome, Stage, Status};
use engine_core::realize::Story;
use engine_store::Store;
use serde_json::{Value, json};

use crate::report::{self, has_run};

/// A longer path is shown by its slowest stages.
const MOST_SHOWN: usize = 6;

/// The line with which a run ends, if it built anything.
pub fn summary(store: &Store, outcomes: &[Outcome]) -> Option<String> {
    if !outcomes.iter().any(has_run) || outcomes.iter().any(|it| it.output().is_none()) {
        return None;
    }
    // For each stage: the time of the longest chain that ends in it, and the stage before it there.
    let (mut chains, mut places) = (Vec::<(Duration, Option<usize>)>::new(), HashMap::<&Stage, usize>::new());
    for (at, outcome) in outcomes.iter().enumerate() {
        let needed = outcome.stage.dependencies().into_iter().filter_map(|it| places.get(&**it).copied());
        let before = needed.max_by_key(|at| chains[*at].0);
        chains.push((outcome.time + before.map_or(Duration::ZERO, |at| chains[at].0), before));
        places.insert(&outcome.stage, at);
    }
    let last = (0..chains.len()).max_by_key(|at| chains[*at].0)?;
    let mut path: Vec<_> =
        std::iter::successors(Some(last), |at| chains[*at].1).filter(|at| has_run(&outcomes[*at])).collect();
    path.sort_by_key(|at| std::cmp::Reverse(outcomes[*at].time));
    let more = path.drain(MOST_SHOWN.min(path.len())..).len();
    path.sort_unstable();
    let seconds = |time: Duration| format!("{:.1} s", time.as_secs_f64());
    let describe = |at: usize| format!("{} {}", outcomes[at].stage.name, seconds(outcomes[at].time));
    let stages: Vec<_> = path.into_iter().map(describe).collect();
    let mut line = format!("{:>9}  critical path {}: {}", "done", seconds(chains[last].0), stages.join(", "));
    if more > 0 {
        line += &format!(" and {more} more");
    }
    if outcomes.iter().any(|it| matches!(it.status, Status::Reused(_)) || it.steps.reused > 0) {
        let saved = outcomes.iter().map(|it| Story::time_saved(store, it)).sum();
        line += &format!("; reuse saved about {}", seconds(saved));
    }
    Some(line)
}

/// Each stage is a process, with itself in the first row and its steps below.
pub struct Trace {
    began: Instant,
    stages: Mutex<Vec<(String, Vec<Span>)>>,
}

struct Span {
    name: String,
    began: Instant,
    ended: Instant,
    is_stage: bool,
    details: Value,
}

impl Trace {
    pub fn new() -> Self {
        Self { began: Instant::now(), stages: Mutex::default() }
    }

    pub fn note(&self, event: &Event) {
        let ended = Instant::now();
        let (stage, span) = match *event {
            Event::Step { stage, label, began, is_reused } => {
                let details = json!({"status": if is_reused { "reused" } else { "run" }});
                (stage, Span { name: label.to_owned(), began, ended, is_stage: false, details })
            }
            Event::Finished(outcome) => {
                let details = json!({"status": report::status(outcome), "reason": outcome.reason});
                let (stage, began) = (&*outcome.stage, ended - outcome.time);
                (stage, Span { name: stage.name.clone(), began, ended, is_stage: true, details })
            }
            _ => return,
        };
        let mut stages = self.stages.lock().unwrap();
        match stages.iter_mut().rev().take(1000).find(|(name, _)| *name == stage.name) {
            Some((_, spans)) => spans.push(span),
            None => stages.push((stage.name.clone(), vec![span])),
        }
    }

    pub fn text(&self) -> String {
        let mut events = Vec::new();
        for (process, (name, spans)) in (1..).zip(self.stages.lock().unwrap().iter_mut()) {
            events.push(json!({"ph": "M", "pid": process, "name": "process_name", "args": {"name": name}}));
            spans.sort_by_key(|span| span.began);
            // When each row is free again.
            let mut rows = Vec::new();
            for Span { name, began, ended, is_stage, details } in spans {
                let row = (!*is_stage).then(|| {
                    let row = rows.iter().position(|free: &Instant| *free <= *began).unwrap_or(rows.len());
                    rows.splice(row..rows.len().min(row + 1), [*ended]);
                    row + 1
                });
                let [start, end] = [began, ended].map(|it| it.duration_since(self.began).as_micros() as u64);
                events.push(json!({
                    "ph": "X", "pid": process, "tid": row.unwrap_or(0), "ts": start, "dur": end - start,
                    "name": name, "cat": if *is_stage { "stage" } else { "step" }, "args": details,
                }));
            }
        }
        format!("{}\n", json!({"traceEvents": events, "displayTimeUnit": "ms"}))
    }
}
