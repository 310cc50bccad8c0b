//! `derivation`, the fetches and the wheels.

// The arguments are those of the Starlark functions.
#![allow(clippy::too_many_arguments)]

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use engine_base::limits::parse_size;
use engine_base::paths::inner_path;
use engine_base::problem;
use engine_core::fetch::Fetch;
use engine_core::model::{Action, Command, Script, Stage, Tool, Tree, UrlPrefix, Wait};
use engine_core::tools::cargo;
use engine_python::wheel::{RepairArguments, Wheel, WheelArguments, read_requirements};
use starlark::environment::GlobalsBuilder;
use starlark::eval::Evaluator;
use starlark::starlark_module;
use starlark::values::dict::DictRef;
use starlark::values::float::UnpackFloat;
use starlark::values::none::NoneOr;
use starlark::values::{UnpackValue, Value};

use super::{crates, waits};
use crate::context::{Context, folder_of};
use crate::values::{TREE_MARK, TreeValue, dict, given, list, sequence, string, tool, tree, wrong_type};

const MAX_STAGES: usize = 100_000;

pub(super) fn define(eval: &Evaluator, name: &str, action: Action) -> Result<TreeValue> {
    enter(eval, Stage::new(name, Context::of(eval).origin(eval), action)?)
}

pub(super) fn enter(eval: &Evaluator, stage: Arc<Stage>) -> Result<TreeValue> {
    let mut stages = Context::of(eval).stages.borrow_mut();
    if stages.len() == MAX_STAGES {
        bail!(
            problem!("the definition has more than {MAX_STAGES} stages")
                .hint("let one stage do many files; its steps are reused one by one")
        );
    }
    stages.push(stage.clone());
    Ok(TreeValue(Tree::Output(stage)))
}

pub(super) fn sources(src: Option<Value>) -> Result<Vec<(PathBuf, Tree)>> {
    let Some(src) = given(src) else { return Ok(Vec::new()) };
    let folders = match DictRef::from_value(src) {
        Some(_) => dict("src", Some(src), |place, trees| list(place, Some(trees), tree))?,
        None => vec![(String::new(), list("src", Some(src), |_, value| tree("`src`", value))?)],
    };
    let mut all = Vec::new();
    for (folder, trees) in folders {
        let folder = inner_path(&folder)?;
        all.extend(trees.into_iter().map(|tree| (folder.clone(), tree)));
    }
    Ok(all)
}

/// An item may be a list in turn, since a function such as `cuda_tools` gives several tools as one.
pub(super) fn toolset(argument: &str, tools: Option<Value>) -> Result<Vec<Tool>> {
    let group = |place: &str, item| match sequence(item) {
        Some(items) => items.iter().map(|item| tool(place, *item)).collect(),
        None => Ok(vec![tool(place, item)?]),
    };
    Ok(list(argument, tools, group)?.concat())
}

fn variable(place: &str, value: Value) -> Result<String> {
    match value.get_type() {
        "string" | "int" => Ok(value.to_str()),
        "tree" => bail!(wrong_type(place, "a string", value).hint("a tree belongs in `inputs`")),
        _ => bail!(
            wrong_type(place, "a string", value)
                .hint("write the text that the script expects, such as \"1\" or \"ON\"")
        ),
    }
}

fn seconds(value: Value) -> Result<Duration> {
    let Ok(Some(number)) = UnpackFloat::unpack_value(value) else {
        bail!(wrong_type("`timeout`", "a number of seconds", value))
    };
    match Duration::try_from_secs_f64(number.0) {
        Ok(time) if !time.is_zero() => Ok(time),
        _ => bail!(
            problem!("`timeout` must be more than 0 seconds, not {value}").hint("leave it out for no limit")
        ),
    }
}

fn memory(value: Value) -> Result<u64> {
    match parse_size(&value.to_str())? {
        ..1024 => bail!(problem!("`memory_per_job` is only {value} bytes").hint("add a unit, as in \"2G\"")),
        bytes => Ok(bytes),
    }
}

fn step_programs(steps: Option<Value>) -> Result<Option<Vec<String>>> {
    match steps.and_then(Value::unpack_bool) {
        Some(on) => Ok(on.then(Vec::new)),
        None => list("steps", steps, string).map(Some),
    }
}

fn prefixes(downloads: Value) -> Result<BTreeSet<UrlPrefix>> {
    let parse = |text: &String| UrlPrefix::parse(text).context("in `downloads`");
    list("downloads", Some(downloads), string)?.iter().map(parse).collect()
}

fn define_fetch(eval: &Evaluator, name: &str, fetch: Fetch) -> Result<TreeValue> {
    define(eval, name, Action::Builtin { recipe: Arc::new(fetch), contents: Vec::new(), tools: Vec::new() })
}

fn depth(strip: i32) -> Result<usize> {
    Ok(strip.try_into().map_err(|_| problem!("`strip` must be 0 or more, not {strip}"))?)
}

fn repair(
    external: Option<Value>,
    strip: bool,
    sbom: bool,
    manylinux: NoneOr<String>,
) -> Result<RepairArguments> {
    let external = list("external", external, string)?;
    Ok(RepairArguments { external, strip, sbom, manylinux: manylinux.into_option() })
}

