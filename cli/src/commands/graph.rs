//! `engine graph`.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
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

pub fn run(outcomes: &[Outcome], format: Format) -> Result<()> {
    #[expect(clippy::mutable_key_type, reason = "a stage's hash is fixed when it is made")]
    let places: HashMap<&Stage, _> = outcomes.iter().enumerate().map(|(at, it)| (&*it.stage, at)).collect();
    let needs =
        |it: &Outcome| it.stage.dependencies().iter().filter_map(|it| places.get(&***it).copied()).collect();
    let needs: Vec<Vec<usize>> = outcomes.iter().map(needs).collect();
    // A stage's name needs no escape in either language.
    let nodes = outcomes.iter().enumerate().map(|(at, it)| (at, &it.stage.name, state(it)));
    let edges = needs.iter().enumerate().flat_map(|(to, all)| all.iter().map(move |from| (from, to)));
    report::to_stdout(match format {
        Format::Text => tree(outcomes, &needs),
        Format::Dot => {
            let mut text = "digraph stages {\n  rankdir=LR;\n  node [shape=box, style=filled];\n".to_owned();
            for (at, name, (state, colour)) in nodes {
                text += &format!("  s{at} [label=\"{name}\\n{state}\", fillcolor=\"{colour}\"];\n");
            }
            text.extend(edges.map(|(from, to)| format!("  s{from} -> s{to};\n")));
            text + "}\n"
        }
        Format::Mermaid => {
            let mut text = "flowchart LR\n".to_owned();
            for (at, name, (state, colour)) in nodes {
                text += &format!("  s{at}[\"{name}<br>{state}\"]\n");
                text += &format!("  style s{at} fill:{colour},color:#000\n");
            }
            text.extend(edges.map(|(from, to)| format!("  s{from} --> s{to}\n")));
            text
        }
    })
}

/// Each stage above those that it needs, which are listed the first time only.
fn tree(outcomes: &[Outcome], needs: &[Vec<usize>]) -> String {
    let needed: HashSet<_> = needs.iter().flatten().collect();
    // With each stage: what its line starts with, and what the lines below it do.
    let top = |at| (at, String::new(), String::new());
    let mut pending: Vec<_> = (0..outcomes.len()).filter(|at| !needed.contains(at)).map(top).collect();
    let (mut text, mut seen) = (String::new(), HashSet::new());
    while let Some((at, start, below)) = pending.pop() {
        let note = if needs[at].is_empty() {
            ""
        } else if seen.contains(&at) {
            ", as above"
        } else if below.chars().count() > 4 * DEEPEST {
            pending.insert(0, top(at));
            ", as below"
        } else {
            seen.insert(at);
            let marks = std::iter::once(["└── ", "    "]).chain(std::iter::repeat(["├── ", "│   "]));
            for (need, [own, rest]) in needs[at].iter().rev().zip(marks) {
                pending.push((*need, format!("{below}{own}"), format!("{below}{rest}")));
            }
            ""
        };
        text += &format!("{start}{} ({}{note})\n", outcomes[at].stage.name, state(&outcomes[at]).0);
    }
    text
}
