//! What a release needs: proof of where it came from (`provenance`), and a check that a stranger could make it again.

mod provenance;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};
use engine_base::{Host, problem};

pub use self::provenance::Invocation;
use super::Inspector;
use crate::model::Stage;
use crate::source::git::{self, git_info};

impl Inspector<'_> {
    /// The targets, all that they need, and the stages that the definition read.
    fn stages_behind(&self, targets: &[Arc<Stage>]) -> Vec<Arc<Stage>> {
        let read: Vec<_> = self.realized().map(|it| it.stage).collect();
        Stage::closure(read.iter().chain(targets)).into_iter().cloned().collect()
    }

    /// Fails unless a commit decides all that goes into the targets. `files` are the definition's.
    pub fn check_release(&self, targets: &[Arc<Stage>], files: &[PathBuf]) -> Result<()> {
        let (stages, mut sources) = (self.stages_behind(targets), self.inputs.seen().sources);
        for stage in &stages {
            check_pinned(stage)?;
            sources.extend(stage.trees().filter_map(|it| it.source()).cloned());
        }
        let locks = files.iter().map(|it| it.with_file_name("engine.lock")).filter(|it| it.exists());
        let paths: BTreeSet<_> =
            sources.iter().map(|it| it.real.clone()).chain(files.to_vec()).chain(locks).collect();
        let mut clean = BTreeSet::new();
        for path in &paths {
            let top = git::work_tree(path).filter(|_| !git::is_ignored(&self.inputs.host, path));
            let Some(top) = top else {
                let fault = "is outside git, or ignored by it, so no commit says what the release is made of";
                let problem = problem!("{} {fault}", path.display());
                bail!(problem.hint("commit it, or get it with `fetch`").misuse())
            };
            if clean.insert(top) {
                check_clean(&self.inputs.host, top)?;
            }
        }
        Ok(())
    }
}

fn check_pinned(stage: &Stage) -> Result<()> {
    let (what, origin) = match stage.toolchains().find(|it| it.locked_as().is_none()) {
        Some(spec) => (format!("{}, which belongs to this machine", spec.kind), &spec.origin),
        None if stage.needs_host() => ("this machine's shell and utilities".to_owned(), &stage.origin),
        None => return Ok(()),
    };
    let problem = problem!("stage `{}` uses {what}", stage.name).at(origin);
    bail!(
        problem
            .hint("a release takes all its tools from `pinned_tools` with conda packages, or from an `image`")
            .misuse()
    )
}

fn check_clean(host: &Host, top: &Path) -> Result<()> {
    if git_info(host, top)?.is_some_and(|it| !it.dirty) {
        return Ok(());
    }
    let mut problem = problem!("the work tree {} has changes that are not committed", top.display());
    problem.excerpt = git::changes(host, top)?.into_iter().take(10).collect();
    bail!(problem.hint("commit or stash them, or have git ignore them").misuse())
}
