//! engine as an action's command: it runs one script, or one step, in the usual sandbox.
//!
//! Its store lasts as long as the action, unless the worker has a folder in which to keep one.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use engine_base::{Cancel, Cause, Host, Problem};
use engine_sandbox::setup::Exit;
use engine_sandbox::{processor, step};
use engine_store::{Costless, Digest, Policy, Roots, Store, Table};
use rayon::prelude::*;

use super::job::{self, Ending, JOB, Job, REPORT, RESULT, Report, TREES};
use crate::model::Events;
use crate::results::downloads;
use crate::run::downloads::Unpinned;
use crate::run::{Listener, Manner, Run, Runner, Terms, script};

/// With this as its only argument, the binary calls [`work`].
pub const WORKER_ARGUMENT: &str = "--as-remote-action";

/// The worker's owner makes this folder, or does not.
const LASTING_STORE: &str = "/var/cache/engine";
const LARGEST_STORE: u64 = 30 << 30;
/// The trees of which the store has every piece.
const WHOLE: Table<Digest> = Table::new("worker-tree-1");

struct Printer(fn(&str));

impl Listener for Printer {
    fn line(&self, line: &str) {
        self.0(line);
    }
}

/// Does the job in the current folder, and passes each line of the log to `print` as well.
pub fn work(print: fn(&str)) -> Result<()> {
    let job: Job = job::decode(&fs::read(JOB).context("cannot read the job")?)?;
    let temporary =
        || tempfile::Builder::new().prefix("engine-").tempdir().or_else(|_| tempfile::tempdir_in("."));
    let lasts = nix::unistd::access(LASTING_STORE, nix::unistd::AccessFlags::W_OK).is_ok();
    let folder = (!lasts).then(temporary).transpose().context("cannot create a temporary folder")?;
    let store = Arc::new(Store::open(folder.as_ref().map_or(LASTING_STORE.as_ref(), |it| it.path()))?);

    let report = match take_trees(&store, &job, lasts)? {
        true => run(&store, job, Printer(print), lasts)?,
        false => Report::new(Ending::LacksTree, lasts),
    };
    fs::create_dir_all(RESULT)?;
    for tree in report.trees() {
        for digest in job::pieces(&store, tree)?.into_keys() {
            let path = Path::new(RESULT).join(digest.to_string());
            store.write_blob(digest, &fs::File::create(&path)?, &path)?;
        }
    }
    if lasts && store.has_outgrown(Some(LARGEST_STORE)) {
        let policy = Policy { max_size: Some(LARGEST_STORE / 10 * 9), ..Policy::default() };
        store.collect(policy, Roots::default).or_do_without();
    }
    fs::write(Path::new(RESULT).join(REPORT), job::encode(&report)?).context("cannot write the report")
}

fn mark(tree: Digest) -> Digest {
    Digest::of_fields("worker's tree", [tree])
}

fn folder_of(tree: Digest) -> std::path::PathBuf {
    Path::new(TREES).join(tree.to_string())
}

/// Gives whether the store has all that the job needs.
fn take_trees(store: &Store, job: &Job, lasts: bool) -> Result<bool> {
    let import = |tree| {
        let files = walkdir::WalkDir::new(folder_of(tree)).follow_links(true).min_depth(2).into_iter();
        files.collect::<Result<Vec<_>, _>>()?.par_iter().try_for_each(|file| {
            // Some clusters lay inputs out as links.
            let path = if file.path_is_symlink() { &file.path().canonicalize()? } else { file.path() };
            anyhow::Ok(store.import_file(path).map(drop)?)
        })
    };
    for tree in job.trees().into_iter().filter(|it| store.get(&WHOLE, mark(*it)).is_none()) {
        // Another action may be at it.
        let _claim = store.claim(mark(tree))?;
        if store.get(&WHOLE, mark(tree)).is_some() {
            continue;
        } else if !folder_of(tree).exists() {
            return Ok(false);
        } else if lasts {
            // The mark may have been taken from it for a damaged file.
            store.grow_wary();
        }
        import(tree)?;
        store.set(&WHOLE, mark(tree), &tree)?;
    }
    job.own_trees().into_iter().try_for_each(import).map(|()| true)
}

fn run(store: &Arc<Store>, mut job: Job, printer: Printer, lasts: bool) -> Result<Report> {
    for (answers, tree) in &job.downloaded {
        downloads::keep(store, *answers, *tree)?;
    }
    job.steps.map(|tree| step::unbundle(store, tree, true)).transpose()?;
    let (trees, is_errand) = (job.trees(), job.errand.is_some());
    let manner = Manner {
        given: Some(std::mem::take(&mut job.history)),
        errand: job.errand.take(),
        ..Manner::default()
    };

    let jobs = std::thread::available_parallelism().or_miss().map_or(1, usize::from);
    let terms = Terms { jobs, offline: true, is_on_worker: true, ..Terms::default() };
    let (host, cancel) = (Host::new([], std::env::current_dir()?), Arc::new(Cancel::new()?));
    let runner = Runner::new(store.clone(), host, cancel, Events(Arc::new(|_| {})), terms);
    let request = job.open();
    let run = Run::new(&runner, &request, &printer, manner);
    let ended =
        if is_errand { run.rehearse().map(|(exit, _)| Err(exit)) } else { script::run_here(&run, &request) };
    let ending = match ended {
        Ok(Ok(output)) => Ending::Output(output),
        Ok(Err(Exit::Status(status))) => Ending::Status(status),
        Ok(Err(Exit::TimedOut(limit))) => Ending::TimedOut(limit),
        Err(error) if error.is::<Unpinned>() => Ending::Unpinned,
        Err(error) if lasts && Problem::of(&error).is_damage() => {
            trees.iter().try_for_each(|tree| store.remove(&WHOLE, mark(*tree)))?;
            Ending::LacksTree
        }
        Err(error) => fault(Problem::of(&error)),
    };
    let seen = std::mem::take(&mut *run.report());
    Ok(Report {
        log: run.log.bytes(),
        wants: seen.wants,
        unlisted: run.unlisted.lock().unwrap().clone(),
        tuned_to: seen.is_native.then(|| *processor::IDENTITY),
        steps: step::bundle(store, &seen.unsent, &seen.history)?,
        history: seen.history,
        counts: seen.counts,
        ..Report::new(ending, lasts)
    })
}

fn fault(Problem { message, mut hints, cause, .. }: Problem) -> Ending {
    if cause == Some(Cause::Damage) {
        hints.push("the cluster gave the worker a damaged input; have its storage checked".to_owned());
    }
    // Since Linux 5.12, only a root that has CAP_SETFCAP may map itself into a user namespace.
    if cause == Some(Cause::UserMap) && nix::unistd::geteuid().is_root() {
        return Ending::BareRoot;
    }
    Ending::Fault { message, hints }
}
