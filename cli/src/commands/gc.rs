//! `engine gc`, and the size limit that keeps itself.

use anyhow::Result;
use engine_core::inspect::upkeep::{self, Collected, Policy};
use engine_core::model::Events;
use engine_store::Store;
use indicatif::HumanBytes;

use crate::arguments::Gc;
use crate::report::{self, count};
use crate::warning::Warning;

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

fn warn_if_over(events: &Events, collected: &Collected, limit: Option<u64>) {
    if let Some(limit) = limit.filter(|limit| collected.left > *limit) {
        events.warn(Warning::StaysOver(HumanBytes(limit)));
    }
}

pub fn run(store: &Store, events: &Events, flags: &Gc) -> Result<()> {
    let Gc { max_size, older_than, dry_run } = *flags;
    let collected = upkeep::collect(store, Policy { max_size, older_than, is_dry: dry_run })?;
    warn_if_over(events, &collected, max_size);
    report::to_stdout(describe(&collected, dry_run) + "\n")
}

/// For the end of a command that may have added to the store. It cannot fail that command.
pub fn keep_limit(store: &Store, events: &Events, limit: Option<u64>) {
    match upkeep::keep_limit(store, limit) {
        Ok(None) => {}
        Ok(Some(collected)) => {
            if !collected.removed.is_empty() {
                report::to_stderr(&format!("{:>9}  {}", "gc", describe(&collected, false)));
            }
            warn_if_over(events, &collected, limit);
        }
        Err(error) => events.warn(Warning::CannotCollect(error)),
    }
}
