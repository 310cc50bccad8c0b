//! `engine explain`.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use engine_core::inspect::Explanation;
use engine_core::model::Status;
use engine_core::realize::Story;
use engine_core::results::changes::{Change, Subject};
use serde_json::{Value, json};

use crate::report::{self, count};

/// Of changes and of steps, without `-v`.
const MOST_SHOWN: usize = 10;

pub fn run(all: &[Explanation], json: bool, verbose: bool) -> Result<()> {
    if json {
        return report::line_to_stdout(json!({"stages": all.iter().map(as_json).collect::<Vec<_>>()}));
    }
    let lines = all.iter().flat_map(|it| describe(it, if verbose { usize::MAX } else { MOST_SHOWN }));
    report::to_stdout(lines.map(|it| report::plain(&it) + "\n").collect::<String>())
}

fn as_json(Explanation { outcome, story, pending }: &Explanation) -> Value {
    let run = |story: &Story| {
        json!({
            "ended": humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + story.ended).to_string(),
            "seconds": story.time.as_millis() as f64 / 1000.0,
            "changes": story.changes,
            "root_cause": story.root_cause.as_ref().map(|(stage, change)| json!({"stage": stage, "change": change})),
            "steps": story.steps.iter().map(|(step, why)| json!({"step": step, "why": why})).collect::<Vec<_>>(),
        })
    };
    json!({"name": outcome.stage.name, "cached": outcome.output().is_some(), "pending": pending, "last_run": story.as_ref().map(run)})
}

fn describe(explanation: &Explanation, most: usize) -> Vec<String> {
    let Explanation { outcome, story, pending } = explanation;
    let (name, mut lines) = (&outcome.stage.name, Vec::new());
    let list = |items: Vec<String>| {
        let more = (items.len() > most).then(|| format!("and {} more; `-v` shows them", items.len() - most));
        items.into_iter().take(most).chain(more).map(|it| format!("  {it}")).collect::<Vec<_>>()
    };
    match (&outcome.status, pending) {
        (Status::Missing, None) => lines.push(format!("{name}: has no earlier result in this store")),
        (Status::Missing, _) if outcome.key.is_none() => {
            lines.push(format!("{name}: may be built next, if a stage that it needs gives another output"))
        }
        (Status::Missing, Some(changes)) => {
            lines.push(format!("{name}: will be built next, because"));
            lines.extend(list(changes.iter().map(change).collect()));
        }
        (Status::Failed(_), _) => lines.push(format!("{name}: cannot be built")),
        _ if story.is_none() => {
            lines.push(format!("{name}: was built elsewhere, and comes from a shared cache"))
        }
        _ => {}
    }
    let Some(story) = story else { return lines };
    let verb = if outcome.output().is_some() { "built" } else { "last built" };
    let why = match (story.is_first, story.changes.is_empty()) {
        (true, _) => "the store had no earlier result",
        (false, true) => "its result was lost, and nothing had changed",
        (false, false) => "",
    };
    let ago = ago((SystemTime::UNIX_EPOCH + story.ended).elapsed().unwrap_or_default());
    let title = format!("{name}: {verb} {ago} in {:.1} s, because {why}", story.time.as_secs_f64());
    lines.push(title.trim_end().to_owned());
    lines.extend(list(story.changes.iter().map(change).collect()));
    if let Some((stage, root)) = &story.root_cause {
        lines.push(format!("  root cause, in `{stage}`: {}", change(root)));
    }
    if story.steps.len() + story.reused_steps as usize > 0 {
        lines.push(format!("  {} run, {} reused", count(story.steps.len(), "step"), story.reused_steps));
        let steps = story.steps.iter().filter(|_| !story.is_first || most > MOST_SHOWN);
        let steps = list(steps.map(|(step, why)| format!("{step}: {why}")).collect());
        lines.extend(steps.iter().map(|it| format!("  {it}")));
    }
    lines
}

fn change(Change { kind, name, line, old, new, stage }: &Change) -> String {
    let subject = match (kind, stage) {
        (Subject::Option, _) => format!("the option {name}"),
        (Subject::Package, _) => format!("the package {name}"),
        (Subject::Tool, _) if name != "tools" => format!("the tool {name}"),
        (_, Some(_)) => format!("the output {name}"),
        _ => name.clone(),
    };
    let is_text = line.is_some() || matches!(kind, Subject::Option | Subject::Variable | Subject::Setting);
    let value = |text: &String| if is_text { format!("{:?}", text) } else { format!("({text})") };
    let line = line.map_or(String::new(), |line| format!(" at line {line}"));
    match (old, new) {
        (Some(old), Some(new)) => format!("{subject} changed{line}: {} -> {}", value(old), value(new)),
        (None, Some(new)) => format!("{subject} is new: {}", value(new)),
        (old, None) => format!("{subject} is gone: it was {}", old.as_ref().map(value).unwrap_or_default()),
    }
}

fn ago(time: Duration) -> String {
    let units = [(86400, "day"), (3600, "hour"), (60, "minute")];
    match units.into_iter().find(|(seconds, _)| time.as_secs() >= *seconds) {
        Some((seconds, unit)) => format!("{} ago", count((time.as_secs() / seconds) as usize, unit)),
        None => "just now".to_owned(),
    }
}
