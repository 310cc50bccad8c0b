//! `engine gc`, and the size limit that keeps itself.

use anyhow::Result;
use engine_core::cache::{self, Trimmed};
use engine_core::inspect::upkeep;
use engine_core::keying::Inputs;
use engine_core::model::Events;
use engine_core::realize::Session;
use engine_core::results::roots;
use engine_store::{Collected, Policy, Store};
use indicatif::HumanBytes;

use crate::arguments::Gc;
use crate::report::{self, count};
use crate::warning::Warning;

fn describe(Collected { removed, left }: &Collected, is_dry: bool) -> String {
    let [results, steps, toolchains] = upkeep::count(removed);
    let things = format!(
        "{}, {} and {}",
        count(results, "result"),
        count(steps, "step"),
        count(toolchains, "toolchain")
    );
    sentence(removed.iter().map(|it| it.bytes).sum(), &things, *left, is_dry)
}

fn sentence(freed: u64, things: &str, left: u64, is_dry: bool) -> String {
    let (frees, is) = if is_dry { ("would free", "would be") } else { ("freed", "is") };
    format!("{frees} {}, with {things}; {} {is} left", HumanBytes(freed), HumanBytes(left))
}

fn warn_if_over(events: &Events, collected: &Collected, limit: Option<u64>) {
    if let Some(limit) = limit.filter(|limit| collected.left > *limit) {
        events.warn(Warning::StaysOver(HumanBytes(limit)));
    }
}

pub fn run(store: &Store, events: &Events, flags: &Gc) -> Result<()> {
    let Gc { max_size, older_than, dry_run, ref shared } = *flags;
    let policy = Policy { max_size, older_than, is_dry: dry_run };
    if let Some(folder) = shared {
        let Trimmed { freed, left, results } = cache::trim(folder, policy)?;
        return report::line_to_stdout(sentence(freed, &count(results, "result"), left, dry_run));
    }
    let collected = roots::collect(store, policy)?;
    warn_if_over(events, &collected, max_size);
    report::line_to_stdout(describe(&collected, dry_run))
}

/// For the end of a command that may have added to the store. It cannot fail that command.
pub fn tidy(session: &Session) {
    let Inputs { store, events, .. } = &session.inputs;
    roots::drop_failures(store, &session.outcomes());
    let limit = match session.settings.max_size {
        Some(u64::MAX) => None,
        set => set.or_else(|| store.own_limit()),
    };
    match roots::keep_limit(store, limit) {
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