#[starlark_module]
pub(super) fn register(globals: &mut GlobalsBuilder) {
    fn derivation<'v>(
        name: &str,
        script: &str,
        src: Option<Value<'v>>,
        inputs: Option<Value<'v>>,
        tools: Option<Value<'v>>,
        env: Option<Value<'v>>,
        runtime: Option<Value<'v>>,
        #[starlark(default = false)] network: bool,
        #[starlark(default = NoneOr::None)] output_hash: NoneOr<String>,
        timeout: Option<Value<'v>>,
        memory_per_job: Option<Value<'v>>,
        steps: Option<Value<'v>>,
        without: Option<Value<'v>>,
        #[starlark(default = false)] gpu: bool,
        downloads: Option<Value<'v>>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<TreeValue> {
        if script.contains(TREE_MARK) {
            bail!(
                problem!("a tree was formatted into the script, but a tree is not a path")
                    .hint("pass it as `inputs = {\"NAME\": tree}`, and write $NAME in the script")
            );
        }
        let mut script = Script {
            command: Command {
                script: script.to_owned(),
                network,
                output_hash: output_hash.into_option(),
                timeout: given(timeout).map(seconds).transpose()?,
                memory_per_job: given(memory_per_job).map(memory).transpose()?,
                // What a driver is asked, no record of system calls can tell.
                steps: step_programs(steps)?.filter(|_| !gpu),
            },
            src: sources(src)?,
            inputs: dict("inputs", inputs, tree)?.into_iter().collect(),
            tools: toolset("tools", tools)?,
            env: dict("env", env, variable)?.into_iter().collect(),
            runtime: toolset("runtime", runtime)?,
            gpu,
            without: list("without", without, string)?,
            downloads: given(downloads).map(prefixes).transpose()?,
        };
        let (context, origin) = (Context::of(eval), Context::of(eval).origin(eval));
        let to_read = crates::stages_to_read(&script);
        if !to_read.is_empty()
            && let Some(stand_in) = waits::wait(eval, name, Wait::Costly, to_read)?
        {
            return Ok(stand_in);
        }
        if let Some(action) =
            context.off_the_clock(|| crates::prepare(context.reader, &mut script, &origin))?
        {
            script.tools.push(Tool::Tree(define(eval, cargo::STAGE, action)?.0));
        }
        define(eval, name, Action::Script(script))
    }

    fn fetch<'v>(
        name: &str,
        url: Value<'v>,
        sha256: &str,
        #[starlark(default = false)] unpack: bool,
        #[starlark(default = 0)] strip: i32,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<TreeValue> {
        define_fetch(eval, name, Fetch::url(list("url", Some(url), string)?, sha256, unpack, depth(strip)?)?)
    }

    fn fetch_git<'v>(
        name: &str,
        url: &str,
        commit: &str,
        #[starlark(default = true)] submodules: bool,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<TreeValue> {
        define_fetch(eval, name, Fetch::git(url, commit, submodules)?)
    }

    fn fetch_pypi<'v>(
        name: &str,
        file: &str,
        sha256: &str,
        #[starlark(default = false)] unpack: bool,
        #[starlark(default = 0)] strip: i32,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<TreeValue> {
        define_fetch(eval, name, engine_python::index::fetch(file, sha256, unpack, depth(strip)?)?)
    }

    fn wheel<'v>(
        name: &str,
        contents: Value<'v>,
        #[starlark(default = ".")] project: &str,
        python: Option<Value<'v>>,
        #[starlark(default = NoneOr::None)] version: NoneOr<String>,
        requires: Option<Value<'v>>,
        external: Option<Value<'v>>,
        #[starlark(default = false)] strip: bool,
        #[starlark(default = NoneOr::None)] abi3: NoneOr<String>,
        #[starlark(default = false)] sbom: bool,
        #[starlark(default = NoneOr::None)] manylinux: NoneOr<String>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<TreeValue> {
        let entries = dict("contents", Some(contents), |place, trees| list(place, Some(trees), tree))?;
        let (folders, contents) = entries
            .into_iter()
            .flat_map(|(folder, trees)| trees.into_iter().map(move |tree| (folder.clone(), tree)))
            .unzip();
        let tools = list("python", python, |_, value| tool("`python`", value))?;
        let wheel = Wheel::new(WheelArguments {
            project: folder_of(&Context::of(eval).origin(eval)).join(project),
            folders,
            has_python: !tools.is_empty(),
            version: version.into_option(),
            requires: list("requires", requires, string)?,
            abi3: abi3.into_option(),
            repair: repair(external, strip, sbom, manylinux)?,
        })?;
        define(eval, name, Action::Builtin { recipe: Arc::new(wheel), contents, tools })
    }

    fn repair_wheel<'v>(
        name: &str,
        wheel: Value<'v>,
        external: Option<Value<'v>>,
        #[starlark(default = false)] strip: bool,
        #[starlark(default = false)] sbom: bool,
        #[starlark(default = NoneOr::None)] manylinux: NoneOr<String>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<TreeValue> {
        let contents = vec![tree("`wheel`", wheel)?];
        let recipe = Arc::new(Wheel::repaired(repair(external, strip, sbom, manylinux)?)?);
        define(eval, name, Action::Builtin { recipe, contents, tools: Vec::new() })
    }

    fn requirements<'v>(path: &str, eval: &mut Evaluator<'v, '_, '_>) -> anyhow::Result<Vec<String>> {
        read_requirements(&folder_of(&Context::of(eval).origin(eval)).join(path))
    }
}
