//! `engine graph`.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use engine_core::inspect::Inspector;
use engine_core::model::{Outcome, Stage, Status};

use crate::arguments::Format;
use crate::report;

/// Below this, a text tree starts again at the margin.
const DEEPEST: usize = 30;

/// What it is called, and its colour.
fn state(outcome: &Outcome) -> (&'static str, &'static str) {
    match outcome.status {
        Status::Downloaded(_) => ("in a shared cache", "#cfe2ff"),
        _ if outcome.output().is_some() => ("cached", "#d1e7dd"),
        Status::Missing if outcome.key.is_some() => ("to build", "#fff3cd"),
        Status::Missing => ("may build", "#ffffff"),
        _ => ("cannot build", "#f8d7da"),
    }
}

pub fn run(inspector: Inspector, targets: &[Arc<Stage>], format: Format) -> Result<()> {
    let outcomes = inspector.outcomes(targets)?;
    #[expect(clippy::mutable_key_type, reason = "a stage's hash is fixed when it is made")]
    let places: HashMap<&Stage, _> = outcomes.iter().enumerate().map(|(at, it)| (&*it.stage, at)).collect();
    let needs =
        |it: &Outcome| it.stage.dependencies().iter().filter_map(|it| places.get(&***it).copied()).collect();
    let needs: Vec<Vec<usize>> = outcomes.iter().map(needs).collect();
    // A stage's name needs no escape in either language.
    let nodes = outcomes.iter().enumerate().map(|(at, it)| (at, &it.stage.name, state(it)));
    let edges = needs.iter().enumerate().flat_map(|(to, all)| all.iter().map(move |from| (from, to)));
    let lines: Vec<String> = match format {
        Format::Text => tree(&outcomes, &needs),
        Format::Dot => {
            let start =
                ["digraph stages {", "  rankdir=LR;", "  node [shape=box, style=filled];"].map(String::from);
            let nodes = nodes.map(|(at, name, (state, colour))| {
                format!("  s{at} [label=\"{name}\\n{state}\", fillcolor=\"{colour}\"];")
            });
            start
                .into_iter()
                .chain(nodes)
                .chain(edges.map(|(from, to)| format!("  s{from} -> s{to};")))
                .chain(["}".to_owned()])
                .collect()
        }
        Format::Mermaid => {
            let nodes = nodes.flat_map(|(at, name, (state, colour))| {
                [format!("  s{at}[\"{name}<br>{state}\"]"), format!("  style s{at} fill:{colour},color:#000")]
            });
            ["flowchart LR".to_owned()]
                .into_iter()
                .chain(nodes)
                .chain(edges.map(|(from, to)| format!("  s{from} --> s{to}")))
                .collect()
        }
    };
    report::to_stdout(lines.iter().map(|it| format!("{it}\n")).collect::<String>())
}

/// Each stage above those that it needs, which are listed the first time only.
fn tree(outcomes: &[Outcome], needs: &[Vec<usize>]) -> Vec<String> {
    let needed: HashSet<_> = needs.iter().flatten().collect();
    // With each stage: what its line starts with, and what the lines below it do.
    let top = |at| (at, String::new(), String::new());
    let mut pending: Vec<_> = (0..outcomes.len()).filter(|at| !needed.contains(at)).map(top).collect();
    let (mut lines, mut seen) = (Vec::new(), HashSet::new());
    while let Some((at, start, below)) = pending.pop() {
        let (outcome, is_deep) = (&outcomes[at], below.chars().count() > 4 * DEEPEST);
        let note = match () {
            () if needs[at].is_empty() => "",
            () if seen.contains(&at) => ", as above",
            () if is_deep => ", as below",
            () => "",
        };
        lines.push(format!("{start}{} ({}{note})", outcome.stage.name, state(outcome).0));
        if note == ", as below" {
            pending.insert(0, top(at));
        } else if seen.insert(at) {
            let marks = std::iter::once(["└── ", "    "]).chain(std::iter::repeat(["├── ", "│   "]));
            pending.extend(
                needs[at]
                    .iter()
                    .rev()
                    .zip(marks)
                    .map(|(at, [own, rest])| (*at, format!("{below}{own}"), format!("{below}{rest}"))),
            );
        }
    }
    lines
}
