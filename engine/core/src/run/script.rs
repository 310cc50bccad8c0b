//! Runs a request's script in a sandbox.

use std::fs;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, bail};
use engine_base::{Problem, problem};
use engine_sandbox::layout::PROXY_PORT;
use engine_sandbox::setup::{Exit, Started};
use engine_sandbox::sought::{self, Sought};
use engine_sandbox::step::{self, Audience, Layout, Mode, Spec};
use engine_store::{Costless, Digest, Scratch};

use super::downloads::{self, Desk, Door};
use super::remote::Errands;
use super::sdks::Sdks;
use super::workplace::{self, Workplace};
use super::{Ended, Run, ScriptFailed, native, root, scout, weak};
use crate::model::{Event, Request, Warning};

/// Each time that a step is crowded out of the memory, its kin are given half as much again.
const MOST_TRIES: u32 = 16;

/// `request` is the run's own, or that with a command of its recipe's.
pub(super) fn run(run: &Run, request: &Request) -> Result<Digest> {
    let sent = run.runner.executor_for(request).map(|it| it.run(run, request)).transpose()?.flatten();
    let output = sent.map_or_else(|| run_here(run, request), Ok)?.map_err(ScriptFailed)?;
    if let Some(expected) = request.command.output_hash.as_ref().filter(|_| !request.command.accepts(output))
    {
        let mut problem =
            problem!("the output of stage `{}` does not have the digest in its `output_hash`", request.name);
        problem.excerpt = vec![format!("expected {expected:?}"), format!("   found \"{output}\"")];
        bail!(problem.hint("if you trust this output, put the digest that was found in `output_hash`"))
    }
    Ok(output)
}

pub(super) fn run_here(run: &Run, request: &Request) -> Result<Ended> {
    if request.weak.is_some() {
        return weak::run(run, request);
    }
    let (store, (exit, work)) = (&run.runner.store, run_afresh(run, request)?);
    if exit != Exit::Status(0) {
        scout::find_addresses(run, request);
        if let Some(key) = run.manner.keeps_failure.filter(|_| request.builtin.is_none())
            && fs::write(work.path().join(workplace::KEY), key.to_string()).is_ok()
        {
            store.keep_failed(work.path(), run.place()).or_do_without();
        }
        return Ok(Err(exit));
    }
    if let Some(copied) = run.copied.lock().unwrap().take() {
        store.keep_spare(&work.path().join("build"), &copied).or_do_without();
    }
    if request.build.is_some() {
        ["build", "tmp"].into_iter().for_each(|name| store.discard(&work.path().join(name)));
    }
    take_output(run, &work.path().join("out")).map(Ok)
}

/// Also gives the writable folders, as the script left them.
pub(super) fn run_afresh(run: &Run, request: &Request) -> Result<(Exit, Scratch)> {
    run.settled(|| {
        let mut tries = 1..MOST_TRIES;
        loop {
            let (work, was_hasty) = (run.runner.store.scratch()?, run.report().was_hasty);
            let exit = run_in(run, request, work.path());
            let is_hopeful = !matches!(exit, Ok(Exit::TimedOut(_))) && !run.runner.cancel.is_set();
            let was_crowded = std::mem::take(&mut run.report().was_crowded);
            if run.report().was_hasty != was_hasty {
                let note = format!("{}: it runs again, and ninja gets no head start", request.name);
                run.runner.events.emit(Event::Note(&note));
            } else if was_crowded && is_hopeful && tries.next().is_some() {
                run.runner.events.warn(Warning::Crowded(&request.name));
            } else {
                return Ok((exit?, work));
            }
            run.log.clear();
            run.report().counts.reused = 0;
        }
    })
}

/// Does the work while engine answers the sandbox's downloads, if it has any.
pub(super) fn answering<T>(run: &Run, started: &Started, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let Some(desk) = &run.desk else { return work() };
    let listener = started.listen(PROXY_PORT).context("cannot listen for the stage's downloads")?;
    Door {
        listener,
        desk,
        login: None,
        admits: &|it| started.admits(it),
        stop: &|| started.signal(libc::SIGKILL),
    }
    .open(work)
}

