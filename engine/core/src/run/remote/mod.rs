//! Runs a request's script on a Remote Execution API cluster, or its steps as `errands`.
//!
//! The protocol promises nothing of paths, users, host names or file times, and clusters differ in all
//! of them. So the action's command is engine itself (`program`), which makes the usual sandbox on the
//! `worker`. Trees travel as plain files that are named by their digests (`inputs`, `outputs`).
//!
//! ```text
//! in:  job, program/{engine, its libraries}, trees/TREE/PART/DIGEST
//! out: result/report, result/DIGEST
//! ```

mod errands;
mod inputs;
mod job;
mod outputs;
mod program;
mod snapshot;
mod worker;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use bazel_remote_apis::google::protobuf;
use engine_base::{Cancel, Host, Problem, problem};
use engine_sandbox::processor;
use engine_sandbox::setup::Exit;
use engine_sandbox::step::{self, Audience, History, Mode, StepCounts};
use engine_store::{Costless, Digest, Table};
use prost::Message;

pub(super) use self::errands::Errands;
pub(crate) use self::errands::Sent;
use self::inputs::Inputs;
use self::job::{Ending, Job, RESULT, Report};
use self::program::Program;
pub use self::worker::{WORKER_ARGUMENT, work};
use super::{Ended, Run};
use crate::model::{Event, Request, Warning};
use crate::net::Endpoint;
use crate::net::retry::Fault;
use crate::reapi::{Client, TOO_LONG, Wait, api};

/// How many transfers one stage has under way.
const AT_ONCE: usize = 4;
/// The worker keeps a stage's `timeout` itself. The cluster is asked for this much more, to lay out and store files.
const MARGIN: Duration = Duration::from_secs(300);

/// By an executor's address: whether the worker of its last action keeps trees.
const KEEPS_TREES: Table<bool> = Table::new("executor-keeps-1");

/// The user's settings for a cluster.
#[derive(Clone)]
pub struct Cluster {
    pub endpoint: Endpoint,
    pub platform: BTreeMap<String, String>,
    /// How many actions it is given at once.
    pub jobs: usize,
    /// Whether those are steps, and not whole stages.
    pub takes_steps: bool,
}

pub(crate) struct Executor {
    client: Client,
    platform: BTreeMap<String, String>,
    /// Whether actions must ask for another user than the cluster's usual one.
    avoids_root: AtomicBool,
    pub jobs: usize,
    /// When it last failed to run a step.
    failed_at: Mutex<Option<Instant>>,
    inputs: Inputs,
    program: OnceLock<Result<Program, Problem>>,
}

impl Executor {
    pub fn new(cluster: &Cluster, host: &Host, cancel: &Arc<Cancel>) -> Result<Self> {
        Ok(Self {
            client: Client::new(&cluster.endpoint, host, cancel)?,
            platform: cluster.platform.clone(),
            avoids_root: false.into(),
            jobs: cluster.jobs,
            failed_at: Mutex::default(),
            inputs: Inputs::default(),
            program: OnceLock::new(),
        })
    }

    /// `None` if the script has to run on this machine after all.
    pub(super) fn run(&self, run: &Run, request: &Request) -> Result<Option<Ended>> {
        run.announce();
        let store = &run.runner.store;
        let send = || {
            let mut job = Job::new(
                request,
                run.desk.as_ref().map(|desk| desk.gather()).transpose()?.unwrap_or_default(),
            );
            if run.manner.mode == Mode::On {
                job.give(store, History::load(store, run.place()))?;
            }
            let report = self.exchange(run, &job, &|_| false)?;
            report.steps.map(|tree| step::unbundle(store, tree, true)).transpose()?;
            anyhow::Ok(report)
        };
        let report = send().with_context(|| {
            format!("the executor {} cannot build stage `{}`", self.client.name(), request.name)
        })?;
        report.history.save(store, run.place());
        let ended = match report.ending {
            Ending::Output(_) if report.tuned_to.is_some_and(|it| it != *processor::IDENTITY) => {
                run.runner.events.warn(Warning::NativeOnExecutor(&request.name));
                return Ok(None);
            }
            Ending::Unpinned => {
                let note =
                    format!("{}: it needs a new pin for a download, so it is built here", request.name);
                run.runner.events.emit(Event::Note(&note));
                return Ok(None);
            }
            Ending::Output(output) => Ok(output),
            Ending::Status(status) => Err(Exit::Status(status)),
            Ending::TimedOut(limit) => Err(Exit::TimedOut(limit)),
            Ending::BareRoot | Ending::LacksTree | Ending::Fault { .. } => Err(Exit::Status(1)),
        };
        run.print(&report.log);
        let mut own = run.report();
        own.is_native |= report.tuned_to.is_some();
        own.wants.extend(report.wants);
        own.note_kept(&report.history.steps());
        (own.counts, own.history) =
            (StepCounts { remote: report.counts.run, ..report.counts }, report.history);
        *run.unlisted.lock().unwrap() = report.unlisted;
        run.is_remote.store(request.builtin.is_none(), Ordering::Relaxed);
        self.check(&report.ending).map(|()| Some(ended))
    }

