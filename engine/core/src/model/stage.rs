//! Stages as plain values: what a definition says, before anything is read or built.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};
use engine_base::{Origin, problem};
use engine_sandbox::layout::STAGES;
use engine_store::Digest;

use super::request::SCRIPT_KIND;
use super::{Command, Identity, Platform, Recipe, ToolchainSpec, Tree, UrlPrefix, Wait, Waiting};

/// Variables that engine sets for each run.
const RESERVED: [&str; 2] = ["out", "JOBS"];

#[derive(Debug)]
pub struct Stage {
    pub name: String,
    pub origin: Origin,
    pub platform: Platform,
    /// It comes with tools for another processor.
    pub emulator: Option<Arc<ToolchainSpec>>,
    pub action: Action,
    pub identity: Identity,
}

impl Hash for Stage {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity.hash(state);
    }
}

impl PartialEq for Stage {
    fn eq(&self, other: &Self) -> bool {
        self.is_same(other)
    }
}

impl Eq for Stage {}

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "most stages are scripts, and each is behind an `Arc`")]
pub enum Action {
    Script(Script),
    Builtin { recipe: Arc<dyn Recipe>, contents: Vec<Tree>, tools: Vec<Tool> },
}

/// The arguments of `derivation`.
#[derive(Clone, Debug, Default, Hash)]
pub struct Script {
    pub command: Command,
    /// Sub-folders of `/build`, and what each starts with.
    pub src: Vec<(PathBuf, Tree)>,
    pub inputs: BTreeMap<String, Tree>,
    pub tools: Vec<Tool>,
    pub env: BTreeMap<String, String>,
    pub runtime: Vec<Tool>,
    /// What the stage may miss with no warning.
    pub without: Vec<String>,
    /// Whether it sees the machine's GPUs and their driver.
    pub gpu: bool,
    pub downloads: Option<BTreeSet<UrlPrefix>>,
}

#[derive(Clone, Debug, Hash)]
pub enum Tool {
    Toolchain(Arc<ToolchainSpec>),
    /// A stage's output, or a part of one, whose `bin/` goes on `PATH`.
    Tree(Tree),
}

impl Stage {
    pub fn new(name: &str, origin: Origin, action: Action) -> Result<Arc<Self>> {
        check_name(name)?;
        let identity = match &action {
            Action::Script(script) => {
                script.check()?;
                Identity::of((name, 0, script))
            }
            Action::Builtin { recipe, contents, tools } => {
                Identity::of((name, 1, recipe.kind(), recipe.ingredients(), contents, tools))
            }
        };
        let mut stage = Self {
            name: name.to_owned(),
            origin,
            platform: Platform::HOST,
            emulator: None,
            action,
            identity,
        };
        // A stand-in has no sandbox.
        if stage.wait().is_none() {
            (stage.platform, stage.emulator) = super::machine::of(&stage)?;
            stage.check_meetings()?;
        }
        Ok(Arc::new(stage))
    }

