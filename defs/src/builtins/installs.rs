//! What `std/check_wheel.star` must know in order to install a wheel. The name is not for users.

use anyhow::bail;
use engine_core::model::Tree;
use engine_python::packaging::{CHECKED_WHEEL, WheelPython, wheel_python, wheel_requirements};
use starlark::environment::GlobalsBuilder;
use starlark::eval::Evaluator;
use starlark::starlark_module;
use starlark::values::Value;
use starlark::values::structs::AllocStruct;

use crate::context::Context;
use crate::values::{tree, wrong_type};

#[starlark_module]
pub(super) fn register(globals: &mut GlobalsBuilder) {
    fn _wheel_needs<'v>(wheel: Value<'v>, eval: &mut Evaluator<'v, '_, '_>) -> anyhow::Result<Value<'v>> {
        let Ok(Tree::Output(stage)) = tree("`wheel`", wheel) else {
            bail!(wrong_type("`wheel`", "a whole stage that gives a wheel", wheel));
        };
        let (context, heap) = (Context::of(eval), eval.heap());
        let python = context.off_the_clock(|| wheel_python(context.reader, &stage))?;
        let requires = context.off_the_clock(|| wheel_requirements(context.reader, &stage))?;
        let (program, conda) = match python {
            WheelPython::Host(program) => (program, Vec::new()),
            WheelPython::Conda(packages) => (String::new(), packages),
        };
        Ok(heap.alloc(AllocStruct([
            ("program", heap.alloc(program)),
            ("conda", heap.alloc(conda)),
            ("requires", heap.alloc(requires)),
            ("folder", heap.alloc(CHECKED_WHEEL)),
            ("refusals", heap.alloc(include_str!("../../std/check_wheel_refusals.py"))),
            ("installer", heap.alloc(include_str!("../../std/check_wheel.py"))),
        ])))
    }
}