    /// Fails if the worker could not do its part.
    fn check(&self, ending: &Ending) -> Result<()> {
        let name = self.client.name();
        bail!(match ending {
            Ending::BareRoot =>
                problem!("the executor {name} runs actions as a root who may not make a sandbox")
                    .hint("have it run them as another user, or give them CAP_SETFCAP"),
            Ending::LacksTree => problem!("on the executor {name}: a worker's store is damaged")
                .hint("empty the folder that its actions see as /var/cache/engine"),
            Ending::Fault { message, hints } =>
                hints.iter().fold(problem!("on the executor {name}: {message}"), |problem, hint| problem
                    .hint(hint.clone())),
            _ => return Ok(()),
        })
    }

    /// Sends the job as often as it takes to learn what the workers need.
    fn exchange(&self, run: &Run, job: &Job, gives_up: &dyn Fn(Wait) -> bool) -> Result<Report> {
        let (store, key) = (&run.runner.store, Digest::of(self.client.name().as_bytes()));
        let keeps_trees = store.peek(&KEEPS_TREES, key).unwrap_or(false);
        // A worker may lack a tree, and then find another damaged.
        let (mut is_lean, mut has_changed_user, mut repeats) = (keeps_trees, false, 0..2);
        loop {
            let report = self.send(run, job, is_lean, gives_up)?;
            match report.ending {
                Ending::BareRoot if !std::mem::replace(&mut has_changed_user, true) => {
                    self.avoids_root.store(true, Ordering::Relaxed)
                }
                Ending::LacksTree if repeats.next().is_some() => is_lean = false,
                _ => {
                    if report.keeps_trees != keeps_trees {
                        store.put(&KEEPS_TREES, key, &report.keeps_trees).or_do_without();
                    }
                    return Ok(report);
                }
            }
        }
    }

    /// An action that `is_lean` comes without the stage's trees.
    fn send(&self, run: &Run, job: &Job, is_lean: bool, gives_up: &dyn Fn(Wait) -> bool) -> Result<Report> {
        let request = run.request;
        let (store, client) = (&run.runner.store, &self.client);
        let capabilities = client.retrying(|| client.capabilities())?;
        if !capabilities.executes {
            bail!(
                problem!("it runs no actions").hint("a server that only stores goes in `--cache`").misuse()
            );
        }
        let program = self.program.get_or_init(|| Program::find(store).map_err(|it| Problem::of(&it)));
        let program = program.as_ref().map_err(Problem::clone)?;
        let mut trees = job.own_trees();
        trees.extend(job.trees().into_iter().filter(|_| !is_lean));
        let (mut is_repeat, mut margin) = (false, MARGIN);
        let result = client.retrying(|| {
            // The cluster may have dropped an input, and not every server says so in the same way.
            let recheck = std::mem::replace(&mut is_repeat, true);
            let root = self.inputs.send(client, run, program, job, trees.clone(), recheck)?;
            let command = self.command(program).encode_to_vec();
            let limit = job.command.timeout.map(|limit| limit.saturating_add(margin).as_secs());
            let action = api::Action {
                command_digest: Some(capabilities.function.of(&command)),
                input_root_digest: Some(root),
                timeout: limit
                    .map(|it| protobuf::Duration { seconds: it.min(i64::MAX as u64) as i64, nanos: 0 }),
                // Results are shared by signed caches alone, and some servers would keep a failure.
                do_not_cache: true,
                platform: Some(self.platform()),
                ..Default::default()
            };
            let blobs = [action.encode_to_vec(), command].map(|it| (capabilities.function.of(&it), it));
            let action = blobs[0].0.clone();
            client.write(blobs.into())?;
            let left_running = || {
                if run.runner.cancel.is_set() {
                    run.runner.events.warn(Warning::NotCancelled(&request.name))
                }
            };
            client.execute(&action, left_running, gives_up).map_err(|fault| match fault {
                Fault::Lasting(problem) if problem.hints == [TOO_LONG] && !margin.is_zero() => {
                    margin = Duration::ZERO;
                    Fault::Passing(problem, None)
                }
                other => other,
            })
        })?;
        outputs::receive(client, run, &result)
    }

    fn platform(&self) -> api::Platform {
        let mut all = self.platform.clone();
        // BuildBox has this property. It is not sent unless needed, since a server may refuse one that it lacks.
        if self.avoids_root.load(Ordering::Relaxed) {
            all.entry("unixUID".to_owned()).or_insert_with(|| "1000".to_owned());
        }
        let properties = all.into_iter().map(|(name, value)| api::platform::Property { name, value });
        api::Platform { properties: properties.collect() }
    }

    #[expect(deprecated, reason = "servers before version 2.2 read only these fields")]
    fn command(&self, program: &Program) -> api::Command {
        api::Command {
            arguments: program.arguments.clone(),
            output_paths: vec![RESULT.to_owned()],
            output_directories: vec![RESULT.to_owned()],
            platform: Some(self.platform()),
            ..Default::default()
        }
    }
}

/// Tells of a transfer, unless it is one of the many that steps make.
fn tell(run: &Run, event: Event) {
    if !run.runner.terms.sends_steps {
        run.runner.events.emit(event);
    }
}
