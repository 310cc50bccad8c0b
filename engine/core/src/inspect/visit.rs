//! A user in a sandbox: `engine shell` and `engine run`.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
use engine_base::problem;
use engine_sandbox::layout::{SCRIPT, STAGES};
use engine_store::{Costless, Digest, Node, Store};

use super::Inspector;
use crate::model::{Action, Event, Script, Stage, Tool, Tree};
use crate::realize::StageFailed;
use crate::run::failed_key;
use crate::run::visit::{Visit, enter};

impl Inspector<'_> {
    /// Gives the shell's exit status. Unless `is_fresh`, the folders are those that a failed run left, if it had the same key.
    pub fn shell(&self, stage: &Arc<Stage>, is_fresh: bool, mut visit: Visit) -> Result<i32> {
        if stage.script().is_none() {
            let (name, kind) = (&stage.name, stage.kind());
            bail!(
                problem!("stage `{name}` is a {kind}, which engine does itself, with no sandbox")
                    .at(&stage.origin)
                    .hint("name a stage that has a script; `engine list` shows them as `derivation`")
                    .misuse()
            );
        }
        if visit.arguments.is_empty() {
            visit.arguments = ["/bin/bash", "--norc"].map(Into::into).into();
        }
        self.session.healing(|| {
            let (request, place) = (self.session.prepared(stage)?, stage.place());
            let (kept, claim) = (self.store.failed(place), self.store.try_claim(place)?);
            let key = failed_key(self.store, place).filter(|_| !is_fresh);
            let is_kept = claim.is_some() && key == Some(request.ingredients().key().to_string());
            let state = match key {
                _ if is_kept => "as its failed run left it",
                Some(_) if claim.is_none() => {
                    "before its script, since another shell has what its failed run left"
                }
                Some(_) => "before its script, since it has changed since it failed",
                None => "before its script",
            };
            let detail = format!("{state}; `bash -euo pipefail {SCRIPT}` runs the script");
            self.inputs.events.emit(Event::Tools { verb: "entering", name: &stage.name, detail: &detail });
            enter(&self.session.runner, request, place, [is_kept.then_some(&kept), None], &visit)
        })
    }

    /// Runs a program of the stage's output, and gives its exit status. The current folder is `/build`.
    pub fn run(
        &self,
        stage: &Arc<Stage>,
        program: Option<&str>,
        with_tools: bool,
        mut visit: Visit,
    ) -> Result<i32> {
        let (program, taken) = self.session.healing(|| {
            self.session.build(std::slice::from_ref(stage))?;
            let output = self.inputs.output(stage).ok_or(StageFailed)?;
            // Among several programs, the first argument may choose.
            let first = visit.arguments.first().and_then(|it| it.to_str()).filter(|_| program.is_none());
            let named = |name| choose(self.store, stage, output, name);
            let by_argument = || Some((named(Some(first?)).or_miss()?, 1));
            named(program).map(|it| (it, 0)).or_else(|error| by_argument().ok_or(error))
        })?;
        visit.arguments.splice(..taken, [Path::new(STAGES).join(&stage.name).join(program).into()]);
        let own = stage.script().filter(|_| with_tools);
        let mut inputs = own.map(|it| it.inputs.clone()).unwrap_or_default();
        inputs.insert("ENGINE_OUTPUT".to_owned(), Tree::Output(stage.clone()));
        let runtime = stage.script().into_iter().flat_map(|it| &it.runtime);
        let runtime = runtime.filter(|it| matches!(it, Tool::Toolchain(_)));
        let tools = own.iter().flat_map(|it| &it.tools).chain(runtime).cloned().collect();
        let script = Script { inputs, tools, ..Script::default() };
        let runner = Stage::new(".run", stage.origin.clone(), Action::Script(script))?;
        self.session.healing(|| {
            let (request, here) = (self.session.prepared(&runner)?, self.inputs.host.folder());
            enter(&self.session.runner, request, runner.place(), [None, Some(here)], &visit)
        })
    }
}

/// The program that is named; else the only one, or the one with the stage's name.
fn choose(store: &Store, stage: &Stage, output: Digest, named: Option<&str>) -> Result<String> {
    let at = Path::new(STAGES).join(&stage.name);
    let is_program = |path: &str| {
        let node = store.find(output, path.as_ref(), Some(&at))?;
        anyhow::Ok(matches!(node, Some(Node::File { executable: true, .. })))
    };
    let mut all = Vec::new();
    for folder in ["bin/", ""] {
        let Some(Node::Folder(inner)) = store.find(output, folder.as_ref(), Some(&at))? else { continue };
        for path in store.tree(inner)?.keys().map(|name| format!("{folder}{}", name.to_string_lossy())) {
            all.extend((!path.contains(".so") && is_program(&path)?).then_some(path));
        }
    }
    let wanted = named.unwrap_or(&stage.name);
    for path in [format!("bin/{wanted}"), wanted.to_owned()] {
        if is_program(&path)? {
            return Ok(path);
        }
    }
    let problem = match (named, &all[..]) {
        (None, [only]) => return Ok(only.clone()),
        (Some(name), [_, ..]) => problem!("stage `{}` has no program `{name}`", stage.name).hint(format!("it has {}", all.join(", "))),
        (None, [_, _, ..]) => problem!("stage `{}` has several programs", stage.name).hint(format!("choose with `--program` among {}", all.join(", "))),
        (_, []) => problem!("stage `{}` has no program in `bin` or at the top of its output", stage.name)
            .hint("give a program's path with `--program`; to run code from a wheel, install it or use `check_wheel`"),
    };
    bail!(problem.at(&stage.origin).misuse())
}
