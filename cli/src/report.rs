//! The words in which errors and outcomes are shown.

use std::fmt::Display;
use std::io::{ErrorKind, Write};

use anyhow::{Context, Result};
use console::{Style, StyledObject};
use engine_base::Problem;
use engine_core::model::{Outcome, Status};
use engine_sandbox::step::{Progress, StepCounts};
use indicatif::HumanDuration;

/// Colour is for terminals, and never with `NO_COLOR`.
pub fn paint<T>(text: T, style: Style) -> StyledObject<T> {
    style.for_stderr().apply_to(text)
}

pub fn to_stderr(line: &str) {
    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// A reader that stops early, as `head` does, is no error.
pub fn to_stdout(bytes: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(bytes.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write to standard output"),
    }
}

pub fn line_to_stdout(line: impl Display) -> Result<()> {
    to_stdout(format!("{line}\n"))
}

pub fn problem(problem: &Problem) -> String {
    let margin = |mark| paint(mark, Style::new().blue().bold());
    let mut lines = vec![format!("{} {}", paint("error:", Style::new().red().bold()), problem.message)];
    lines.extend(problem.origin.iter().map(|origin| format!("  {} {origin}", margin("-->"))));
    for line in &problem.excerpt {
        lines.push(format!("   {} {}", margin("|"), plain(line)).trim_end().to_owned());
    }
    for hint in &problem.hints {
        lines.push(format!("{} {hint}", paint("hint:", Style::new().cyan().bold())));
    }
    lines.join("\n")
}

pub fn warning(message: &str) -> String {
    format!("{} {message}", paint("warning:", Style::new().yellow().bold()))
}

/// A line of a log, without what would move the cursor or change colours.
pub fn plain(line: &str) -> String {
    let last = line.rsplit('\r').find(|part| !part.is_empty()).unwrap_or_default();
    console::strip_ansi_codes(last).replace(|c: char| c.is_control() && c != '\t', "")
}

/// The value of `status` in JSON.
pub fn status(outcome: &Outcome) -> &'static str {
    match outcome.status {
        Status::Built(_) => "built",
        Status::Reused(_) => "reused",
        Status::Downloaded(_) => "downloaded",
        Status::Remote(_) => "remote",
        Status::Failed(_) => "failed",
        _ => "skipped",
    }
}

pub fn has_run(outcome: &Outcome) -> bool {
    matches!(outcome.status, Status::Built(_) | Status::Remote(_) | Status::Failed(_))
}

pub fn outcome(outcome: &Outcome) -> String {
    let (word, style) = match outcome.status {
        Status::Built(_) | Status::Remote(_) => (status(outcome), Style::new().green().bold()),
        Status::Downloaded(_) => (status(outcome), Style::new().green()),
        Status::Failed(_) => (status(outcome), Style::new().red().bold()),
        Status::Missing if outcome.key.is_some() => ("to build", Style::new().yellow()),
        Status::Missing => ("may build", Style::new().yellow()),
        _ => (status(outcome), Style::new().dim()),
    };
    let time =
        if has_run(outcome) { format!("{:5.1} s  ", outcome.time.as_secs_f64()) } else { String::new() };
    let mut details = Vec::new();
    if has_run(outcome) || matches!(outcome.status, Status::Missing) {
        details.extend(outcome.reason.clone().into_iter().chain(steps(outcome.steps)));
    }
    details.extend((outcome.is_weak && outcome.output().is_some()).then(|| "not hermetic".to_owned()));
    let gap = if word.len() > 9 { " " } else { "  " };
    let line =
        format!("{:>9}{gap}{:<12} {time}{}", paint(word, style), outcome.stage.name, details.join("; "));
    line.trim_end().to_owned()
}

fn steps(counts: StepCounts) -> Option<String> {
    let StepCounts { run, reused, remote, parts_run, parts_reused } = counts;
    let remote = if remote > 0 { format!(" ({remote} on the executor)") } else { String::new() };
    let parts = match parts_reused {
        0 => String::new(),
        _ => format!("; {} of nvcc run, {parts_reused} reused", count(parts_run as usize, "part")),
    };
    (run + reused > 0).then(|| format!("{} run{remote}, {reused} reused{parts}", count(run as usize, "step")))
}

pub fn progress(Progress { done, running, expected, left }: Progress) -> String {
    let done = expected.map_or_else(
        || count(done as usize, "step"),
        |all| format!("{done} of {}", count(all as usize, "step")),
    );
    let left = left.filter(|it| it.as_secs() > 0).map(|it| format!(", about {} left", HumanDuration(it)));
    format!("{done} done, {running} running{}", left.unwrap_or_default())
}

/// Empty if there are no rows.
pub fn table(title: &str, rows: Vec<Vec<String>>) -> String {
    let Some(first) = rows.first() else { return String::new() };
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(60);
    let widths: Vec<_> = (0..first.len()).map(width).collect();
    let mut text = format!("{title}:\n");
    for row in &rows {
        let cells: Vec<_> = row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}")).collect();
        text += &format!("  {}\n", cells.join("  ").trim_end());
    }
    text
}

/// "1 file", "2 files".
pub fn count(number: usize, thing: &str) -> String {
    format!("{number} {thing}{}", if number == 1 { "" } else { "s" })
}
