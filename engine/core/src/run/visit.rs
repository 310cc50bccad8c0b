//! A user in a request's sandbox.

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;
use engine_base::text;
use engine_sandbox::layout::{BUILD, SETUP};
use engine_sandbox::setup::{Exit, Streams};
use engine_sandbox::step;
use engine_store::Digest;

use super::sdks::Sdks;
use super::workplace::Workplace;
use super::{Listener, Manner, Run, Runner, script};
use crate::model::Request;
use crate::tools::gpu;

pub struct Visit<'a> {
    /// For a shell: a command to run instead. For a program: its arguments.
    pub arguments: Vec<OsString>,
    pub gpu: bool,
    pub network: bool,
    /// Asked when all is built.
    pub streams: &'a dyn Fn() -> Result<Streams>,
}

impl Listener for () {}

/// Gives the exit status. The writable folders are those in `kept`, or new ones, but for a `folder` at `/build`.
pub(crate) fn enter(
    runner: &Runner,
    mut request: Request,
    place: Digest,
    [kept, folder]: [Option<&Path>; 2],
    visit: &Visit,
) -> Result<i32> {
    if visit.gpu && request.gpu.is_none() {
        request.gpu = Some(gpu::find(&runner.host)?);
    }
    request.command.network = (request.command.network || visit.network) && !runner.terms.offline;
    request.downloads.take_if(|_| request.command.network);
    request.command.memory_per_job = None;
    let run = Run::new(
        runner,
        &request,
        &(),
        Manner { place: Some(place), is_for_user: true, ..Manner::default() },
    );
    let (sdks, scratch) = (Sdks::of(&runner.store, &request), runner.store.scratch()?);
    let mut sandbox =
        Workplace::lay_out(&run, &request, &sdks, kept.unwrap_or(scratch.path()), kept.is_none())?.sandbox;
    for mount in sandbox.mounts.iter_mut().filter(|it| it.at == Path::new(BUILD)) {
        mount.from = folder.unwrap_or(&mount.from).to_owned();
    }
    let prompt = text::quote(&format!("({}) \\w $ ", request.name));
    let start =
        format!("all=(\"$@\"); [ ! -f {SETUP} ] || . {SETUP}; export PS1={prompt}; exec \"${{all[@]}}\"");
    sandbox.arguments = ["/bin/bash", "-c", &start, "engine"]
        .map(OsString::from)
        .into_iter()
        .chain(visit.arguments.clone())
        .collect();
    let streams = (visit.streams)()?;
    let terminal =
        runner.host.variable("TERM").and_then(|it| it.to_str()).filter(|_| streams.is_own_terminal);
    sandbox.variables.extend(terminal.map(|it| ("TERM".to_owned(), it.to_owned())));
    sandbox.streams = Some(streams);
    let started = sandbox.start()?;

    // The script's own job, as in a build.
    let _slot = runner.budget()?.try_take();
    let exit =
        script::answering(&run, &started, || step::attend(&runner.store, &runner.cancel, &started, &|_| {}));
    run.desk.iter().try_for_each(|desk| desk.settle(false).map(drop))?;
    Ok(match exit? {
        Exit::Status(status) => status,
        Exit::TimedOut(_) => unreachable!("it has no time limit"),
    })
}
