//! `host_tools`, `sdk`, `pinned_tools`, `image` and `find_program`.

use std::sync::Arc;

use anyhow::{Context as _, bail};
use engine_base::problem;
use engine_core::model::{
    EMULATOR, HostTools, ImageTools, PinnedTools, Platform, Tool, ToolchainKind, ToolchainSpec, check_name,
};
use engine_core::tools::host::{add_command, add_program};
use engine_core::tools::pinned::image::check_reference;
use engine_core::tools::pinned::lock_beside;
use engine_core::tools::sdk::SdkSearch;
use starlark::environment::GlobalsBuilder;
use starlark::eval::Evaluator;
use starlark::starlark_module;
use starlark::values::none::NoneOr;
use starlark::values::tuple::UnpackTuple;
use starlark::values::{Value, ValueLike};

use super::stages::toolset;
use crate::context::{Context, folder_of};
use crate::values::{ToolchainValue, dict, given, list, string, tool_value};

/// Enters a toolchain that the lock file is to hold.
fn name_once(context: &Context, spec: ToolchainSpec) -> anyhow::Result<Arc<ToolchainSpec>> {
    let (mut all, spec) = (context.pinned.borrow_mut(), Arc::new(spec));
    let (name, lock) = spec.locked_as().context("it has no place in the lock file")?;
    let find = |all: &[Arc<ToolchainSpec>], name| {
        all.iter().find(|it| it.locked_as().is_some_and(|it| it.0 == name)).cloned()
    };
    match find(&all, name) {
        _ if name == EMULATOR => bail!(problem!("the name `{name}` is engine's own").hint("choose another")),
        Some(first) if first.pinned() != spec.pinned() || first.image() != spec.image() => bail!(
            problem!("the toolchain `{name}` was defined with other packages at {}", first.origin)
                .hint("engine.lock goes by name; give each variant its own, as in `\"python-\" + version`")
        ),
        Some(_) => {}
        None => all.push(spec.clone()),
    }
    if spec.platform().is_foreign() && find(&all, EMULATOR).is_none() {
        let kind = ToolchainKind::Pinned(PinnedTools::emulator(spec.platform(), lock));
        all.push(Arc::new(ToolchainSpec { kind, origin: spec.origin.clone() }));
    }
    Ok(spec)
}

#[starlark_module]
pub(super) fn register(globals: &mut GlobalsBuilder) {
    fn sdk<'v>(
        name: String,
        env: Option<Value<'v>>,
        search: Option<Value<'v>>,
        #[starlark(default = NoneOr::None)] setup: NoneOr<String>,
        #[starlark(default = true)] required: bool,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<NoneOr<ToolchainValue>> {
        let (host, origin) = (&Context::of(eval).reader.inputs.host, Context::of(eval).origin(eval));
        // An empty path is an option that was not set.
        let paths = list("search", search, string)?.into_iter().filter(|path| !path.is_empty());
        let search = paths.map(|path| host.path(folder_of(&origin), path)).collect();
        let wanted =
            SdkSearch { name, env: list("env", env, string)?, search, setup: setup.into_option(), required };
        let spec = wanted.find(host)?.map(|place| ToolchainSpec { kind: ToolchainKind::Sdk(place), origin });
        Ok(NoneOr::from_option(spec.map(|spec| ToolchainValue(Arc::new(spec)))))
    }

    fn find_program<'v>(name: &str, eval: &mut Evaluator<'v, '_, '_>) -> anyhow::Result<NoneOr<String>> {
        let found = Context::of(eval).reader.inputs.host.find_program(name);
        let real = found.and_then(|path| path.canonicalize().ok()?.into_os_string().into_string().ok());
        Ok(NoneOr::from_option(real))
    }

    fn host_tools<'v>(
        #[starlark(args)] programs: UnpackTuple<Value<'v>>,
        #[starlark(require = named)] libraries: Option<Value<'v>>,
        #[starlark(require = named)] paths: Option<Value<'v>>,
        #[starlark(require = named)] commands: Option<Value<'v>>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<ToolchainValue> {
        let origin = Context::of(eval).origin(eval);
        let base = folder_of(&origin);
        let host = &Context::of(eval).reader.inputs.host;
        let mut tools = HostTools::default();
        for (variable, text) in dict("commands", commands, string)? {
            add_command(&mut tools, host, base, &variable, &text)?;
        }
        for program in programs.items {
            for text in list("programs", Some(program), string)? {
                add_program(&mut tools, host, base, &text)?;
            }
        }
        tools.libraries = list("libraries", libraries, string)?;
        tools.paths = list("paths", paths, string)?.iter().map(|path| host.path(base, path)).collect();
        Ok(ToolchainValue(Arc::new(ToolchainSpec { kind: ToolchainKind::Host(tools), origin })))
    }

    fn image<'v>(
        name: String,
        reference: String,
        #[starlark(default = NoneOr::None)] arch: NoneOr<&str>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<ToolchainValue> {
        check_name(&name).and(check_reference(&reference))?;
        let (context, platform) = (Context::of(eval), Platform::parse(arch.into_option())?);
        let origin = context.origin(eval);
        let (folder, lock) = (folder_of(&origin).to_owned(), lock_beside(&origin.root));
        let kind = ToolchainKind::Image(ImageTools { name, reference, platform, folder, lock, python: None });
        Ok(ToolchainValue(name_once(context, ToolchainSpec { kind, origin })?))
    }

    /// The image, with the Python that has this ABI tag as its `python3`.
    fn _image_for<'v>(image: Value<'v>, abi: String, arch: &str) -> anyhow::Result<ToolchainValue> {
        let spec = image.downcast_ref::<ToolchainValue>().map(|it| &it.0);
        let Some((spec, image)) =
            spec.and_then(|it| Some((it, it.image().filter(|it| it.platform.arch() == arch)?)))
        else {
            bail!(
                problem!("`images` has something other than an image for {arch}")
                    .hint(format!("give it image(NAME, REFERENCE, arch = {arch:?})"))
            );
        };
        let kind = ToolchainKind::Image(ImageTools { python: Some(abi), ..image.clone() });
        Ok(ToolchainValue(Arc::new(ToolchainSpec { kind, origin: spec.origin.clone() })))
    }

    fn pinned_tools<'v>(
        name: &str,
        conda: Option<Value<'v>>,
        pypi: Option<Value<'v>>,
        #[starlark(require = named)] python: Option<Value<'v>>,
        #[starlark(require = named, default = NoneOr::None)] arch: NoneOr<&str>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<Value<'v>> {
        let context = Context::of(eval);
        let origin = context.origin(eval);
        let python = given(python).map(|tools| toolset("python", Some(tools))).transpose()?;
        let (conda, pypi) = (list("conda", conda, string)?, list("pypi", pypi, string)?);
        let tools =
            engine_python::pinned::tools(name, conda, pypi, python.as_deref(), arch.into_option(), &origin)?;
        let spec = name_once(context, ToolchainSpec { kind: ToolchainKind::Pinned(tools), origin })?;
        let heap = eval.heap();
        let value = |tool| tool_value(heap, tool);
        let own = value(Tool::Toolchain(spec));
        // The packages are of no use without the tools that they were chosen beside.
        let Some(rest) = python else { return Ok(own) };
        Ok(heap.alloc([own].into_iter().chain(rest.into_iter().map(value)).collect::<Vec<_>>()))
    }
}
