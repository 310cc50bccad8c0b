//! Builds each stage again, in another store and with no reuse, and compares.
//!
//! Every stage gets the stored results of its inputs, so each difference is that stage's own doing.
//! `inside` opens the files that differ, and `cause` guesses what made them differ.

mod cause;
pub(crate) mod inside;

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use engine_base::parallel::in_parallel;
use engine_base::{Problem, problem};
use engine_sandbox::step::{Mode, WrongStep};
use engine_store::{Costless, Digest, Node, Store, Supplier};

pub use self::cause::Cause;
use self::cause::Circumstances;
use self::inside::Comparison;
use super::Inspector;
use crate::cache::{Caches, is_promised};
use crate::model::{Event, Outcome, Request, Stage};
use crate::realize::{Narrator, StageFailed, Story, failure};
use crate::results::changes::{describe, differences};
use crate::results::downloads::{self, SharedDownloads};
use crate::run::{Manner, Run, Runner, Terms};

/// A zip file counts time in steps of two seconds.
const APART: Duration = Duration::from_millis(2100);
const MOST_FILES: usize = 50;
/// Larger files are not opened.
const LARGEST: u64 = 1 << 30;

#[derive(serde::Serialize)]
pub struct Difference {
    /// The file, and then each member or section on the way to the difference.
    pub path: Vec<String>,
    pub detail: String,
    pub cause: Option<Cause>,
}

pub enum Verdict {
    Same,
    /// With the first stored step that is not what a real run gives, if there is one.
    Differs(Vec<Difference>, Option<WrongStep>),
    /// The second build failed.
    Failed(Problem),
    /// It needs the network, and `--offline` forbids it.
    Skipped,
}

pub struct Verification {
    /// Each stage after those that it needs, and whether its first result came from a shared cache.
    pub stages: Vec<(Arc<Stage>, bool, Verdict)>,
    /// How the published file differs from the one that was built again.
    pub against: Option<Vec<Difference>>,
}

/// Gives the second store the blobs of the first.
struct Lender {
    first: Store,
    caches: Arc<Caches>,
}

impl Supplier for Lender {
    fn supply(&self, store: &Store, missing: &[Digest]) {
        let absent: Vec<_> =
            missing.iter().copied().filter(|it| !self.first.blob_path(*it).exists()).collect();
        if !absent.is_empty() {
            self.caches.supply(&self.first, &absent);
        }
        missing.iter().for_each(|blob| drop(store.borrow(&self.first, *blob)));
    }

    fn has_any(&self, _: &Store) -> bool {
        true
    }
}

impl SharedDownloads for Lender {
    fn download(&self, store: &Store, answers: Digest, address: &str) -> Option<Digest> {
        downloads::find(&self.first, answers).or_else(|| self.caches.download(store, answers, address))
    }
}

