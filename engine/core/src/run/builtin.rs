//! Runs a built-in action's recipe.

use std::fs;

use anyhow::{Context, Result};
use engine_sandbox::sought::Sought;
use engine_sandbox::step::Audience;
use engine_store::Digest;

use super::{Run, Runner, script};
use crate::model::{Builtin, Command, Event, Job, Request};

pub(super) fn run(run: &Run, builtin: &Builtin) -> Result<Digest> {
    let (Runner { store, host, cancel, events, terms, .. }, request) = (run.runner, run.request);
    run.work()?;
    let (out, scratch, budget) = (store.scratch()?, store.scratch()?, run.runner.budget()?);
    let trees = builtin.contents.iter().map(|tree| store.mountable(*tree)).collect::<Result<Vec<_>, _>>()?;
    let script = |text: &str| {
        let command = Command { script: format!("exec > \"$out/printed\"\n{text}"), ..Command::default() };
        let output = script::run(run, &Request { command, ..request.clone() })?;
        fs::read_to_string(store.mountable(output)?.join("printed"))
            .context("cannot read what the script printed")
    };
    let log = |line: &str| run.print(format!("{line}\n").as_bytes());
    let job = Job {
        out: out.path(),
        scratch: scratch.path(),
        trees: &trees,
        libraries: &builtin.libraries,
        platform: request.platform,
        store,
        events,
        host,
        offline: terms.offline,
        cancel,
        log: &log,
        warn: &|warning| {
            log(&warning.to_string());
            run.report().wants.insert(Sought::Caveat(warning.to_string()));
        },
        spare_slot: &|| budget.try_take(),
        progress: &|done, total| events.emit(Event::Progress(&request.name, done, total)),
        script: &script,
    };
    let ran = builtin.recipe.run(&job).inspect_err(|error| log(&format!("{error:#}")));
    ran.with_context(|| format!("stage `{}` failed", request.name))?;
    Ok(store.adopt(out.path())?)
}
