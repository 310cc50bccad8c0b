//! `engine gc`, and the size limit that keeps itself.

use anyhow::Result;
use engine_core::upkeep::{self, Collected, Policy};
use engine_core::{Event, Session};
use indicatif::HumanBytes;

use crate::arguments::Gc;
use crate::report::{self, count};

fn describe(Collected { removed, left }: &Collected, is_dry: bool) -> String {
    let [results, steps, toolchains] = upkeep::count(removed);
    format!(
        "{} {}, with {}, {} and {}; {} {}",
        if is_dry { "would free" } else { "freed" },
        HumanBytes(removed.iter().map(|it| it.bytes).sum()),
        count(results, "result"),
        count(steps, "step"),
        count(toolchains, "toolchain"),
        HumanBytes(*left),
        if is_dry { "would be left" } else { "is left" },
    )
}

fn warn_if_over(session: &Session, collected: &Collected, limit: Option<u64>) {
    if let Some(limit) = limit.filter(|limit| collected.left > *limit) {
        session.emit(Event::Warning(&format!(
            "the store stays over {}, since links and running builds need the rest\nhint: `engine store usage` names the links",
            HumanBytes(limit)
        )));
    }
}

pub fn run(session: &Session, flags: &Gc) -> Result<()> {
    let Gc { max_size, older_than, dry_run } = *flags;
    let collected = session.collect(Policy { max_size, older_than, is_dry: dry_run })?;
    warn_if_over(session, &collected, max_size);
    report::to_stdout(describe(&collected, dry_run) + "\n")
}

/// For the end of a command that may have added to the store. It cannot fail that command.
pub fn keep_limit(session: &Session) {
    match session.keep_limit() {
        Ok(None) => {}
        Ok(Some(collected)) => {
            if !collected.removed.is_empty() {
                report::to_stderr(&format!("{:>9}  {}", "gc", describe(&collected, false)));
            }
            warn_if_over(session, &collected, session.max_size());
        }
        Err(error) => {
            session.emit(Event::Warning(&format!("cannot keep the store within its size: {error:#}")))
        }
    }
}
