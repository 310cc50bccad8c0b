//! From an action's result to the worker's report, and to the stage's output in the store.

use std::fs::File;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, bail};
use engine_base::parallel::in_parallel;
use engine_base::problem;
use engine_sandbox::step::Audience;
use engine_store::{Costless, Digest};
use prost::Message;

use super::AT_ONCE;
use super::job::{self, LARGEST_MESSAGE, Piece, REPORT, RESULT, Report};
use crate::model::{Event, Platform};
use crate::reapi::{Client, Fetched, api};
use crate::run::Run;

pub(super) fn receive(client: &Client, run: &Run, result: &api::ActionResult) -> Result<Report> {
    let folder = result.output_directories.iter().find(|it| it.path == RESULT && result.exit_code == 0);
    let files = match folder.map(|it| (&it.tree_digest, &it.root_directory_digest)) {
        Some((Some(tree), _)) => api::Tree::decode(&read(client, tree)?[..])?.root.unwrap_or_default().files,
        Some((_, Some(root))) => api::Directory::decode(&read(client, root)?[..])?.files,
        _ => Vec::new(),
    };
    let Some(report) = files.iter().find(|it| it.name == REPORT).and_then(|it| it.digest.as_ref()) else {
        bail!(crash(client, run, result));
    };
    let report: Report = job::decode(&read(client, report)?).context("the worker's report is not valid")?;
    if !report.trees().is_empty() {
        let store = &run.runner.store;
        let blobs =
            files.into_iter().filter_map(|it| Some((it.digest?, it.name.parse::<Digest>().or_miss()?)));
        download(
            client,
            run,
            blobs.filter(|(theirs, ours)| !store.has(*ours, theirs.size_bytes as u64)).collect(),
        )?;
        let is_there = |(digest, piece)| match piece {
            Piece::File { size, .. } => store.has(digest, size),
            Piece::Folder => true,
        };
        let is_whole =
            |tree| job::pieces(store, tree).or_miss().is_some_and(|pieces| pieces.into_iter().all(is_there));
        if !report.trees().into_iter().all(is_whole) {
            bail!(problem!("a part of the output did not come back"));
        }
    }
    Ok(report)
}

/// engine did not start on the worker, or was killed there.
fn crash(client: &Client, run: &Run, result: &api::ActionResult) -> engine_base::Problem {
    let mut log = Vec::<u8>::new();
    for (inline, digest) in
        [(&result.stdout_raw, &result.stdout_digest), (&result.stderr_raw, &result.stderr_digest)]
    {
        let stored = digest.as_ref().filter(|_| inline.is_empty()).and_then(|it| read(client, it).or_miss());
        log.extend(stored.as_ref().unwrap_or(inline));
    }
    if !run.runner.terms.sends_steps {
        run.print(&log);
    }
    let mut problem = problem!("its action ended with exit status {} and no result", result.exit_code).hint(format!(
        "a worker must run Linux on {}, with the memory and disk for the stage; `--platform NAME=VALUE` chooses workers",
        Platform::HOST.arch()
    ));
    problem.excerpt = String::from_utf8_lossy(&log).lines().rev().take(20).map(str::to_owned).collect();
    problem.excerpt.reverse();
    problem
}

fn download(client: &Client, run: &Run, blobs: Vec<(api::Digest, Digest)>) -> Result<()> {
    let (runner, capabilities) = (run.runner, client.retrying(|| client.capabilities())?);
    let (store, scratch) = (&runner.store, runner.store.scratch()?);
    let size = |blobs: &[(api::Digest, Digest)]| {
        blobs.iter().fold(0_u64, |sum, it| sum.saturating_add(it.0.size_bytes as u64))
    };
    let (total, done) = (size(&blobs), AtomicU64::new(0));
    let received = in_parallel(&capabilities.batches(blobs), AT_ONCE, |number, batch| {
        match &batch[..] {
            [(theirs, _)] if !capabilities.fits_a_batch(theirs) => {
                let path = scratch.path().join(number.to_string());
                drop(whole(client.retrying(|| client.read_stream(theirs, File::create(&path)?))?)?);
                store.adopt_file(&path)?;
            }
            _ => {
                let wanted: Vec<_> = batch.iter().map(|(theirs, _)| theirs.clone()).collect();
                for fetched in client.retrying(|| client.read_batch(&wanted))? {
                    store.put_bytes(&whole(fetched)?)?;
                }
            }
        }
        let done = done.fetch_add(size(batch), Ordering::Relaxed) + size(batch);
        super::tell(run, Event::Progress(&run.request.name, done, Some(total)));
        Ok(())
    });
    super::tell(run, Event::Transferred(&run.request.name));
    received.map(drop)
}

fn read(client: &Client, digest: &api::Digest) -> Result<Vec<u8>> {
    if usize::try_from(digest.size_bytes).or_miss().is_none_or(|size| size > LARGEST_MESSAGE) {
        bail!(problem!("its result has a list or a log of more than 256 MiB"));
    }
    whole(client.retrying(|| client.read(digest))?)
}

fn whole<T>(fetched: Fetched<T>) -> Result<T> {
    match fetched {
        Fetched::Whole(value) => Ok(value),
        Fetched::Absent => {
            bail!(problem!("it has lost a file of the output").hint("its storage may be too small"))
        }
        Fetched::Damaged => bail!(problem!("it sent a damaged file").hint("have its storage checked")),
    }
}
