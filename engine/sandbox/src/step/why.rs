//! Says why a step had to run, by comparing it with the last one that made the same file in that stage.

use std::collections::{BTreeSet, HashMap};

use bincode::{Decode, Encode};
use engine_base::text::and_more;
use engine_store::{Costless, Digest, Table};

use super::Spec;
use super::command::{Command, split};
use super::path::show;
use super::stored::Recorded;

/// By the stage's place, the step's folder and its label. It serves messages, never reuse.
const LAST: Table<Last> = Table::new("step-last-1");

#[derive(Encode, Decode)]
struct Last {
    words: Vec<Vec<u8>>,
    variables: Vec<Vec<u8>>,
    root: Digest,
    /// Short hashes of each input's path and of its fact.
    inputs: HashMap<u64, u64>,
}

pub(super) fn short(bytes: &[u8]) -> u64 {
    let digest = Digest::of(bytes);
    u64::from_le_bytes(std::array::from_fn(|at| digest.as_ref()[at]))
}

/// Also remembers this run for the next.
pub(super) fn compare(spec: &Spec, label: &str, command: &Command, step: &Recorded) -> String {
    let store = spec.store;
    let key = Digest::of_fields("step", [spec.place.as_ref(), &command.folder, label.as_bytes()]);
    let words = command.image.arguments.iter().flat_map(|it| it.split(|byte| *byte == b' '));
    let now = Last {
        words: words.map(<[u8]>::to_vec).collect(),
        variables: command.keyed.clone(),
        root: step.step.root,
        inputs: step.inputs.iter().map(|(path, _, fact)| (short(path), short(&fact.encode()))).collect(),
    };
    let before = store.get(&LAST, key);
    store.set(&LAST, key, &now).or_do_without();
    let Some(before) = before else { return "it is new".to_owned() };

    let only_in = |these: &[Vec<u8>], those: &[Vec<u8>]| -> Vec<Vec<u8>> {
        let those: BTreeSet<_> = those.iter().collect();
        these.iter().filter(|it| !those.contains(it)).cloned().collect()
    };
    if before.words != now.words {
        let marked =
            |mark, words: Vec<Vec<u8>>| words.into_iter().map(move |it| format!("{mark} {}", show(&it)));
        let added = marked("with", only_in(&now.words, &before.words));
        let changes: Vec<_> =
            added.chain(marked("without", only_in(&before.words, &now.words))).take(6).collect();
        return format!("its arguments changed: {}", changes.join(", ")).trim_end_matches(": ").to_owned();
    }
    let variables =
        [only_in(&now.variables, &before.variables), only_in(&before.variables, &now.variables)].concat();
    let variables: BTreeSet<_> = variables.iter().map(|it| format!("${}", show(split(it).0))).collect();
    let paths = |is_meant: &dyn Fn(Option<&u64>, u64) -> bool| -> Vec<_> {
        let paths = step.inputs.iter().map(|(path, ..)| path);
        let meant = paths.filter(|path| is_meant(before.inputs.get(&short(path)), now.inputs[&short(path)]));
        meant.map(|path| spec.audience.shown(show(path).as_ref().as_ref())).collect()
    };
    let changed = [Vec::from_iter(variables), paths(&|old, new| old.is_some_and(|old| *old != new))].concat();
    match and_more(&changed) {
        Some(changed) => format!("{changed} changed"),
        None if before.root != now.root => "the tools changed".to_owned(),
        None => match and_more(&paths(&|old, _| old.is_none())) {
            Some(found) => format!("it now finds {found}"),
            None => "its earlier run is gone, or saw other files or file times".to_owned(),
        },
    }
}