    /// `derivation`, or that of its recipe.
    pub fn kind(&self) -> &'static str {
        match &self.action {
            Action::Script(_) => SCRIPT_KIND,
            Action::Builtin { recipe, .. } => recipe.kind(),
        }
    }

    /// Names the stage from one run to the next, whatever is edited in it.
    pub fn place(&self) -> Digest {
        Digest::of_fields("stage", [self.origin.path.as_os_str().as_encoded_bytes(), self.name.as_bytes()])
    }

    /// Its recipe, if that is of this type.
    pub fn recipe<R: Recipe>(&self) -> Option<&R> {
        let Action::Builtin { recipe, .. } = &self.action else { return None };
        (&**recipe as &dyn Any).downcast_ref()
    }

    /// Whether this is its own name, or starts with that and a dash, as the names of a release's parts do.
    pub fn is_stem_of(&self, name: &str) -> bool {
        name.strip_prefix(&self.name).is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
    }

    /// What it waits for, if it only stands for a stage.
    pub fn wait(&self) -> Option<Wait> {
        self.recipe::<Waiting>().map(|it| it.kind)
    }

    /// How a command line names this stage, from the current folder.
    pub fn address(&self) -> String {
        match &*self.origin.root {
            file if file.trim_start_matches("../") == "engine.star" => self.name.clone(),
            file => engine_base::text::quote(&format!("{file}:{}", self.name)),
        }
    }

    /// What the definition says, for people to read.
    pub fn arguments(&self) -> serde_json::Value {
        let tools = |tools: &[Tool]| tools.iter().map(Tool::describe).collect::<Vec<_>>();
        let pairs = |pairs: Vec<(String, String)>| serde_json::Value::from_iter(pairs);
        match &self.action {
            Action::Script(script) => serde_json::json!({
                "script": script.command.script,
                "src": script.src.iter().map(|(folder, tree)| [folder.display().to_string(), tree.describe()]).collect::<Vec<_>>(),
                "inputs": pairs(script.inputs.iter().map(|(name, tree)| (name.clone(), tree.describe())).collect()),
                "tools": tools(&script.tools),
                "env": script.env,
                "runtime": tools(&script.runtime),
                "network": script.command.network,
                "output_hash": script.command.output_hash,
                "timeout": script.command.timeout.map(|limit| limit.as_secs_f64()),
                "memory_per_job": script.command.memory_per_job,
                "without": script.without,
                "gpu": script.gpu,
                "downloads": script.downloads.as_ref().map(|all| Vec::from_iter(all.iter().map(ToString::to_string))),
                "steps": script.command.steps.clone().map_or(false.into(), serde_json::Value::from),
            }),
            Action::Builtin { recipe, .. } => pairs(recipe.ingredients()),
        }
    }

    pub fn script(&self) -> Option<&Script> {
        match &self.action {
            Action::Script(script) => Some(script),
            _ => None,
        }
    }

    pub fn tools(&self) -> &[Tool] {
        match &self.action {
            Action::Script(Script { tools, .. }) | Action::Builtin { tools, .. } => tools,
        }
    }

    /// The `runtime` of this stage and of all that it mounts, and so on, each once.
    pub fn runtime(&self) -> Vec<&Tool> {
        let own = self.script().map_or(&[][..], |script| &script.runtime);
        let mut found: Vec<&Tool> = own.iter().collect();
        let mut visited = HashSet::new();
        let mut pending: Vec<&Tree> =
            self.inputs().chain(self.tools().iter().chain(own).filter_map(Tool::tree)).collect();
        while let Some(tree) = pending.pop() {
            let Some(stage) = tree.stage().filter(|stage| visited.insert(stage.identity)) else { continue };
            for tool in stage.script().iter().flat_map(|script| &script.runtime) {
                found.push(tool);
                pending.extend(tool.tree());
            }
        }
        let mut seen = HashSet::new();
        found.retain(|tool| seen.insert(Identity::of(tool)));
        found
    }

    /// Every tree that the stage can see.
    pub fn trees(&self) -> impl Iterator<Item = &Tree> {
        self.script().into_iter().flat_map(|script| &script.src).map(|(_, tree)| tree).chain(self.mounted())
    }

    pub fn toolchains(&self) -> impl Iterator<Item = &Arc<ToolchainSpec>> {
        self.tools().iter().chain(self.runtime()).filter_map(Tool::toolchain).chain(&self.emulator)
    }

    pub fn image(&self) -> Option<&Arc<ToolchainSpec>> {
        self.toolchains().find(|spec| spec.image().is_some())
    }

    pub fn has_sandbox(&self) -> bool {
        self.script().is_some() || !self.tools().is_empty()
    }

    /// Whether the stage has a sandbox that needs the host's shell or C library.
    pub fn needs_host(&self) -> bool {
        let all: Vec<_> = self.toolchains().collect();
        let pinned: Option<Vec<_>> = all.iter().map(|spec| spec.pinned()).collect();
        self.has_sandbox()
            && all.iter().all(|spec| spec.image().is_none())
            && pinned.is_none_or(|all| all.iter().all(|tools| tools.conda.is_empty()))
    }

    /// The stages that must be realised before this one, each once.
    pub fn dependencies(&self) -> Vec<&Arc<Self>> {
        let mut seen = HashSet::new();
        self.trees().filter_map(Tree::stage).filter(|stage| seen.insert(stage.identity)).collect()
    }

    /// These stages and all that they need, each once, and after its dependencies.
    pub fn closure<'a>(targets: impl IntoIterator<Item = &'a Arc<Self>>) -> Vec<&'a Arc<Self>> {
        Self::closure_without(targets, |_| false)
    }

    /// It does not go past a stage that `is_left_out`.
    pub fn closure_without<'a>(
        targets: impl IntoIterator<Item = &'a Arc<Self>>,
        is_left_out: impl Fn(&Self) -> bool,
    ) -> Vec<&'a Arc<Self>> {
        let (mut all, mut seen) = (Vec::new(), HashSet::new());
        // Depth first, with no recursion: a chain of stages may be thousands long.
        let mut pending: Vec<_> = targets.into_iter().map(|stage| (stage, false)).collect();
        pending.reverse();
        while let Some((stage, is_expanded)) = pending.pop() {
            if is_expanded {
                all.push(stage);
            } else if seen.insert(stage.identity) && !is_left_out(stage) {
                pending.push((stage, true));
                pending.extend(stage.dependencies().into_iter().rev().map(|it| (it, false)));
            }
        }
        all
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.identity == other.identity
    }

    pub fn inputs(&self) -> Box<dyn Iterator<Item = &Tree> + '_> {
        match &self.action {
            Action::Script(script) => Box::new(script.inputs.values()),
            Action::Builtin { contents, .. } => Box::new(contents.iter()),
        }
    }

    fn mounted(&self) -> impl Iterator<Item = &Tree> {
        self.inputs().chain(self.tools().iter().chain(self.runtime()).filter_map(Tool::tree))
    }

    /// Where a sandbox holds this stage's output.
    pub(crate) fn mount_point(&self) -> PathBuf {
        Path::new(STAGES).join(&self.name)
    }

    fn check_meetings(&self) -> Result<()> {
        let clash = |what: &str, stage: &Self, other: &Origin| {
            problem!("{what} named `{}` meet in the sandbox of `{}`", stage.name, self.name)
                .hint(format!("they are defined at {} and {other}", stage.origin))
                .hint(format!("both would lie at {}; rename one", stage.mount_point().display()))
        };
        let mut by_name = HashMap::from([(self.name.as_str(), self)]);
        for stage in self.mounted().filter_map(Tree::stage) {
            let first = by_name.entry(&stage.name).or_insert(stage);
            if !first.is_same(stage) {
                bail!(clash("two different stages", stage, &first.origin));
            }
        }
        for spec in self.toolchains() {
            if let Some(stage) = spec.pinned().and_then(|tools| by_name.get(tools.name.as_str())) {
                bail!(clash("a stage and a toolchain", stage, &spec.origin));
            }
        }
        Ok(())
    }
}

