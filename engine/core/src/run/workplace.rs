//! Lays out all that a script's sandbox is made of.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use engine_sandbox::layout::{BUILD, DRIVER, HOME, JOBSERVER, RUN_SCRIPT};
use engine_sandbox::setup::{Mount, Sandbox, Trees, Way};
use engine_store::{Copied, Costless, Digest, Store};

use super::jobs::{self, Jobs};
use super::sdks::Sdks;
use super::{Run, downloads, root};
use crate::model::{Request, emulator_in};

/// In a failed stage's folder: the key that it ran under.
pub(super) const KEY: &str = "key";

/// That of the failed run whose folders are kept in this place.
pub(crate) fn failed_key(store: &Store, place: Digest) -> Option<String> {
    fs::read_to_string(store.failed(place).join(KEY)).or_miss()
}

pub(super) struct Workplace<'a> {
    pub sandbox: Sandbox<'a>,
    /// `/` as the script sees it.
    pub root: Digest,
    pub jobs: Jobs<'a>,
}

impl<'a> Workplace<'a> {
    /// The writable folders lie in `work`. Unless it `is_new`, they are there from an earlier run.
    pub fn lay_out(run: &Run<'a>, request: &Request, sdks: &Sdks, work: &Path, is_new: bool) -> Result<Self> {
        let runner = run.runner;
        let (store, out, mut mounts) = (&runner.store, request.out(), Vec::new());
        for (name, at) in [
            ("build", Path::new(BUILD)),
            ("tmp", Path::new("/tmp")),
            ("home", Path::new(HOME)),
            ("out", &out),
        ] {
            let from = work.join(name);
            if is_new {
                fs::create_dir(&from)
                    .and_then(|()| fs::set_permissions(&from, fs::Permissions::from_mode(0o755)))
                    .with_context(|| format!("cannot create {}", from.display()))?;
            }
            mounts.push(Mount { from, at: at.to_owned(), writable: true });
        }
        let root = root::compose(store, request, request.command.network.then_some(&runner.host))?;
        let way = Way::choose(store, runner.terms.is_on_worker);
        let (shown, mut covers) = match way.is_chroot() {
            true => (sdks.copied_over(root)?, Vec::new()),
            false => (root, sdks.mounts(root, work)?),
        };
        let lay_out = || Trees::lay_out(way, store, shown, &request.mounts, Some(run.place()));
        let trees = match request.build.filter(|_| is_new) {
            None => lay_out()?,
            Some(tree) => std::thread::scope(|scope| {
                let copy = scope.spawn(|| copy_source(run, way, tree, &work.join("build")));
                let trees = lay_out();
                let copied = copy.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
                *run.copied.lock().unwrap() = copied.map(Arc::new);
                trees
            })?,
        };
        let mut show = |from, at| mounts.push(Mount { from, at, writable: false });
        let jobs = jobs::plan(run, request, root);
        if jobs.has_jobserver {
            let budget = run.cluster(request).map_or_else(|| runner.budget(), |it| runner.wide_budget(it))?;
            show(budget.path().to_owned(), JOBSERVER.into());
        }
        let root = sdks.over(root)?;
        if let Some(gpu) = &request.gpu {
            gpu.libraries.iter().for_each(|(name, real)| show(real.clone(), Path::new(DRIVER).join(name)));
            covers.extend(gpu.devices.iter().map(|at| Mount {
                from: at.clone(),
                at: at.clone(),
                writable: false,
            }));
        }
        let mut files = root::overrides(store, request, root)?;
        files.extend(sdks.scripts(&request.command.script));

        let sandbox = Sandbox {
            emulator: emulator_in(&request.mounts, request.platform),
            mounts,
            covers,
            files,
            variables: variables(run, request, &jobs),
            network: request.command.network,
            may_borrow_proc: runner.terms.is_on_worker,
            may_write_proc: request.gpu.is_some(),
            arguments: RUN_SCRIPT.map(Into::into).into(),
            ..Sandbox::new(trees)
        };
        Ok(Self { sandbox, root, jobs })
    }
}

/// A chroot keeps no copy: it gives the files to another user, which changes them all.
fn copy_source(run: &Run, way: &Way, tree: Digest, folder: &Path) -> engine_store::Result<Option<Copied>> {
    let (store, manner) = (&run.runner.store, &run.manner);
    match manner.place.filter(|_| manner.keeps_copy && !way.is_chroot()) {
        Some(place) => store.checkout_as(tree, folder, place),
        None => store.checkout(tree, folder).map(|()| None),
    }
}

/// The request's, and those that are no part of its key.
pub(super) fn variables(run: &Run, request: &Request, jobs: &Jobs) -> BTreeMap<String, String> {
    let mut variables = request.variables.clone();
    variables.extend(jobs.variables.clone());
    variables.extend(downloads::usual_variables(request));
    for (name, value) in
        request.command.network.then(|| root::network_variables(&run.runner.host)).into_iter().flatten()
    {
        variables.entry(name).or_insert(value);
    }
    if let Some(gpu) = &request.gpu {
        // Before a toolkit's stub of the driver.
        let path = variables.entry("LD_LIBRARY_PATH".to_owned()).or_default();
        *path = format!("{DRIVER}:{path}").trim_end_matches(':').to_owned();
        variables.extend(gpu.variables.clone());
    }
    variables
}
