//! `host_tools` and `pinned_tools`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::bail;
use engine_core::{HostTools, PinnedTools, ToolchainKind, ToolchainSpec, problem};
use starlark::environment::GlobalsBuilder;
use starlark::eval::Evaluator;
use starlark::starlark_module;
use starlark::values::Value;
use starlark::values::tuple::UnpackTuple;

use crate::context::{Context, folder_of};
use crate::values::{ToolchainValue, list, string};

fn absolute(base: &Path, path: &str) -> PathBuf {
    base.join(path).components().collect()
}

#[starlark_module]
pub(super) fn register(globals: &mut GlobalsBuilder) {
    fn host_tools<'v>(
        #[starlark(args)] programs: UnpackTuple<Value<'v>>,
        #[starlark(require = named)] libraries: Option<Value<'v>>,
        #[starlark(require = named)] paths: Option<Value<'v>>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<ToolchainValue> {
        let origin = Context::of(eval).origin(eval);
        let base = folder_of(&origin);
        let mut names = Vec::new();
        for program in programs.items {
            for name in list("programs", Some(program), string)? {
                if name.is_empty() {
                    bail!(problem!("a program's name is empty"));
                }
                names.push(if name.contains('/') {
                    absolute(base, &name).display().to_string()
                } else {
                    name
                });
            }
        }
        let tools = HostTools {
            programs: names,
            libraries: list("libraries", libraries, string)?,
            paths: list("paths", paths, string)?.iter().map(|path| absolute(base, path)).collect(),
        };
        Ok(ToolchainValue(Arc::new(ToolchainSpec { kind: ToolchainKind::Host(tools), origin })))
    }

    fn pinned_tools<'v>(
        name: &str,
        conda: Option<Value<'v>>,
        pypi: Option<Value<'v>>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<ToolchainValue> {
        let context = Context::of(eval);
        let origin = context.origin(eval);
        let tools =
            PinnedTools::new(name, list("conda", conda, string)?, list("pypi", pypi, string)?, &origin)?;
        let mut all = context.pinned.borrow_mut();
        let first = all.iter().find(|spec| spec.pinned().is_some_and(|first| first.name == name));
        if let Some(first) = first.filter(|first| first.pinned() != Some(&tools)) {
            bail!(
                problem!("the toolchain `{name}` was defined with other packages at {}", first.origin).hint(
                    "engine.lock goes by name; give each variant its own, as in `\"python-\" + version`"
                )
            );
        }
        let is_new = first.is_none();
        let spec = Arc::new(ToolchainSpec { kind: ToolchainKind::Pinned(tools), origin });
        all.extend(is_new.then(|| spec.clone()));
        Ok(ToolchainValue(spec))
    }
}