impl Inspector<'_> {
    /// Realises the targets first. `against` is a file that one of them should have given.
    pub fn verify(&self, targets: &[Arc<Stage>], against: Option<&Path>) -> Result<Verification> {
        let read = |path: &Path| {
            std::fs::read(path).map_err(|it| problem!("cannot read {}: {it}", path.display()).misuse())
        };
        let published = against.map(|path| anyhow::Ok((path, read(path)?))).transpose()?;
        self.session.healing(|| {
            // The stages that the definition read have shaped the targets.
            let all: Vec<_> = self.realized().map(|it| it.stage).chain(targets.to_vec()).collect();
            self.session.pass(&all)?;
            all.iter().try_for_each(|it| self.inputs.output(it).map(drop)).ok_or(StageFailed)?;
            let outcomes: Vec<_> = self.realized().collect();
            let own = published.as_ref().map(|(path, _)| self.counterpart(targets, path)).transpose()?;

            let (folder, jobs) = (self.store.scratch()?, self.session.settings.jobs);
            let store = Store::open(folder.path())?;
            let lender = Arc::new(Lender {
                first: Store::open(self.store.root())?,
                caches: self.session.caches.clone(),
            });
            store.set_supplier(lender.clone());
            let terms = Terms {
                jobs: jobs + 1,
                executor: None,
                shared: Some(lender),
                ..self.session.runner.terms.clone()
            };
            let second = self.runner(store.into(), self.inputs.events.clone(), terms);
            let stores = [self.store.root(), second.store.root()].map(|it| it.to_string_lossy().into_owned());
            let circumstances = Circumstances { jobs: [jobs, jobs + 1], stores };

            let again =
                in_parallel(&outcomes, jobs + 1, |_, outcome| self.again(&second, outcome, &circumstances))?;
            let against = own.zip(published.as_ref()).map(|((stage, name), (_, bytes))| {
                let at = outcomes.iter().position(|it| it.stage.is_same(stage)).ok_or(StageFailed)?;
                let (_, rebuilt) = again[at];
                let output = rebuilt.or(outcomes[at].output()).ok_or(StageFailed)?;
                let Some(Node::File { digest, .. }) = second.store.find(output, name.as_ref(), None)? else {
                    bail!(problem!("the second build of stage `{}` has no {name}", stage.name));
                };
                let mut comparison = Comparison::new(&circumstances);
                comparison.files(vec![name], [bytes, &second.store.read(digest)?]);
                Ok(comparison.found)
            });
            let against = against.transpose()?;
            let stages = outcomes.into_iter().zip(again).map(|(outcome, (verdict, _))| {
                let is_downloaded = outcome.key.is_some_and(|key| is_promised(self.store, key.0));
                (outcome.stage, is_downloaded, verdict)
            });
            Ok(Verification { stages: stages.collect(), against })
        })
    }

    /// The target's file that has the published one's name; else the only file, or the only wheel.
    fn counterpart<'a>(&self, targets: &'a [Arc<Stage>], published: &Path) -> Result<(&'a Stage, String)> {
        let mut all = Vec::new();
        for stage in targets {
            let output = self.inputs.output(stage).ok_or(StageFailed)?;
            all.extend(self.store.leaves(output)?.into_iter().map(|(path, _)| (stage, path)));
        }
        let tests: [&dyn Fn(&Path) -> bool; 2] =
            [&|it| it.file_name() == published.file_name(), &|it| it.extension() == published.extension()];
        let only = |test: &&dyn Fn(&Path) -> bool| {
            <[_; 1]>::try_from(Vec::from_iter(all.iter().filter(|(_, it)| test(it)))).ok()
        };
        let [(stage, path)] = tests.iter().find_map(only).ok_or_else(|| {
            problem!("no one file of the output is named like {}", published.display())
                .hint("name the stage that makes it")
                .misuse()
        })?;
        Ok((stage, path.to_string_lossy().into_owned()))
    }

    /// Also gives the second output.
    fn again(
        &self,
        second: &Runner,
        outcome: &Outcome,
        circumstances: &Circumstances,
    ) -> Result<(Verdict, Option<Digest>)> {
        let (stage, first) = (&outcome.stage, outcome.output().context("the stage has no result")?);
        let say =
            |verb, detail: &str| self.inputs.events.emit(Event::Tools { verb, name: &stage.name, detail });
        let (request, narrator) = (self.inputs.request(stage)?, Narrator::new(self.inputs, stage));
        let needs_network =
            request.builtin.as_ref().map_or(request.command.network, |it| it.recipe.needs_network());
        if self.session.settings.offline && needs_network {
            say("unchecked", "it needs the network");
            return Ok((Verdict::Skipped, None));
        }
        let story = outcome.key.and_then(|key| Story::of(self.store, key));
        let age = story.map_or(APART, |it| (SystemTime::UNIX_EPOCH + it.ended).elapsed().unwrap_or_default());
        self.inputs.cancel.sleep(APART.saturating_sub(age))?;

        let run = Run::new(second, &request, &narrator, Manner { mode: Mode::Off, ..Manner::default() });
        let output = match run.execute().map_err(|it| failure(self.session, second, stage, &run, &it)) {
            Ok(output) => output,
            Err(problem) if problem.is_damage() || problem.is_misuse || self.inputs.cancel.is_set() => {
                bail!(problem)
            }
            Err(problem) => {
                say("failed", "");
                return Ok((Verdict::Failed(problem), None));
            }
        };
        say(if output == first { "same" } else { "differs" }, &format!("{:5.1} s", run.time().as_secs_f64()));
        if output == first {
            return Ok((Verdict::Same, Some(output)));
        }
        let differences = compare(&second.store, [first, output], circumstances)?;
        Ok((Verdict::Differs(differences, self.audit(stage, &request)), Some(output)))
    }

    /// Builds the stage once more, beside this store's steps. If that fails, the difference is still told.
    fn audit(&self, stage: &Stage, request: &Request) -> Option<WrongStep> {
        request.command.steps.as_ref()?;
        let manner = Manner { mode: Mode::Audit, place: Some(stage.place()), ..Manner::default() };
        let narrator = Narrator::new(self.inputs, stage);
        let run = Run::new(&self.session.runner, request, &narrator, manner);
        run.rehearse().or_do_without();
        run.report().wrong_step.take()
    }
}

fn compare(store: &Store, trees: [Digest; 2], circumstances: &Circumstances) -> Result<Vec<Difference>> {
    let (mut paths, mut comparison) = (Vec::new(), Comparison::new(circumstances));
    store.gather_tree(trees[0])?;
    differences(store, trees, Path::new(""), MOST_FILES, &mut paths);
    let mut strays = [Vec::new(), Vec::new()];
    for (path, nodes) in paths {
        let name = path.to_string_lossy().into_owned();
        match nodes {
            [
                Some(Node::File { digest: one, size: ..LARGEST, .. }),
                Some(Node::File { digest: other, size: ..LARGEST, .. }),
            ] if one != other => {
                comparison.files(vec![name], [&store.read(one)?, &store.read(other)?]);
            }
            [Some(one), Some(other)] => {
                let is_link = matches!(one, Node::Link(_));
                comparison.texts(vec![name], [&describe(&one), &describe(&other)], is_link);
            }
            [one, _] => strays[usize::from(one.is_none())].push(name),
        }
    }
    comparison.strays(&[], strays);
    Ok(comparison.found)
}
