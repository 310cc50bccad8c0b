//! Runs a request's script on a Remote Execution API cluster.
//!
//! The protocol promises nothing of paths, users, host names or file times, and clusters differ in all
//! of them. So the action's command is engine itself (`program`), which makes the usual sandbox on the
//! `worker`. Trees travel as plain files that are named by their digests (`inputs`, `outputs`).
//!
//! ```text
//! in:  job, program/{engine, its libraries}, trees/TREE/PART/DIGEST
//! out: result/report, result/DIGEST
//! ```

mod inputs;
mod job;
mod outputs;
mod program;
mod worker;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bazel_remote_apis::google::protobuf;
use engine_base::{Cancel, Host, Problem, problem};
use engine_sandbox::namespaces::Exit;
use engine_sandbox::processor;
use engine_sandbox::step::Audience;
use prost::Message;

use self::inputs::Inputs;
use self::job::{Ending, Job, RESULT, Report};
use self::program::Program;
pub use self::worker::{WORKER_ARGUMENT, work};
use super::{Ended, Run};
use crate::model::{Event, Request, Warning};
use crate::net::Endpoint;
use crate::net::retry::Fault;
use crate::reapi::{Client, TOO_LONG, api};

/// How many transfers one stage has under way.
const AT_ONCE: usize = 4;
/// The worker keeps a stage's `timeout` itself. The cluster is asked for this much more, to lay out and store files.
const MARGIN: Duration = Duration::from_secs(300);

/// The user's settings for a cluster.
#[derive(Clone)]
pub struct Cluster {
    pub endpoint: Endpoint,
    pub platform: BTreeMap<String, String>,
    /// How many stages it is given at once.
    pub jobs: usize,
}

pub(crate) struct Executor {
    client: Client,
    platform: BTreeMap<String, String>,
    /// Whether actions must ask for another user than the cluster's usual one.
    avoids_root: AtomicBool,
    pub jobs: usize,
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
            inputs: Inputs::default(),
            program: OnceLock::new(),
        })
    }

    /// `None` if the script has to run on this machine after all.
    pub(super) fn run(&self, run: &Run, request: &Request) -> Result<Option<Ended>> {
        run.announce();
        let send = || {
            self.send(run, request).with_context(|| {
                format!("the executor {} cannot build stage `{}`", self.client.name(), request.name)
            })
        };
        let mut report = send()?;
        if matches!(report.ending, Ending::BareRoot) {
            self.avoids_root.store(true, Ordering::Relaxed);
            report = send()?;
        }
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
            Ending::Output(output) => Ok(Ok(output)),
            Ending::Status(status) => Ok(Err(Exit::Status(status))),
            Ending::TimedOut(limit) => Ok(Err(Exit::TimedOut(limit))),
            Ending::BareRoot => Err(problem!(
                "the executor {} runs actions as a root who may not make a sandbox",
                self.client.name()
            )
            .hint("have it run them as another user, or give them CAP_SETFCAP")),
            Ending::Fault { message, hints } => {
                let problem = problem!("on the executor {}: {message}", self.client.name());
                Err(hints.into_iter().fold(problem, Problem::hint))
            }
        };
        run.print(&report.log);
        run.report().is_native |= report.tuned_to.is_some();
        run.report().wants.extend(report.wants);
        *run.unlisted.lock().unwrap() = report.unlisted;
        run.is_remote.store(request.builtin.is_none(), Ordering::Relaxed);
        Ok(Some(ended?))
    }

    fn send(&self, run: &Run, request: &Request) -> Result<Report> {
        let (store, client) = (&run.runner.store, &self.client);
        let capabilities = client.retrying(|| client.capabilities())?;
        if !capabilities.executes {
            bail!(
                problem!("it runs no actions").hint("a server that only stores goes in `--cache`").misuse()
            );
        }
        let program = self.program.get_or_init(|| Program::find(store).map_err(|it| Problem::of(&it)));
        let program = program.as_ref().map_err(Problem::clone)?;
        let job =
            Job::new(request, run.desk.as_ref().map(|desk| desk.gather()).transpose()?.unwrap_or_default());
        let (mut is_repeat, mut margin) = (false, MARGIN);
        let result = client.retrying(|| {
            // The cluster may have dropped an input, and not every server says so in the same way.
            let recheck = std::mem::replace(&mut is_repeat, true);
            let root = self.inputs.send(client, run, program, &job, recheck)?;
            let command = self.command(program).encode_to_vec();
            let limit = request.command.timeout.map(|limit| limit.saturating_add(margin).as_secs());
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
            client.execute(&action, left_running).map_err(|fault| match fault {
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
