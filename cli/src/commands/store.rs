//! `engine store check` and `engine store usage`.

use anyhow::{Result, bail};
use engine_base::{Cancel, problem};
use engine_core::inspect::upkeep::{self, Part, Usage};
use engine_store::Store;
use indicatif::HumanBytes;

use crate::arguments::StoreCommand;
use crate::report::{self, count, table};

/// Of stages and of links, without `-v`.
const MOST_SHOWN: usize = 10;

pub fn run(store: &Store, cancel: &Cancel, command: &StoreCommand, verbose: bool) -> Result<()> {
    match command {
        StoreCommand::Check { repair } => check(store, cancel, *repair),
        StoreCommand::Usage => usage(store, if verbose { usize::MAX } else { MOST_SHOWN }),
    }
}

fn check(store: &Store, cancel: &Cancel, repair: bool) -> Result<()> {
    let found = upkeep::check_store(store, cancel, repair)?;
    let mut text: String =
        found.damage.iter().map(|it| format!("{} {}\n", it.path.display(), it.what)).collect();
    let verdict = match found.damage.len() {
        0 => "nothing is damaged".to_owned(),
        number => format!("{number} {}", if repair { "dropped or mended" } else { "damaged" }),
    };
    text += &format!("checked {} in {}: {verdict}\n", HumanBytes(found.bytes), count(found.checked, "piece"));
    report::to_stdout(text)?;
    if !found.damage.is_empty() && !repair {
        bail!(
            problem!("the store is damaged")
                .hint("`engine store check --repair` drops those pieces, which are then made again")
        );
    }
    Ok(())
}

fn usage(store: &Store, most: usize) -> Result<()> {
    let Usage { parts, stages, links, loose } = upkeep::usage(store);
    let name = |part: &Part| match part {
        Part::Toolchains => "toolchains",
        Part::Sources => "sources, past and present",
        Part::Results => "outputs of stages",
        Part::Steps => "steps",
        Part::Copies => "copies for sandboxes and links",
        Part::Failures => "folders of failed stages",
        Part::Other => "other",
    };
    let mut text = format!("{} takes {}\n", store.root().display(), HumanBytes(parts.values().sum()));
    let parts = parts.iter().map(|(part, bytes)| (*bytes, name(part).to_owned()));
    text += &largest("By kind", parts.collect(), usize::MAX);
    let stages = stages
        .iter()
        .map(|(name, (number, bytes))| (*bytes, format!("{name}, {}", count(*number, "result"))));
    text += &largest("Outputs by stage", stages.collect(), most);
    let links = links.iter().map(|(link, bytes)| (*bytes, link.display().to_string()));
    text += &largest("Kept by links", links.collect(), most);
    text += &format!("`engine gc` would free {}\n", HumanBytes(loose));
    report::to_stdout(text)
}

/// A table of the `most` largest sizes, and the sum of the rest.
fn largest(title: &str, mut rows: Vec<(u64, String)>, most: usize) -> String {
    rows.sort_by_key(|(bytes, _)| std::cmp::Reverse(*bytes));
    if rows.len() > most {
        let rest = rows.split_off(most);
        rows.push((rest.iter().map(|it| it.0).sum(), format!("{} more; `-v` shows them", rest.len())));
    }
    let cells = |(bytes, what)| vec![format!("{:>11}", HumanBytes(bytes).to_string()), what];
    table(title, rows.into_iter().map(cells).collect())
}
