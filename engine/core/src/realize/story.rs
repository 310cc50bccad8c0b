//! Why each stage was built: the changes since its last success, kept beside its result.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use bincode::{Decode, Encode};
use engine_sandbox::step::Report;
use engine_store::{Costless, Store, Table};

use super::journal::Journal;
use crate::keying::{Inputs, Places};
use crate::model::{Ingredients, Key, Outcome, Stage};
use crate::results;
use crate::results::changes::{Change, Subject, between};

/// By the key. It serves messages, never reuse.
const STORIES: Table<Story> = Table::new("story-1");

/// One run of a stage.
#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct Story {
    /// Since 1970.
    pub ended: Duration,
    pub time: Duration,
    /// About how long it takes with no step reused.
    whole_time: Duration,
    /// Whether the store had no earlier result of the stage.
    pub is_first: bool,
    pub changes: Vec<Change>,
    /// If only other stages' outputs had changed: the stage at the start of that chain, and its change.
    pub root_cause: Option<(String, Change)>,
    /// Each step that ran, and why.
    pub steps: Vec<(String, String)>,
    pub reused_steps: u32,
    /// No ingredients, but what shapes them: options and the versions of pinned packages.
    options: BTreeMap<String, String>,
    packages: BTreeMap<String, String>,
}

impl Story {
    /// The story of a run that is about to start.
    pub(crate) fn begin(inputs: &Inputs, journal: &Journal, stage: &Stage, now: &Ingredients) -> Self {
        let options = journal.options.lock().unwrap().clone();
        let packages =
            inputs.packages_of(stage).or_miss().into_iter().flatten().map(|it| (it.name, it.version));
        let mut story = Self { is_first: true, options, packages: packages.collect(), ..Self::default() };
        let Some(before) = results::last_ingredients(&inputs.store, stage.place()) else { return story };
        let found = between(&inputs.store, Some(&Places::new(inputs, stage)), &before, now);
        if let Some(last) = inputs.store.peek(&STORIES, before.key().0) {
            let mut compare = |kind, old: &BTreeMap<String, String>, new: &BTreeMap<String, String>| {
                for name in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
                    let [old, new] = [old, new].map(|it| it.get(name).map(String::as_str));
                    story.changes.extend((old != new).then(|| Change::of(kind, name, old, new)));
                }
            };
            // An edited file is no option's doing.
            if found.iter().any(|it| it.kind != Subject::File) {
                let is_in_both =
                    |name: &String| last.options.contains_key(name) && story.options.contains_key(name);
                let [old, new] = [&last.options, &story.options]
                    .map(|all| all.clone().into_iter().filter(|(name, _)| is_in_both(name)).collect());
                compare(Subject::Option, &old, &new);
            }
            compare(Subject::Package, &last.packages, &story.packages);
            story.whole_time = last.whole_time;
            let root = |change: &Change| {
                let maker =
                    stage.dependencies().into_iter().find(|it| Some(&it.name) == change.stage.as_ref())?;
                // An older result was not made by what has happened since.
                let theirs = Self::of(&inputs.store, journal.outcome(maker)?.key?)
                    .filter(|it| it.ended > last.ended)?;
                theirs.root_cause.or(theirs
                    .changes
                    .into_iter()
                    .find(|it| it.stage.is_none())
                    .map(|it| (maker.name.clone(), it)))
            };
            story.root_cause =
                found.iter().all(|it| it.stage.is_some()).then(|| found.iter().find_map(root)).flatten();
        }
        story.changes.extend(found);
        Self { is_first: false, ..story }
    }

    pub(super) fn end(&self, store: &Store, key: Key, time: Duration, report: &Report) {
        let story = Self {
            ended: SystemTime::UNIX_EPOCH.elapsed().or_miss().unwrap_or_default(),
            time,
            whole_time: if report.counts.reused == 0 { time } else { time.max(self.whole_time) },
            steps: report.reasons.clone(),
            reused_steps: report.counts.reused,
            ..self.clone()
        };
        store.set(&STORIES, key.0, &story).or_do_without();
    }

    pub(crate) fn of(store: &Store, key: Key) -> Option<Self> {
        store.peek(&STORIES, key.0)
    }

    /// About how much longer the stage would have taken with no reuse, if that is known.
    pub fn time_saved(store: &Store, outcome: &Outcome) -> Duration {
        let story = outcome.output().and(outcome.key).and_then(|key| Self::of(store, key));
        story.map_or(Duration::ZERO, |it| it.whole_time.saturating_sub(outcome.time))
    }
}
