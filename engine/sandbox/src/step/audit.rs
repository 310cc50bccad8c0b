//! Compares a step's real run with the stored one that would have been replayed.

use std::collections::BTreeMap;

use super::path::show;
use super::replay::Replay;
use super::stored::{Recorded, Step, What};
use super::{Spec, WrongStep};

/// These files and folders hold temporary names or times, and so differ in every run.
const LOGS: &str = "CMakeOutput.log CMakeError.log CMakeConfigureLog.yaml .ninja_log config.log \
    meson-info meson-logs meson-private";

/// The run keeps the first difference.
pub(super) fn compare(spec: &Spec, label: &str, replay: &Replay, run: &Recorded) {
    let (stored, real) = (&replay.step, &run.step);
    let [before, now] = [stored, real].map(outputs);
    let is_log = |path: &[u8]| {
        path.split(|byte| *byte == b'/').any(|name| LOGS.split(' ').any(|it| it.as_bytes() == name))
    };
    let file =
        before.keys().chain(now.keys()).find(|path| before.get(*path) != now.get(*path) && !is_log(path));
    // CMake prints how long it took.
    let is_timed = before.keys().any(|path| path.ends_with(b"/CMakeCache.txt"));
    if file.is_some() || replay.has_failed != run.has_failed || (stored.printed != real.printed && !is_timed)
    {
        let file = file.map(|path| show(path).into_owned());
        spec.report().wrong_step.get_or_insert(WrongStep { label: label.to_owned(), file });
    }
}

fn outputs(step: &Step) -> BTreeMap<&[u8], Option<(&What, u32)>> {
    let removed = step.removed.iter().map(|path| (&path[..], None));
    removed.chain(step.made.iter().map(|made| (&made.path[..], Some((&made.what, made.mode))))).collect()
}
