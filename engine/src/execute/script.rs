//! Runs a stage's script in a sandbox.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, bail};
use engine_store::{Digest, Node};

use super::remote::Executor;
use super::sdks::Sdks;
use super::{Run, diagnose, jobs, root};
use crate::sandbox::layout::{BUILD, HOME, JOBSERVER, STAGES};
use crate::sandbox::{Exit, Mount, Sandbox};
use crate::sought::{self, Counters, Sought};
use crate::step::{self, Layout};
use crate::{Script, problem};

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

    let (began, work) = (SystemTime::now(), store.scratch()?);
    let out = Path::new(STAGES).join(&stage.name);
    let mut mounts = Vec::new();
    for (name, at) in
        [("build", Path::new(BUILD)), ("tmp", Path::new("/tmp")), ("home", Path::new(HOME)), ("out", &out)]
    {
        let from = work.path().join(name);
        fs::create_dir(&from)
            .and_then(|()| fs::set_permissions(&from, fs::Permissions::from_mode(0o755)))
            .with_context(|| format!("cannot create {}", from.display()))?;
        mounts.push(Mount { from, at: at.to_owned(), writable: true });
    }
    let root = root::compose(store, request, script.network.then_some(&session.host))?;
    let root_folder = match request.build {
        None => store.mountable(root)?,
        Some(tree) => std::thread::scope(|scope| {
            let copy = scope.spawn(|| store.checkout(tree, &work.path().join("build")));
            let folder = store.mountable(root);
            copy.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(folder)
        })?,
    };
    for (at, tree) in &request.mounts {
        mounts.push(Mount { from: store.mountable(*tree)?, at: at.clone(), writable: false });
    }
    // Host tools may lie in the folders that each stage gets afresh.
    for private in ["/tmp", "/dev/shm"].map(Path::new) {
        if let Some(Node::Folder(folder)) = store.find(root, private, None)? {
            for name in store.tree(folder)?.keys() {
                mounts.push(Mount {
                    from: store.mountable(folder)?.join(name),
                    at: private.join(name),
                    writable: false,
                });
            }
        }
    }

    let jobs = jobs::plan(run, script, root);
    if jobs.has_jobserver {
        mounts.push(Mount {
            from: session.budget()?.path().to_owned(),
            at: JOBSERVER.into(),
            writable: false,
        });
    }
    let unkeyed = jobs.variables.clone();
    let mut variables = request.variables.clone();
    variables.extend(unkeyed.clone());
    if script.network {
        for (name, value) in root::network_variables(&session.host) {
            variables.entry(name).or_insert(value);
        }
    }
    let sdks = Sdks::of(run);
    let (covers, root) = (sdks.mounts(root, work.path())?, sdks.over(root)?);
    let mut files = root::overrides(store, request, root)?;
    files.extend(sdks.scripts(&script.script));

    let sandbox = Sandbox {
        root: root_folder,
        mounts,
        covers,
        files,
        variables,
        network: script.network,
        may_borrow_proc: session.settings.is_on_worker,
    };
    let started = sandbox.start().or_else(|error| sdks.confirm().and(Err(error)))?;
    let counters = (!script.network).then(|| Counters::open(started.pid())).flatten();
    run.work()?;
    session.memory.watch();
    let exit = match &script.steps {
        Some(named) => {
            let writable = sandbox.mounts.iter().filter(|mount| mount.writable).map(|mount| mount.at.clone());
            let writable = writable.chain(["/dev/shm".into()]).collect();
            let layout = Layout {
                root,
                mounts: sdks.trees()?,
                pending: sdks.pending.clone(),
                writable,
                unkeyed,
                began,
            };
            step::supervise(run, &started, layout, named, script.timeout)
        }
        None => {
            run.search_for_native()?;
            started.run(script.timeout, &session.cancel, &|bytes| run.print(bytes))
        }
    };
    sdks.confirm()?;
    let exit = exit?;
    if run.log.ends_within_a_line() {
        run.print(b"\n");
    }
    if counters.is_some_and(Counters::show_an_attempt) {
        run.note_wants([Sought::Network].into());
    }
    if exit != Exit::Status(0) {
        return Ok(Err(exit));
    }
    run.note_wants(sought::in_log(&run.log.bytes(), false));

    if stage.script().is_some() {
        run.rest();
    }

    let folder = work.path().join("out");
    if request.build.is_some() {
        ["build", "tmp"].into_iter().for_each(|name| store.discard(&work.path().join(name)));
    }
    let output = store.adopt(&folder).map_err(|error| {
        let mut problem = crate::Problem::of(&error.into());
        let message = problem.message.replace(&*folder.to_string_lossy(), "$out");
        problem.message = format!("cannot store the output of stage `{}`: {message}", stage.name);
        problem
    })?;
    Ok(Ok(output))
}
