//! engine as an action's command: it runs one script in the usual sandbox, with a store that lasts as long.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use engine_base::{Cancel, Cause, Host, Problem};
use engine_sandbox::namespaces::Exit;
use engine_sandbox::processor;
use engine_store::{Costless, Store};
use rayon::prelude::*;

use super::job::{self, Ending, JOB, Job, REPORT, RESULT, Report, TREES};
use crate::model::Events;
use crate::results::downloads;
use crate::run::downloads::Unpinned;
use crate::run::{Listener, Manner, Run, Runner, Terms, script};

/// With this as its only argument, the binary calls [`work`].
pub const WORKER_ARGUMENT: &str = "--as-remote-action";

struct Printer(fn(&str));

impl Listener for Printer {
    fn line(&self, line: &str) {
        self.0(line);
    }
}

/// Does the job in the current folder, and passes each line of the log to `print` as well.
pub fn work(print: fn(&str)) -> Result<()> {
    let job: Job = job::decode(&fs::read(JOB).context("cannot read the job")?)?;
    let temporary = || tempfile::Builder::new().prefix("engine-").tempdir();
    let folder =
        temporary().or_else(|_| tempfile::tempdir_in(".")).context("cannot create a temporary folder")?;
    let store = Store::open(folder.path())?;
    let files = walkdir::WalkDir::new(TREES).follow_links(true).min_depth(3).into_iter();
    files.collect::<Result<Vec<_>, _>>()?.par_iter().try_for_each(|file| {
        // Some clusters lay inputs out as links.
        let path = if file.path_is_symlink() { &file.path().canonicalize()? } else { file.path() };
        anyhow::Ok(store.import_file(path).map(drop)?)
    })?;

    for (answers, tree) in &job.downloaded {
        downloads::keep(&store, *answers, *tree)?;
    }

    let jobs = std::thread::available_parallelism().or_miss().map_or(1, usize::from);
    let terms = Terms { jobs, offline: true, is_on_worker: true, ..Terms::default() };
    let (host, cancel) = (Host::new([], std::env::current_dir()?), Arc::new(Cancel::new()?));
    let runner = Runner::new(store.into(), host, cancel, Events(Arc::new(|_| {})), terms);
    let (request, listener) = (job.open(), Printer(print));
    let run = Run::new(&runner, &request, &listener, Manner::default());

    fs::create_dir_all(RESULT)?;
    let ending = match script::run_here(&run, &request) {
        Ok(Ok(output)) => {
            for digest in job::pieces(&runner.store, output)?.into_keys() {
                let path = Path::new(RESULT).join(digest.to_string());
                runner.store.write_blob(digest, &fs::File::create(&path)?, &path)?;
            }
            Ending::Output(output)
        }
        Ok(Err(Exit::Status(status))) => Ending::Status(status),
        Ok(Err(Exit::TimedOut(limit))) => Ending::TimedOut(limit),
        Err(error) if error.is::<Unpinned>() => Ending::Unpinned,
        Err(error) => fault(Problem::of(&error)),
    };
    let (log, wants) = (run.log.bytes(), run.report().wants.clone());
    let unlisted = run.unlisted.lock().unwrap().clone();
    let report = Report {
        ending,
        log,
        wants,
        unlisted,
        tuned_to: run.report().is_native.then(|| *processor::IDENTITY),
    };
    fs::write(Path::new(RESULT).join(REPORT), job::encode(&report)?).context("cannot write the report")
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