impl Tool {
    fn describe(&self) -> String {
        match self {
            Self::Tree(tree) => tree.describe(),
            Self::Toolchain(toolchain) => toolchain.kind.to_string(),
        }
    }

    pub fn toolchain(&self) -> Option<&Arc<ToolchainSpec>> {
        match self {
            Self::Toolchain(toolchain) => Some(toolchain),
            Self::Tree(_) => None,
        }
    }

    pub fn tree(&self) -> Option<&Tree> {
        match self {
            Self::Tree(tree) => Some(tree),
            Self::Toolchain(_) => None,
        }
    }
}

impl Script {
    fn check(&self) -> Result<()> {
        for name in self.inputs.keys().chain(self.env.keys()) {
            if !is_variable_name(name) {
                bail!(
                    problem!("{name:?} cannot be a variable's name")
                        .hint("use letters, digits and `_`, with no digit first")
                );
            }
            if RESERVED.contains(&name.as_str()) {
                bail!(problem!("the variable `{name}` is set by engine").hint("choose another name"));
            }
        }
        for (name, value) in &self.env {
            if self.inputs.contains_key(name) {
                bail!(problem!("`{name}` is in both `inputs` and `env`").hint("rename one"));
            }
            // Linux passes no longer string to a program.
            if value.contains('\0') || name.len() + value.len() + 2 > 128 << 10 {
                bail!(
                    problem!("the variable `{name}` holds a NUL character or more than 128 KiB")
                        .hint("pass it as a file")
                );
            }
        }
        if self.command.script.contains('\0') {
            bail!(
                problem!("the script holds a NUL character").hint(r"write `\\0` for a backslash and a zero")
            );
        }
        if self.command.network && self.downloads.is_some() {
            bail!(
                problem!("a stage cannot have both `downloads` and `network = True`")
                    .hint("keep `downloads`, which needs no `output_hash`")
            );
        }
        if self.command.network && self.command.output_hash.is_none() {
            bail!(
                problem!("a stage with `network = True` must name its output's digest in `output_hash`")
                    .hint("set `output_hash = \"\"`; the stage then fails and prints the real digest")
            );
        }
        Ok(())
    }
}

pub fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// For whatever lies at `/engine/<name>`.
pub fn check_name(name: &str) -> Result<()> {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "._+-".contains(c));
    if !is_plain || matches!(name, "" | "." | "..") || name.len() > 200 {
        bail!(problem!("{name:?} is not a valid name").hint("use 1 to 200 ASCII letters, digits and `._+-`"));
    }
    Ok(())
}
