//! Compares a step's real run with the stored one that would have been replayed.

use std::collections::BTreeMap;

use super::stored::{Step, What};
use super::world::show;
use crate::execute::Run;

/// A stored step whose output is not what a real run gives.
#[derive(Clone, serde::Serialize)]
pub struct WrongStep {
    pub label: String,
    /// The first file that differs. With none, what it printed differs.
    pub file: Option<String>,
}

/// The run keeps the first difference.
pub(super) fn compare(run: &Run, label: &str, stored: &Step, real: &Step) {
    let [before, now] = [stored, real].map(outputs);
    // These logs name temporary folders, and so differ in every run.
    let is_log = |path: &[u8]| {
        ["/CMakeOutput.log", "/CMakeError.log", "/CMakeConfigureLog.yaml", "/.ninja_log"]
            .iter()
            .any(|name| path.ends_with(name.as_bytes()))
    };
    let file =
        before.keys().chain(now.keys()).find(|path| before.get(*path) != now.get(*path) && !is_log(path));
    // CMake prints how long it took.
    let is_timed = before.keys().any(|path| path.ends_with(b"/CMakeCache.txt"));
    if file.is_some() || (stored.printed != real.printed && !is_timed) {
        let file = file.map(|path| show(path).into_owned());
        run.wrong_step.get_or_init(|| WrongStep { label: label.to_owned(), file });
    }
}

fn outputs(step: &Step) -> BTreeMap<&[u8], Option<(&What, u32)>> {
    let removed = step.removed.iter().map(|path| (&path[..], None));
    removed.chain(step.made.iter().map(|made| (&made.path[..], Some((&made.what, made.mode))))).collect()
}
