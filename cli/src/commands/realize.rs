//! `engine realize` and `engine push`.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::Result;
use engine_core::{Outcome, Problem, Session, StageFailed, Status};
use serde_json::{Map, Value, json};

use crate::arguments::{Push, Realize};
use crate::project::Project;
use crate::{editable, interrupt, outputs, report};

type Outputs = Vec<(String, PathBuf)>;

pub fn run(session: Result<Session>, set: &[(String, String)], flags: &Realize) -> Result<()> {
    reporting(session, flags.json, |session, outputs| realize(session, set, flags, outputs))
}

/// It lays out no output, so what a cache has already is not downloaded.
pub fn push(session: Result<Session>, set: &[(String, String)], flags: &Push) -> Result<()> {
    reporting(session, flags.json, |session, _| {
        session.build(&Project::new(session, set).stages(&flags.defs)?)?;
        session.check_pushes()
    })
}

fn reporting(
    session: Result<Session>,
    json: bool,
    work: impl FnOnce(&Session, &mut Outputs) -> Result<()>,
) -> Result<()> {
    let (mut outputs, mut outcomes) = (Vec::new(), Vec::new());
    let result = session.and_then(|session| {
        let result = work(&session, &mut outputs);
        outcomes = session.outcomes();
        let result = result.and(failures(&outcomes).next().map_or(Ok(()), |_| Err(StageFailed.into())));
        if interrupt::happened() { Err(Problem::new("interrupted").into()) } else { result }
    });
    if json {
        report::to_stdout(format!("{}\n", summary(&outputs, &outcomes, result.as_ref().err())))?;
    } else {
        report::to_stdout(
            outputs
                .iter()
                .flat_map(|(_, path)| [path.as_os_str().as_bytes(), b"\n"])
                .collect::<Vec<_>>()
                .concat(),
        )?;
    }
    match result {
        // The fault has been shown with its stage; only the exit status is left to give.
        Err(error) if error.is::<StageFailed>() && failures(&outcomes).any(|problem| problem.is_misuse) => {
            Err(error.context(crate::Misused))
        }
        result => result,
    }
}

fn realize(
    session: &Session,
    set: &[(String, String)],
    flags: &Realize,
    outputs: &mut Outputs,
) -> Result<()> {
    let targets = Project::new(session, set).stages(&flags.defs)?;
    if flags.dry_run {
        session.dry_run(&targets)?;
    } else {
        let paths = session.realize(&targets);
        // A wheel that fails its check is the one to debug.
        let refreshed = if interrupt::happened() { Ok(()) } else { editable::refresh(session) };
        let paths = paths?;
        refreshed?;
        outputs
            .extend(targets.iter().zip(paths).filter_map(|(stage, path)| Some((stage.name.clone(), path?))));
    }
    let is_single = targets.len() == 1;
    for (name, path) in outputs.iter().filter(|_| !interrupt::happened()) {
        if let Some(folder) = &flags.out {
            outputs::export(session, path, &if is_single { folder.clone() } else { folder.join(name) })?;
        }
        if !flags.no_link {
            let link = if is_single { "result".to_owned() } else { format!("result-{name}") };
            outputs::link(session, &session.host().folder().join(link), path)?;
        }
    }
    Ok(())
}

fn failures(outcomes: &[Outcome]) -> impl Iterator<Item = &Problem> {
    outcomes.iter().filter_map(|outcome| match &outcome.status {
        Status::Failed(problem) => Some(&**problem),
        _ => None,
    })
}

fn summary(outputs: &[(String, PathBuf)], outcomes: &[Outcome], error: Option<&anyhow::Error>) -> Value {
    let stage = |outcome: &Outcome| {
        let mut stage = json!({
            "name": outcome.stage.name,
            "status": report::status(outcome),
            "key": outcome.key.map(|key| key.to_string()),
            "digest": outcome.output().map(|digest| digest.to_string()),
            "seconds": outcome.time.as_millis() as f64 / 1000.0,
            "steps": {"run": outcome.steps.run, "reused": outcome.steps.reused},
        });
        if let Status::Failed(problem) = &outcome.status {
            stage["error"] = problem.message.as_str().into();
        }
        stage
    };
    let outputs: Map<_, _> =
        outputs.iter().map(|(name, path)| (name.clone(), path.to_string_lossy().into())).collect();
    let mut summary = Map::from_iter([
        ("outputs".to_owned(), outputs.into()),
        ("stages".to_owned(), outcomes.iter().map(stage).collect()),
    ]);
    summary.extend(error.map(|error| ("error".to_owned(), Problem::of(error).message.into())));
    summary.into()
}
