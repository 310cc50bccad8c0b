//! How the standard library puts work off until a stage is wanted. The name is not for users.

use std::sync::Arc;

use anyhow::Result;
use engine_core::model::{Action, Stage, Tree, Wait, Waiting};
use starlark::environment::GlobalsBuilder;
use starlark::eval::Evaluator;
use starlark::starlark_module;
use starlark::values::Value;
use starlark::values::none::NoneOr;

use super::stages::{enter, sources};
use crate::context::Context;
use crate::values::TreeValue;

/// A stand-in for the stage `name`, or `None` once that is wanted and `needs` are realised.
pub(super) fn wait(eval: &Evaluator, name: &str, kind: Wait, needs: Vec<Tree>) -> Result<Option<TreeValue>> {
    let contents = needs.into_iter().filter(|tree| tree.stage().is_some()).collect();
    let action = Action::Builtin { recipe: Arc::new(Waiting { kind }), contents, tools: Vec::new() };
    let context = Context::of(eval);
    let stand_in = Stage::new(name, context.origin(eval), action)?;
    if context.reader.may_go_on(&stand_in) { Ok(None) } else { enter(eval, stand_in).map(Some) }
}

#[starlark_module]
pub(super) fn register(globals: &mut GlobalsBuilder) {
    fn _wait<'v>(
        name: &str,
        needs: Option<Value<'v>>,
        #[starlark(default = false)] is_costly: bool,
        #[starlark(default = false)] is_release: bool,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<NoneOr<TreeValue>> {
        let kind = [(is_release, Wait::Release), (is_costly, Wait::Costly)].into_iter().find(|it| it.0);
        let needs = sources(needs)?.into_iter().map(|(_, tree)| tree).collect();
        wait(eval, name, kind.map_or(Wait::Quick, |it| it.1), needs).map(NoneOr::from_option)
    }
}
