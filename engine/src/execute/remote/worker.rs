//! engine as an action's command: it runs one script in the usual sandbox, with a store that lasts as long.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use engine_store::{Costless, Store};
use rayon::prelude::*;

use super::job::{self, Ending, JOB, Job, REPORT, RESULT, Report, TREES};
use crate::execute::{Run, script};
use crate::sandbox::Exit;
use crate::{Action, Cancel, Event, Host, Origin, Problem, Session, Settings, Stage, processor};

/// With this as its only argument, the binary calls [`work`].
pub const WORKER_ARGUMENT: &str = "--as-remote-action";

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

    let jobs = std::thread::available_parallelism().or_miss().map_or(1, usize::from);
    let settings = Settings { jobs, offline: true, is_on_worker: true, ..Settings::default() };
    let (host, cancel) = (Host::new([], std::env::current_dir()?), Arc::new(Cancel::new()?));
    let session = Session::new(store, host, settings, [cancel.clone(), cancel], move |event| {
        if let Event::Output(_, line) = event {
            print(line);
        }
    })?;
    let name = job.name.clone();
    let (script, request) = job.open();
    let stage = Stage::new(&name, Origin::default(), Action::Script(script))?;
    let run = Run::new(&session, &stage, &request, None);

    fs::create_dir_all(RESULT)?;
    let ending = match script::run_here(&run, stage.script().context("the stage has no script")?) {
        Ok(Ok(output)) => {
            for digest in job::pieces(&session.store, output)?.into_keys() {
                let path = Path::new(RESULT).join(digest.to_string());
                session.store.write_blob(digest, &fs::File::create(&path)?, &path)?;
            }
            Ending::Output(output)
        }
        Ok(Err(Exit::Status(status))) => Ending::Status(status),
        Ok(Err(Exit::TimedOut(limit))) => Ending::TimedOut(limit),
        Err(error) => fault(Problem::of(&error)),
    };
    let (log, wants) = (run.log.bytes(), run.wants.lock().unwrap().clone());
    let report = Report { ending, log, wants, tuned_to: run.is_native().then(|| *processor::IDENTITY) };
    fs::write(Path::new(RESULT).join(REPORT), job::encode(&report)?).context("cannot write the report")
}

fn fault(Problem { message, mut hints, is_damage, .. }: Problem) -> Ending {
    if is_damage {
        hints.push("the cluster gave the worker a damaged input; have its storage checked".to_owned());
    }
    // Since Linux 5.12, only a root that has CAP_SETFCAP may map itself into a user namespace.
    if message.contains("uid_map") && nix::unistd::geteuid().is_root() {
        return Ending::BareRoot;
    }
    Ending::Fault { message, hints }
}
