//! Why each stage was built: the `changes` since its last success, kept beside its result.

mod changes;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use bincode::{Decode, Encode};
use engine_store::Table;

pub use self::changes::{Change, Subject};
pub(crate) use self::changes::{and_more, between, describe, differences, summary};
use crate::execute::Run;
use crate::key::Ingredients;
use crate::places::Places;
use crate::realize::Task;
use crate::{Key, Outcome, Session, Stage, Status, StepCounts, results};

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

pub struct Explanation {
    /// As in a dry run.
    pub outcome: Outcome,
    /// Of the result that is there, or else of the last one.
    pub story: Option<Story>,
    /// For a stage that is missing: what has changed since. `None` if it has never been built.
    pub pending: Option<Vec<Change>>,
}

impl Story {
    /// The story of a run that is about to start.
    pub(crate) fn begin(session: &Session, stage: &Stage, now: &Ingredients) -> Self {
        let options = session.options.lock().unwrap().clone();
        let packages =
            session.packages_of(stage).unwrap_or_default().into_iter().map(|it| (it.name, it.version));
        let mut story = Self { is_first: true, options, packages: packages.collect(), ..Self::default() };
        let Some(before) = results::last_ingredients(&session.store, stage) else { return story };
        let found = between(&session.store, Some(&Places::new(session, stage)), &before, now);
        if let Some(last) = session.store.peek(&STORIES, before.key().0) {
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
                let theirs = session.story(session.key_of(maker)?).filter(|it| it.ended > last.ended)?;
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

    pub(crate) fn end(self, run: &Run, key: Key) {
        let (time, StepCounts { reused, .. }) = (run.time(), run.steps());
        let story = Self {
            ended: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            time,
            whole_time: if reused == 0 { time } else { time.max(self.whole_time) },
            steps: std::mem::take(&mut run.reasons.lock().unwrap()),
            reused_steps: reused,
            ..self
        };
        let _ = run.session.store.set(&STORIES, key.0, &story);
    }
}

impl Session {
    /// Each option's value is kept with the stages that are built.
    pub fn note_option(&self, name: &str, value: String) {
        self.options.lock().unwrap().insert(name.to_owned(), value);
    }

    pub(crate) fn story(&self, key: Key) -> Option<Story> {
        self.store.peek(&STORIES, key.0)
    }

    /// For the targets and all that they need. It builds nothing.
    pub fn explain(&self, targets: &[Arc<Stage>]) -> Result<Vec<Explanation>> {
        self.dry_run(targets)?;
        let explain = |outcome: Outcome| {
            let stage = &outcome.stage;
            let last = results::last_ingredients(&self.store, stage);
            let key =
                outcome.key.filter(|_| outcome.output().is_some()).or(last.as_ref().map(Ingredients::key));
            let pending = match (&outcome.status, outcome.key, last) {
                (Status::Missing, Some(_), Some(_)) => Some(Task::new(self, stage)?.story().changes),
                (_, _, last) => last.map(|_| Vec::new()),
            };
            Ok(Explanation { story: key.and_then(|key| self.story(key)), pending, outcome })
        };
        self.outcomes().into_iter().map(explain).collect()
    }

    /// About how much longer the stage would have taken with no reuse, if that is known.
    pub fn time_saved(&self, outcome: &Outcome) -> Duration {
        let story = outcome.output().and(outcome.key).and_then(|key| self.story(key));
        story.map_or(Duration::ZERO, |it| it.whole_time.saturating_sub(outcome.time))
    }
}
