//! What `std/python_project.star` cannot do in Starlark. These names are not for users.

use anyhow::{Result, bail};
use engine_base::paths::inner_path;
use engine_base::problem;
use engine_core::model::{Tool, ToolchainKind, ToolchainSpec};
use engine_python::pinned::for_back_end;
use engine_python::project::{self, Asks, Git, Project};
use starlark::collections::SmallMap;
use starlark::environment::GlobalsBuilder;
use starlark::eval::Evaluator;
use starlark::starlark_module;
use starlark::values::Value;
use starlark::values::none::NoneOr;
use starlark::values::structs::AllocStruct;

use super::stages::{sources, toolset};
use crate::context::Context;
use crate::values::{list, string, tool_value};

const DRIVER: [(&str, &str); 8] = [
    ("driver.py", include_str!("../../std/python_project/driver.py")),
    ("engine_cython.py", include_str!("../../std/python_project/engine_cython.py")),
    ("engine_git.py", include_str!("../../std/python_project/engine_git.py")),
    ("engine_history.py", include_str!("../../std/python_project/engine_history.py")),
    ("engine_leftovers.py", include_str!("../../std/python_project/engine_leftovers.py")),
    ("engine_libraries.py", include_str!("../../std/python_project/engine_libraries.py")),
    ("engine_release.py", include_str!("../../std/python_project/engine_release.py")),
    ("sitecustomize.py", include_str!("../../std/python_project/sitecustomize.py")),
];

/// Does work on the project that lies in `directory` of `src`.
pub(super) fn with_project<T>(
    eval: &Evaluator,
    src: Value,
    directory: &str,
    work: impl FnOnce(Project) -> Result<T>,
) -> Result<T> {
    let context = Context::of(eval);
    let (trees, folder) = (sources(Some(src))?, inner_path(directory)?);
    match context.off_the_clock(|| Project::find(context.reader, &trees, &folder, context.origin(eval)))? {
        Some(project) => context.off_the_clock(|| work(project)),
        None => bail!(
            problem!("there is no pyproject.toml or setup.py in {directory:?} of `src`")
                .hint("`directory` names the project's folder; in git, a source leaves out ignored files")
        ),
    }
}

#[starlark_module]
pub(super) fn register(globals: &mut GlobalsBuilder) {
    fn _python_driver() -> anyhow::Result<SmallMap<&'static str, &'static str>> {
        Ok(DRIVER.into_iter().collect())
    }

    fn _python_build_system<'v>(
        src: Value<'v>,
        directory: &str,
        backend: NoneOr<&str>,
        requires: Value<'v>,
        tools: Value<'v>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<Value<'v>> {
        let (own, tools) = (list("requires", Some(requires), string)?, toolset("tools", Some(tools))?);
        let (asks, place, system) = with_project(eval, src, directory, |project| {
            let system = project.build_system(backend.into_option(), &own)?;
            project.check_python(&tools)?;
            Ok((project.asks_git(&system)?, project.place_in_work_tree(), system))
        })?;
        let heap = eval.heap();
        Ok(heap.alloc(AllocStruct([
            ("requires", heap.alloc(system.requires)),
            ("backend", heap.alloc(system.backend)),
            ("backend_path", heap.alloc(system.backend_path)),
            ("has_cmake", Value::new_bool(system.has_cmake)),
            ("has_static_version", Value::new_bool(system.has_static_version)),
            ("has_version_tool", Value::new_bool(system.has_version_tool)),
            ("asks_git", Value::new_bool(asks == Asks::Yes)),
            ("may_ask_git", Value::new_bool(asks == Asks::Perhaps)),
            ("place_in_work_tree", heap.alloc(place)),
            ("compares_times", heap.alloc(system.compares_times.unwrap_or(0))),
        ])))
    }

    fn _python_back_end_tools<'v>(
        tools: Value<'v>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<Vec<Value<'v>>> {
        let host = &Context::of(eval).reader.inputs.host;
        let change = |tool: Tool| {
            let Tool::Toolchain(spec) = &tool else { return tool };
            let ToolchainKind::Host(tools) = &spec.kind else { return tool };
            let changed = |it| ToolchainSpec { kind: ToolchainKind::Host(it), origin: spec.origin.clone() };
            for_back_end(host, tools).map(changed).map_or(tool.clone(), |spec| Tool::Toolchain(spec.into()))
        };
        Ok(toolset("tools", Some(tools))?
            .into_iter()
            .map(|tool| tool_value(eval.heap(), change(tool)))
            .collect())
    }

    /// Whether the lock file has this toolchain.
    fn _is_pinned<'v>(name: &str, eval: &mut Evaluator<'v, '_, '_>) -> anyhow::Result<bool> {
        let context = Context::of(eval);
        context.reader.inputs.pinner().is_pinned(&context.origin(eval).root, name)
    }

    fn _python_unmet<'v>(answer: &str, requires: Value<'v>) -> anyhow::Result<Vec<String>> {
        project::unmet(answer, &list("requires", Some(requires), string)?)
    }

    fn _python_git<'v>(
        src: Value<'v>,
        directory: &str,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<Value<'v>> {
        let git = with_project(eval, src, directory, |project| project.git())?;
        let Some(Git { prefix, top, facts }) = git else { return Ok(Value::new_none()) };
        Ok(eval.heap().alloc(AllocStruct([("prefix", prefix), ("top", top), ("facts", facts)])))
    }
}
