//! `engine doctor`.

use anyhow::{Result, bail};
use engine_base::Problem;
use engine_core::inspect::{Health, Inspector};

use crate::{Exit, report};

pub fn run(inspector: Result<Inspector, &anyhow::Error>) -> Result<()> {
    let mut is_bad = false;
    let mut show = |name: &str, health| {
        is_bad |= matches!(health, Health::Bad(_));
        let (word, Problem { message, excerpt, hints, .. }) = match health {
            Health::Good(text) => ("ok", Problem::new(text)),
            Health::Poor(problem) => ("warning", problem),
            Health::Bad(problem) => ("failed", problem),
        };
        let more =
            excerpt.iter().map(|it| format!("| {it}")).chain(hints.iter().map(|it| format!("hint: {it}")));
        let more: String = more.map(|it| format!("{:9}{it}\n", "")).collect();
        let _ = report::to_stdout(format!("{word:>7}  {name}: {message}\n{more}"));
    };
    match inspector {
        Ok(inspector) => inspector.doctor(&mut show),
        Err(error) => show("settings", Health::Bad(Problem::of(error))),
    }
    if is_bad { bail!(Exit(1)) } else { Ok(()) }
}
