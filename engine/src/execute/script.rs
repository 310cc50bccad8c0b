//! Runs a stage's script in a sandbox.

use std::fs;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Result, bail};
use engine_store::{Costless, Digest};

use super::remote::Executor;
use super::sdks::Sdks;
use super::workplace::{self, Workplace};
use super::{Run, diagnose, weak};
use crate::sandbox::Exit;
use crate::sought::{self, Counters, Sought};
use crate::step::{self, Layout, Mode};
use crate::{Problem, Script, problem, results};

/// The output, or how the script failed.
pub(super) type Ended = Result<Digest, Exit>;

pub(super) fn run(run: &Run, script: &Script) -> Result<Digest> {
    let Run { session, stage, request, .. } = *run;
    let executor = session.executor.as_ref().filter(|_| Executor::takes(script, request));
    let ended = match executor.map(|it| it.run(run, script)).transpose()?.flatten() {
        Some(ended) => ended,
        None => run_here(run, script)?,
    };
    let output = ended.map_err(|exit| diagnose::failure(run, exit))?;
    run.note_wants(sought::hollowness(session, script, request, output, &run.log.bytes())?);
    match &script.output_hash {
        Some(expected) if !expected.eq_ignore_ascii_case(&output.to_string()) => {
            let mut problem = problem!(
                "the output of stage `{}` does not have the digest in its `output_hash`",
                stage.name
            );
            problem.excerpt = vec![format!("expected {expected:?}"), format!("   found \"{output}\"")];
            bail!(problem.hint("if you trust this output, put the digest that was found in `output_hash`"))
        }
        _ => Ok(output),
    }
}

pub(super) fn run_here(run: &Run, script: &Script) -> Result<Ended> {
    let Run { session, stage, request, .. } = *run;
    let store = &session.store;
    if script.network && session.settings.offline {
        bail!(
            problem!("stage `{}` needs the network, and `--offline` forbids it", stage.name)
                .hint("realise it once without `--offline`")
        );
    }
    if request.weak.is_some() {
        return weak::run(run, script);
    }

    let work = store.scratch()?;
    let exit = run_in(run, script, work.path())?;
    if let Some(rehearsal) = &run.rehearsal {
        rehearsal.lock().unwrap().work = Some(work);
        return Ok(if exit == Exit::Status(0) { Ok(engine_store::empty_folder()) } else { Err(exit) });
    }
    if exit != Exit::Status(0) {
        if let Some(key) = run.keeps_failure.filter(|_| stage.script().is_some())
            && fs::write(work.path().join(workplace::KEY), key.to_string()).is_ok()
        {
            store.keep_failed(work.path(), results::place(stage)).or_do_without();
        }
        return Ok(Err(exit));
    }
    if request.build.is_some() {
        ["build", "tmp"].into_iter().for_each(|name| store.discard(&work.path().join(name)));
    }
    take_output(run, &work.path().join("out")).map(Ok)
}

fn run_in(run: &Run, script: &Script, work: &Path) -> Result<Exit> {
    let (session, began, sdks) = (run.session, SystemTime::now(), Sdks::of(run));
    let Workplace { sandbox, root, jobs } = Workplace::lay_out(run, script, &sdks, work, true)?;
    let started = sandbox.start().or_else(|error| sdks.confirm().and(Err(error)))?;
    let counters = (!script.network).then(|| Counters::open(started.pid())).flatten();
    run.work()?;
    session.memory.watch();
    let steps = match script.steps.as_deref().filter(|_| run.mode != Mode::Off) {
        Some(named) => {
            let writable = sandbox.mounts.iter().filter(|mount| mount.writable).map(|mount| mount.at.clone());
            let writable = writable.chain(["/dev/shm".into()]).collect();
            let (mounts, pending, unkeyed) = (sdks.trees()?, sdks.pending.clone(), jobs.variables.clone());
            Some((Layout { root, mounts, pending, writable, unkeyed, began }, named))
        }
        None => None,
    };
    let exit = step::supervise(run, &started, work, steps, script.timeout);
    sdks.confirm()?;
    let exit = exit?;
    if counters.is_some_and(Counters::show_an_attempt) {
        run.note_wants([Sought::Network].into());
    }
    wind_up(run, exit);
    Ok(exit)
}

/// Call this when the script has ended.
pub(super) fn wind_up(run: &Run, exit: Exit) {
    if run.log.ends_within_a_line() {
        run.print(b"\n");
    }
    if exit == Exit::Status(0) {
        run.note_wants(sought::in_log(&run.log.bytes(), false));
        if run.stage.script().is_some() {
            run.rest();
        }
    }
}

pub(super) fn take_output(run: &Run, folder: &Path) -> Result<Digest> {
    run.session.store.adopt(folder).map_err(|error| {
        let mut problem = Problem::of(&error.into());
        let message = problem.message.replace(&*folder.to_string_lossy(), "$out");
        problem.message = format!("cannot store the output of stage `{}`: {message}", run.stage.name);
        problem.into()
    })
}
