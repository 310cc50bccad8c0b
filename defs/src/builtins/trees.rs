//! `source`, `pick`, `read` and `files`.

use anyhow::Result;
use engine_base::text;
use engine_core::model::Filter;
use starlark::environment::GlobalsBuilder;
use starlark::eval::Evaluator;
use starlark::starlark_module;
use starlark::values::Value;
use starlark::values::none::NoneOr;

use crate::context::{Context, folder_of};
use crate::values::{self, TreeValue, given, list, string};

fn filter(include: Option<Value>, exclude: Option<Value>) -> Result<Filter> {
    let include = given(include).map(|patterns| list("include", Some(patterns), string)).transpose()?;
    Filter::new(include, list("exclude", exclude, string)?)
}

#[starlark_module]
pub(super) fn register(globals: &mut GlobalsBuilder) {
    fn source<'v>(
        #[starlark(default = ".")] path: &str,
        include: Option<Value<'v>>,
        exclude: Option<Value<'v>>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<TreeValue> {
        let origin = Context::of(eval).origin(eval);
        engine_core::source::find(folder_of(&origin), path, filter(include, exclude)?, origin.clone())
            .map(TreeValue)
    }

    fn pick<'v>(
        tree: Value<'v>,
        #[starlark(default = ".")] path: &str,
        include: Option<Value<'v>>,
        exclude: Option<Value<'v>>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<TreeValue> {
        values::tree("`tree`", tree)?
            .pick(path, filter(include, exclude)?, Context::of(eval).origin(eval))
            .map(TreeValue)
    }

    fn read<'v>(
        tree: Value<'v>,
        #[starlark(default = NoneOr::None)] path: NoneOr<&str>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<String> {
        let context = Context::of(eval);
        let path = path.into_option().unwrap_or(".");
        let file = values::tree("`tree`", tree)?.pick(path, Filter::default(), context.origin(eval))?;
        text::decode(&context.off_the_clock(|| context.reader.read(&file))?, file.describe().as_ref())
    }

    fn files<'v>(tree: Value<'v>, eval: &mut Evaluator<'v, '_, '_>) -> anyhow::Result<Vec<String>> {
        let (context, tree) = (Context::of(eval), values::tree("`tree`", tree)?);
        context.off_the_clock(|| context.reader.files(&tree))
    }
}
