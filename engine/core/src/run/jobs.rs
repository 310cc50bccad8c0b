//! How a stage is told how many jobs it may run.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::Ordering;

use engine_sandbox::layout::JOBSERVER;
use engine_sandbox::step::Mode;
use engine_store::{Costless, Digest, Node, Store};

use super::Run;
use super::memory::Reservation;
use crate::model::Request;

pub(super) struct Jobs<'a> {
    /// None of them is in the key.
    pub variables: BTreeMap<String, String>,
    pub has_jobserver: bool,
    pub memory: Option<Reservation<'a>>,
}

pub(super) fn plan<'a>(run: &Run<'a>, request: &Request, root: Digest) -> Jobs<'a> {
    let runner = run.runner;
    let cluster = run.cluster(request);
    let all = cluster.map_or(runner.terms.jobs, |it| it.jobs);
    // While a stage is traced, each command of its make or ninja waits for a slot, whatever their `-j`.
    let is_weak = request.weak.is_some();
    let has_steps = request.command.steps.is_some() && run.manner.mode != Mode::Off;
    let rivals = if is_weak || has_steps { 1 } else { runner.runnable.load(Ordering::Relaxed).max(1) };
    let mut count = all.div_ceil(rivals);
    let memory = request.command.memory_per_job.filter(|_| cluster.is_none()).map(|each| {
        // The stage that holds the memory may be waiting for a slot.
        run.hold(None);
        runner.memory.reserve(count, each)
    });
    count = memory.as_ref().map_or(count, |memory| memory.jobs);
    let mut tools =
        ["make", "gmake", "ninja"].iter().filter_map(|name| request.programs.get(*name)).peekable();
    let has_jobserver = memory.as_ref().is_none_or(|memory| memory.jobs == all)
        && !is_weak
        && !request.variables.contains_key("MAKEFLAGS")
        && tools.peek().is_some()
        && tools.all(|path| takes_a_named_pipe(&runner.store, request, root, path.as_ref()));
    let mut variables = BTreeMap::from(["JOBS", "MAX_JOBS"].map(|name| (name.to_owned(), count.to_string())));
    if request.programs.contains_key("cargo") && !has_jobserver {
        variables.insert("CARGO_BUILD_JOBS".to_owned(), count.to_string());
    }
    // The commands of an nvcc that is a step wait for slots too, so its wrapper may let it start many.
    if request.programs.contains_key("nvcc") && has_steps && !is_weak && !run.manner.is_for_user {
        variables.insert("ENGINE_NVCC_THREADS".to_owned(), "16".to_owned());
    }
    match has_jobserver {
        true => {
            variables.insert("MAKEFLAGS".to_owned(), format!(" -j{all} --jobserver-auth=fifo:{JOBSERVER}"))
        }
        // CMake passes this on as `-j`, which would turn a jobserver off.
        false => variables.insert("CMAKE_BUILD_PARALLEL_LEVEL".to_owned(), count.to_string()),
    };
    variables.retain(|name, _| !request.variables.contains_key(name));
    Jobs { variables, has_jobserver, memory }
}

/// An older make aborts on such a jobserver. Only programs that take one hold its prefix.
fn takes_a_named_pipe(store: &Store, request: &Request, root: Digest, program: &Path) -> bool {
    let (at, tree) = request.tree_at(program, root);
    match store.find(tree, program.strip_prefix(at).or_miss().unwrap_or(program), Some(at)) {
        Ok(Some(Node::File { digest, .. })) => {
            store.read(digest).or_miss().is_some_and(|bytes| memchr::memmem::find(&bytes, b"fifo:").is_some())
        }
        _ => false,
    }
}
