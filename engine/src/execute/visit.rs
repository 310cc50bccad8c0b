//! A user in a sandbox: `engine shell` and `engine run`.

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
use engine_store::{Costless, Digest, Node};

use super::sdks::Sdks;
use super::workplace::{KEY, Workplace};
use super::{Gpu, Run};
use crate::realize::Task;
use crate::sandbox::layout::{BUILD, SCRIPT, SETUP, STAGES};
use crate::sandbox::{Exit, Streams};
use crate::{Action, Event, Script, Session, Stage, StageFailed, Tool, Tree, problem, results, text};

pub struct Visit<'a> {
    /// For a shell: a command to run instead. For a program: its arguments.
    pub arguments: Vec<OsString>,
    pub gpu: bool,
    pub network: bool,
    /// Asked when all is built.
    pub streams: &'a dyn Fn() -> Result<Streams>,
}

impl Session {
    /// Gives the shell's exit status. Unless `is_fresh`, the folders are those that a failed run left, if it had the same key.
    pub fn shell(&self, stage: &Arc<Stage>, is_fresh: bool, mut visit: Visit) -> Result<i32> {
        let Some(script) = stage.script() else {
            bail!(
                problem!(
                    "stage `{}` is a {}, which engine does itself, with no sandbox",
                    stage.name,
                    stage.kind()
                )
                .at(&stage.origin)
                .hint("name a stage that has a script; `engine list` shows them as `derivation`")
                .misuse()
            );
        };
        if visit.arguments.is_empty() {
            visit.arguments = ["/bin/bash", "--norc"].map(Into::into).into();
        }
        self.healing(|| {
            let task = self.prepared(stage)?;
            let place = results::place(stage);
            let (kept, claim) = (self.store.failed(place), self.store.try_claim(place)?);
            let key = fs::read_to_string(kept.join(KEY)).or_miss().filter(|_| !is_fresh);
            let is_kept = claim.is_some() && key == Some(task.key.to_string());
            let state = match key {
                _ if is_kept => "as its failed run left it",
                Some(_) if claim.is_none() => {
                    "before its script, since another shell has what its failed run left"
                }
                Some(_) => "before its script, since it has changed since it failed",
                None => "before its script",
            };
            let detail = format!("{state}; `bash -euo pipefail {SCRIPT}` runs the script");
            self.emit(Event::Tools { verb: "entering", name: &stage.name, detail: &detail });
            self.visit(stage, script, task, is_kept.then_some(&kept), None, &visit)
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
        let (program, taken) = self.healing(|| {
            self.build(std::slice::from_ref(stage))?;
            let output = self.output(stage).ok_or(StageFailed)?;
            // Among several programs, the first argument may choose.
            let first = visit.arguments.first().and_then(|it| it.to_str()).filter(|_| program.is_none());
            choose(self, stage, output, program).map(|it| (it, 0)).or_else(|error| {
                first
                    .and_then(|name| Some((choose(self, stage, output, Some(name)).or_miss()?, 1)))
                    .ok_or(error)
            })
        })?;
        visit.arguments.splice(..taken, [Path::new(STAGES).join(&stage.name).join(program).into()]);
        let own = stage.script().filter(|_| with_tools);
        let mut inputs = own.map(|it| it.inputs.clone()).unwrap_or_default();
        inputs.insert("ENGINE_OUTPUT".to_owned(), Tree::Output(stage.clone()));
        let runtime = stage
            .script()
            .into_iter()
            .flat_map(|it| &it.runtime)
            .filter(|it| matches!(it, Tool::Toolchain(_)));
        let tools = own.iter().flat_map(|it| &it.tools).chain(runtime).cloned().collect();
        let script = Script { inputs, tools, ..Script::default() };
        let runner = Stage::new(".run", stage.origin.clone(), Action::Script(script.clone()))?;
        self.healing(|| {
            self.visit(&runner, &script, self.prepared(&runner)?, None, Some(self.host.folder()), &visit)
        })
    }

    /// Realises all that the stage needs.
    pub(crate) fn prepared<'a>(&'a self, stage: &'a Arc<Stage>) -> Result<Task<'a>> {
        let needed: Vec<_> = stage.dependencies().into_iter().cloned().collect();
        crate::schedule::run(self, &needed, false)?;
        needed.iter().try_for_each(|it| self.output(it).map(drop)).ok_or(StageFailed)?;
        self.prepare([stage].into_iter())?;
        Task::new(self, stage)
    }

    fn visit(
        &self,
        stage: &Stage,
        script: &Script,
        task: Task,
        kept: Option<&Path>,
        folder: Option<&Path>,
        visit: &Visit,
    ) -> Result<i32> {
        let (mut request, scratch) = (task.request, self.store.scratch()?);
        if visit.gpu && request.gpu.is_none() {
            request.gpu = Some(Gpu::find(&self.host)?);
        }
        let script = Script {
            network: (script.network || visit.network) && !self.settings.offline,
            memory_per_job: None,
            ..script.clone()
        };
        let run = Run::new(self, stage, &request, None);
        let sdks = Sdks::of(&run);
        let mut sandbox =
            Workplace::lay_out(&run, &script, &sdks, kept.unwrap_or(scratch.path()), kept.is_none())?.sandbox;
        for mount in sandbox.mounts.iter_mut().filter(|it| it.at == Path::new(BUILD)) {
            mount.from = folder.unwrap_or(&mount.from).to_owned();
        }
        let prompt = text::quote(&format!("({}) \\w $ ", stage.name));
        let start =
            format!("all=(\"$@\"); [ ! -f {SETUP} ] || . {SETUP}; export PS1={prompt}; exec \"${{all[@]}}\"");
        sandbox.arguments = ["/bin/bash", "-c", &start, "engine"]
            .map(OsString::from)
            .into_iter()
            .chain(visit.arguments.clone())
            .collect();
        let streams = (visit.streams)()?;
        let terminal =
            self.host.variable("TERM").and_then(|it| it.to_str()).filter(|_| streams.is_own_terminal);
        sandbox.variables.extend(terminal.map(|it| ("TERM".to_owned(), it.to_owned())));
        sandbox.streams = Some(streams);
        let started = sandbox.start()?;
        drop(sandbox);
        // The script's own job, as in a build.
        let _slot = self.budget()?.try_take();
        Ok(match started.run(None, &self.cancel, &|_| {})? {
            Exit::Status(status) => status,
            Exit::TimedOut(_) => unreachable!("it has no time limit"),
        })
    }
}

/// The program that is named; else the only one, or the one with the stage's name.
fn choose(session: &Session, stage: &Stage, output: Digest, named: Option<&str>) -> Result<String> {
    let (store, at) = (&session.store, Path::new(STAGES).join(&stage.name));
    let is_program = |path: &str| {
        anyhow::Ok(matches!(
            store.find(output, path.as_ref(), Some(&at))?,
            Some(Node::File { executable: true, .. })
        ))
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
