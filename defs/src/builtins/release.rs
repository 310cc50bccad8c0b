//! What `std/python_release.star` cannot do in Starlark. These names are not for users.

use std::sync::Arc;

use engine_core::model::{Action, Event, Filter, Tool, ToolchainKind};
use engine_core::tools::pinned::conda;
use engine_python::packaging::WheelFile;
use engine_python::project::Project;
use engine_python::release::{self, Arguments, Folder, Part};
use starlark::environment::GlobalsBuilder;
use starlark::eval::Evaluator;
use starlark::starlark_module;
use starlark::values::Value;
use starlark::values::list::UnpackList;
use starlark::values::none::{NoneOr, NoneType};

use super::python::with_project;
use super::stages::{define, toolset};
use crate::context::{Context, folder_of};
use crate::values::{TreeValue, given, list, string, tree};

/// The files in which a project says which Pythons it is for.
const SETTINGS: [&str; 3] = ["pyproject.toml", "setup.py", "setup.cfg"];

fn patterns(builds: Value) -> anyhow::Result<Option<Vec<String>>> {
    given(Some(builds)).map(|it| list("builds", Some(it), string)).transpose()
}

#[starlark_module]
pub(super) fn register(globals: &mut GlobalsBuilder) {
    /// As JSON. `given` names the arguments that take the place of the project's options.
    fn _release_plan<'v>(
        src: Value<'v>,
        directory: &str,
        builds: Value<'v>,
        manylinux: NoneOr<String>,
        imaged: UnpackList<String>,
        given: UnpackList<&str>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<String> {
        let [has_conda, has_external, has_test] =
            ["conda", "external", "test"].map(|it| given.items.contains(&it));
        let (builds, manylinux) = (patterns(builds)?, manylinux.into_option());
        let arguments =
            Arguments { builds, manylinux, imaged: imaged.items, has_conda, has_external, has_test };
        Ok(serde_json::to_string(&with_project(eval, src, directory, |it| release::plan(&it, &arguments))?)?)
    }

    /// As JSON, for the project in the calling file's folder, if there is one.
    fn _release_targets<'v>(builds: Value<'v>, eval: &mut Evaluator<'v, '_, '_>) -> anyhow::Result<String> {
        let (context, builds) = (Context::of(eval), patterns(builds)?);
        let (origin, filter) =
            (context.origin(eval), Filter::new(Some(SETTINGS.map(Into::into).into()), Vec::new())?);
        let folder = folder_of(&origin);
        let src = SETTINGS.iter().any(|it| folder.join(it).exists());
        let src = src.then(|| engine_core::source::find(folder, ".", filter, origin.clone())).transpose()?;
        let src = Vec::from_iter(src.map(|tree| (Default::default(), tree)));
        let project =
            context.off_the_clock(|| Project::find(context.reader, &src, "".as_ref(), origin.clone()))?;
        Ok(serde_json::to_string(&release::targets(project.as_ref(), builds.as_deref())?)?)
    }

    /// Each part is a label, what to say of its tests, and a stage.
    fn _release_folder<'v>(
        name: &str,
        parts: UnpackList<(String, String, Value<'v>)>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<TreeValue> {
        let contents = parts.items.iter().map(|it| tree("a part", it.2)).collect::<Result<_, _>>()?;
        let parts = parts.items.into_iter().map(|(label, test, _)| Part { label, test }).collect();
        define(
            eval,
            name,
            Action::Builtin { recipe: Arc::new(Folder { parts }), contents, tools: Vec::new() },
        )
    }

    fn _release_leaves_out<'v>(
        name: &str,
        detail: &str,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<NoneType> {
        let context = Context::of(eval);
        if context.is_news(&context.origin(eval), detail) {
            context.reader.inputs.events.emit(Event::Tools { verb: "left out", name, detail });
        }
        Ok(NoneType)
    }

    fn _has_compiler<'v>(tools: Value<'v>) -> anyhow::Result<bool> {
        Ok(toolset("tools", Some(tools))?.iter().any(|tool| match tool {
            Tool::Toolchain(spec) => match &spec.kind {
                ToolchainKind::Pinned(tools) => conda::has_compiler(tools),
                ToolchainKind::Host(tools) => tools.has_compiler(),
                ToolchainKind::Sdk(_) | ToolchainKind::Image(_) => false,
            },
            Tool::Tree(_) => false,
        }))
    }

    fn _wheel_suits(name: String, abi: &str) -> anyhow::Result<bool> {
        Ok(WheelFile { path: Default::default(), name }.suits(abi))
    }
}
