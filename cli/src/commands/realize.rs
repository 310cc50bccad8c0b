//! `engine realize` and `engine push`.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;
use engine_base::Problem;
use engine_core::inspect::{Inspector, Invocation};
use engine_core::keying::Inputs;
use engine_core::model::{Outcome, Stage, Status};
use engine_core::realize::{Effort, Session, StageFailed};
use engine_core::results::roots;
use serde_json::{Map, Value, json};

use crate::arguments::{Arguments, Push, Realize};
use crate::project::Project;
use crate::timing::{self, Trace};
use crate::watch::Observer;
use crate::{editable, interrupt, outputs, report, session, summary};

type Outputs = Vec<(String, PathBuf)>;

pub fn run(arguments: &Arguments, flags: &Realize, seen: Observer) -> Result<()> {
    let (trace, began) = (flags.trace.as_ref().map(|_| Arc::new(Trace::new())), SystemTime::now());
    let listener = trace.clone();
    let session = session::open(arguments, move |event| listener.iter().for_each(|it| it.note(event)));
    reporting(session, flags.json, |session, outputs| {
        let mut project = Project::new(session, &arguments.common.set);
        project.effort = if flags.dry_run { Effort::Quick } else { Effort::All };
        let targets = project.stages(&flags.defs);
        let invocation = || Invocation { files: project.files(), is_release: flags.release, began };
        let result =
            targets.as_ref().ok().map(|targets| realize(session, targets, flags, &invocation, outputs));
        seen(session, targets.as_deref().ok());
        let trace = flags.trace.as_ref().zip(trace);
        let written = trace.map_or(Ok(()), |(file, trace)| outputs::write(file, &trace.text()));
        targets.and(result.unwrap_or(Ok(()))).and(written)
    })
}

/// It lays out no output, so what a cache has already is not downloaded.
pub fn push(session: Result<Arc<Session>>, set: &[(String, String)], flags: &Push) -> Result<()> {
    reporting(session, flags.json, |session, _| {
        session.build(&Project::new(session, set).stages(&flags.defs)?)?;
        session.check_pushes()
    })
}

fn reporting(
    session: Result<Arc<Session>>,
    json: bool,
    work: impl FnOnce(&Session, &mut Outputs) -> Result<()>,
) -> Result<()> {
    let (mut outputs, mut outcomes, mut sends_steps) = (Vec::new(), Vec::new(), false);
    let result = session.and_then(|session| {
        let result = work(&session, &mut outputs);
        outcomes = session.outcomes();
        sends_steps = session.settings.cluster.as_ref().is_some_and(|it| it.takes_steps);
        if !interrupt::happened() {
            if result.is_ok()
                && let Some(line) = timing::summary(&session.inputs.store, &outcomes)
            {
                report::to_stderr(&line);
            }
            super::gc::tidy(&session);
        }
        let result = result.and(failures(&outcomes).next().map_or(Ok(()), |_| Err(StageFailed.into())));
        if interrupt::happened() { Err(Problem::new("interrupted").into()) } else { result }
    });
    if json {
        report::line_to_stdout(summary(&outputs, &outcomes, sends_steps, result.as_ref().err()))?;
    } else {
        let lines = outputs.iter().map(|(_, path)| [path.as_os_str().as_bytes(), b"\n"].concat());
        report::to_stdout(lines.collect::<Vec<_>>().concat())?;
    }
    match result {
        // The fault has been shown with its stage; only the exit status is left to give.
        Err(error) if error.is::<StageFailed>() && failures(&outcomes).any(|problem| problem.is_misuse) => {
            Err(crate::Exit(2).into())
        }
        result => result,
    }
}

fn realize(
    session: &Session,
    targets: &[Arc<Stage>],
    flags: &Realize,
    invocation: &dyn Fn() -> Invocation,
    outputs: &mut Outputs,
) -> Result<()> {
    let (inspector, Inputs { store, host, events, .. }) = (Inspector::new(session), &session.inputs);
    let check = || if flags.release { inspector.check_release(targets, &invocation().files) } else { Ok(()) };
    session.check_rebuilds(targets)?;
    check()?;
    if flags.dry_run {
        return session.dry_run(targets);
    }
    let paths = session.realize(targets);
    if !interrupt::happened() {
        summary::of_releases(session, targets)?;
    }
    // A wheel that fails its check is the one to debug.
    let refreshed =
        if interrupt::happened() { Ok(()) } else { editable::refresh(&session.inputs, &session.outcomes()) };
    let paths = paths?;
    refreshed?;
    // A file may have been saved between the first check and its import.
    check()?;
    let built: Vec<_> = targets.iter().zip(paths).filter_map(|(stage, path)| Some((stage, path?))).collect();
    outputs.extend(built.iter().map(|(stage, path)| (stage.name.clone(), path.clone())));
    // Before the copies, which would make the work tree dirty.
    let file = flags.provenance.as_ref().filter(|_| outputs.len() == targets.len());
    let provenance = file.map(|_| inspector.provenance(targets, &invocation())).transpose()?;

    let (is_single, mut links) = (targets.len() == 1, Vec::new());
    for (stage, path) in built.into_iter().filter(|_| !interrupt::happened()) {
        let name = &stage.name;
        if let Some(folder) = &flags.out {
            outputs::export(store, &path, &if is_single { folder.clone() } else { folder.join(name) })?;
        }
        if !flags.no_link {
            let link =
                host.folder().join(if is_single { "result".to_owned() } else { format!("result-{name}") });
            outputs::link(store, events, &link, &path)?;
            links.push((stage, link));
        }
    }
    roots::note_needs(store, &session.outcomes(), &links)?;
    file.zip(provenance).map_or(Ok(()), |(file, text)| outputs::write(file, &text))
}

fn failures(outcomes: &[Outcome]) -> impl Iterator<Item = &Problem> {
    outcomes.iter().filter_map(|outcome| match &outcome.status {
        Status::Failed(problem) => Some(&**problem),
        _ => None,
    })
}

fn summary(
    outputs: &[(String, PathBuf)],
    outcomes: &[Outcome],
    sends_steps: bool,
    error: Option<&anyhow::Error>,
) -> Value {
    let stage = |outcome: &Outcome| {
        let mut stage = json!({
            "name": outcome.stage.name,
            "status": report::status(outcome),
            "key": outcome.key.map(|key| key.to_string()),
            "digest": outcome.output().map(|digest| digest.to_string()),
            "seconds": outcome.time.as_millis() as f64 / 1000.0,
            "steps": {"run": outcome.steps.run, "reused": outcome.steps.reused},
        });
        let steps = outcome.steps;
        if sends_steps {
            stage["steps"]["remote"] = steps.remote.into();
        }
        if steps.parts_run + steps.parts_reused > 0 {
            stage["parts"] = json!({"run": steps.parts_run, "reused": steps.parts_reused});
        }
        if outcome.is_weak {
            stage["hermetic"] = false.into();
        }
        if let Status::Failed(problem) = &outcome.status {
            stage["error"] = problem.message.as_str().into();
        }
        stage
    };
    let outputs: Map<_, Value> =
        outputs.iter().map(|(name, path)| (name.clone(), path.to_string_lossy().into())).collect();
    let mut summary = json!({"outputs": outputs, "stages": outcomes.iter().map(stage).collect::<Value>()});
    if let Some(error) = error {
        summary["error"] = Problem::of(error).message.into();
    }
    summary
}