/// The writable folders are made in `work`.
fn run_in(run: &Run, request: &Request, work: &Path) -> Result<Exit> {
    check_network(run, request)?;
    let (Run { runner, manner, .. }, command) = (run, &request.command);
    let (began, sdks) = (SystemTime::now(), Sdks::of(&runner.store, request));
    let Workplace { mut sandbox, root, mut jobs } = Workplace::lay_out(run, request, &sdks, work, true)?;
    if let Some(errand) = &manner.errand {
        jobs.variables = errand.set_up(&runner.store, &mut sandbox, work)?;
    }
    let started = sandbox.start().or_else(|error| sdks.confirm(run).and(Err(error)))?;

    run.work()?;
    runner.room.watch();
    let errands = run
        .cluster(request)
        .map(|it| Errands::new(it, run, request, &started.mounts, &jobs, began))
        .transpose()?;
    let steps = match command.steps.as_deref().filter(|_| manner.mode != Mode::Off) {
        Some(named) => {
            let writable = started.mounts.iter().filter(|mount| mount.writable).map(|mount| mount.at.clone());
            let writable = writable.chain(["/dev/shm".into()]).collect();
            let (mounts, pending, unkeyed) = (sdks.trees()?, sdks.pending.clone(), jobs.variables.clone());
            let (pinned, arch) = (request.pinned.clone(), request.platform.arch());
            let for_proxy = downloads::usual_variables(request);
            let interpreters = root::interpreter_folders(&runner.store, request, root)?;
            Some((
                Layout {
                    root,
                    mounts,
                    pinned,
                    arch,
                    emulator: started.emulator.clone(),
                    pending,
                    writable,
                    unkeyed,
                    for_proxy,
                    interpreters,
                    began,
                    copied: run.copied.lock().unwrap().clone(),
                },
                named,
            ))
        }
        None => None,
    };
    let attempts = || started.counters.attempts();
    let spec = Spec {
        name: &request.name,
        place: run.place(),
        mode: manner.mode,
        timeout: command.timeout,
        work,
        lists_compiles: manner.lists_compiles,
        store: &runner.store,
        cancel: &runner.cancel,
        budget: &runner.budget()?,
        room: &runner.room,
        minds_memory: jobs.memory.is_none(),
        cluster: errands.as_ref().map(|it| (it as _, &it.budget)),
        given: manner.given.as_ref(),
        audience: run,
        proxy: run.desk.as_ref().map(|desk| desk as _),
        refusals: &|| attempts().all() + run.desk.as_ref().map_or(0, Desk::refusals),
        report: &run.report,
    };
    let exit = answering(run, &started, || step::supervise(&spec, &started, steps));
    run.report().was_crowded &= spec.minds_memory;
    sdks.confirm(run)?;
    let attempts = attempts();
    run.report().wants.extend((attempts.outward > 0).then_some(Sought::Network));
    run.report().was_refused = attempts.all() > 0;
    wind_up(run, request, exit?)
}

pub(super) fn check_network(run: &Run, request: &Request) -> Result<()> {
    if request.command.network && run.runner.terms.offline {
        bail!(
            problem!("stage `{}` needs the network, and `--offline` forbids it", request.name)
                .hint("realise it once without `--offline`")
        );
    }
    Ok(())
}

/// Call this when the script has ended.
pub(super) fn wind_up(run: &Run, request: &Request, exit: Exit) -> Result<Exit> {
    if run.log.ends_within_a_line() {
        run.print(b"\n");
    }
    if exit == Exit::Status(0) {
        let mut report = run.report();
        report.wants.extend(sought::in_log(&run.log.bytes(), false));
        report.is_native |= !report.saw_commands && native::is_asked_for(&run.runner.store, request)?;
        if request.builtin.is_none() {
            run.hold(None);
        }
    }
    Ok(exit)
}

pub(super) fn take_output(run: &Run, folder: &Path) -> Result<Digest> {
    run.runner.store.adopt(folder).map_err(|error| {
        let mut problem = Problem::of(&error.into());
        let message = problem.message.replace(&*folder.to_string_lossy(), "$out");
        problem.message = format!("cannot store the output of stage `{}`: {message}", run.request.name);
        problem.into()
    })
}
