//! An evaluated definition, and the stages that a name in it stands for.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
use engine_base::{Origin, Problem, problem};
use engine_core::model::{Stage, ToolchainSpec, Tree};
use engine_core::realize::{Outdated, Reader, StageFailed};
use starlark::environment::FrozenModule;
use starlark::values::dict::DictRef;
use starlark::values::{Value, ValueLike};

use crate::Options;
use crate::context::{Context, Memory};
use crate::values::{TreeValue, sequence};

pub struct Definition {
    /// Every stage that the file and those it loads define, in order.
    pub stages: Vec<Arc<Stage>>,
    /// The top-level variables that hold a stage, or a list or dict of stages.
    pub targets: Vec<(String, Vec<Arc<Stage>>)>,
    /// Every pinned toolchain that is defined, once.
    pub pinned: Vec<Arc<ToolchainSpec>>,
    /// The other top-level variables, with their types.
    others: Vec<(String, &'static str)>,
    pub file: String,
    /// That file and those that it loads.
    pub files: Vec<std::path::PathBuf>,
}

impl Definition {
    /// Stages that the definition reads are realised on the way.
    pub fn evaluate(reader: Reader, options: &Options, memory: &Memory, file: &Path) -> Result<Self> {
        Self::settled(|| {
            Self::of(Context::new(reader, options, memory), file.display().to_string(), |it| it.load(file))
        })
    }

    /// The `default` of one of engine's own, which acts as if it lay at `origin`.
    pub(crate) fn default_of(reader: Reader, origin: &Origin, text: &str) -> Result<Arc<Stage>> {
        let (options, memory) = (Options::new(Vec::new()), Memory::default());
        let load = |context: &Context| context.load_text(origin.clone(), text.to_owned());
        loop {
            let evaluate =
                || Self::of(Context::new(reader, &options, &memory), origin.file.to_string(), load);
            let stage = Self::settled(evaluate)?.select("default")?.remove(0);
            if !reader.settle(&stage)? {
                return Ok(stage);
            }
        }
    }

    fn settled(evaluate: impl Fn() -> Result<Self>) -> Result<Self> {
        loop {
            match evaluate() {
                Err(error) if error.is::<Outdated>() => {}
                outcome => return outcome,
            }
        }
    }

    fn of(
        context: Context,
        file: String,
        load: impl FnOnce(&Context) -> Result<FrozenModule>,
    ) -> Result<Self> {
        let module =
            context.as_current(|| load(&context)).map_err(|error| match error.is::<StageFailed>() {
                true => error,
                false => Problem::of(&error).misuse().into(),
            })?;
        let (mut targets, mut others) = (Vec::new(), Vec::new());
        for name in module.names() {
            let Ok(value) = module.get(&name) else { continue };
            let mut stages = Vec::new();
            match collect(value.value(), &mut stages, 0) {
                Some(()) if !stages.is_empty() || name.as_str() == "default" => {
                    targets.push((name.as_str().to_owned(), stages))
                }
                _ => others.push((name.as_str().to_owned(), value.value().get_type())),
            }
        }
        Ok(Self {
            stages: context.stages.take(),
            pinned: context.pinned.take(),
            targets,
            others,
            file,
            files: context.files.take().into_values().map(|origin| origin.path.to_path_buf()).collect(),
        })
    }

    /// If nothing has this name so far: the stand-ins that `is_meant` accepts.
    pub fn may_hide(&self, name: &str, is_meant: impl Fn(&Stage) -> bool) -> Vec<Arc<Stage>> {
        let is_known =
            self.targets.iter().any(|it| it.0 == name) || self.stages.iter().any(|it| it.name == name);
        self.stages.iter().filter(|it| !is_known && it.wait().is_some() && is_meant(it)).cloned().collect()
    }

    /// A top-level variable's stages; failing that, the stage with this name.
    pub fn select(&self, name: &str) -> Result<Vec<Arc<Stage>>> {
        if let Some((_, stages)) = self.targets.iter().find(|(variable, _)| variable == name) {
            return Ok(stages.clone());
        }
        let mut named = self.stages.iter().filter(|stage| stage.name == name);
        if let Some(first) = named.next() {
            if let Some(other) = named.find(|other| !other.is_same(first)) {
                let problem =
                    problem!("different stages are named `{name}`, at {} and {}", first.origin, other.origin);
                bail!(problem.hint("name the variable that holds the one you mean").misuse());
            }
            return Ok(vec![first.clone()]);
        }
        let (file, variables) = (&self.file, self.targets.iter().map(|(variable, _)| variable));
        let copy_it =
            "to get it as an output, copy it: derivation(name, src = tree, script = \"cp -a . $out\")";
        let problem = match self.others.iter().find(|(variable, _)| variable == name) {
            Some((_, "tree")) => {
                problem!("`{name}` in {file} is a source or a part of a tree, not a stage").hint(copy_it)
            }
            Some((_, kind)) => {
                problem!("`{name}` in {file} is of type {kind}, not a stage or a list or dict of stages")
            }
            None if name == "default" => {
                problem!("{file} sets no `default`").hint("add `default = <a stage>`, or name a stage")
            }
            None => problem!("{file} has no stage `{name}`")
                .suggest(name, variables.chain(self.stages.iter().map(|it| &it.name))),
        };
        bail!(problem.hint("`engine list` shows the stages").misuse())
    }
}

/// `None` if the value holds anything but stages.
fn collect(value: Value, stages: &mut Vec<Arc<Stage>>, depth: usize) -> Option<()> {
    if let Some(TreeValue(Tree::Output(stage))) = value.downcast_ref() {
        stages.push(stage.clone());
        return Some(());
    }
    let items =
        sequence(value).map(<[_]>::to_vec).or_else(|| Some(DictRef::from_value(value)?.values().collect()));
    // A list may hold itself.
    items.filter(|_| depth < 8)?.into_iter().try_for_each(|item| collect(item, stages, depth + 1))
}
