//! What `std/check_wheel.star` must know in order to install a wheel. The names are not for users.

use std::sync::Arc;

use engine_core::model::{Stage, Tree};
use engine_python::packaging::{CHECKED_WHEEL, WheelPython, wheel_python, wheel_requirements, wheel_to_read};
use starlark::environment::GlobalsBuilder;
use starlark::eval::Evaluator;
use starlark::starlark_module;
use starlark::values::Value;
use starlark::values::none::NoneOr;
use starlark::values::structs::AllocStruct;

use crate::context::Context;
use crate::values::{TreeValue, list, string, whole_stage};

fn stage_of(wheel: Value) -> anyhow::Result<Arc<Stage>> {
    whole_stage("`wheel`", "a whole stage that gives a wheel", wheel)
}

#[starlark_module]
pub(super) fn register(globals: &mut GlobalsBuilder) {
    fn _wheel_to_read<'v>(
        wheel: Value<'v>,
        extras: Value<'v>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<NoneOr<TreeValue>> {
        let (context, stage, extras) =
            (Context::of(eval), stage_of(wheel)?, list("extras", Some(extras), string)?);
        let stage = context.off_the_clock(|| wheel_to_read(context.reader, &stage, &extras));
        Ok(NoneOr::from_option(stage.map(|it| TreeValue(Tree::Output(it)))))
    }

    fn _wheel_needs<'v>(
        wheel: Value<'v>,
        extras: Value<'v>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<Value<'v>> {
        let (stage, extras) = (stage_of(wheel)?, list("extras", Some(extras), string)?);
        let (context, heap) = (Context::of(eval), eval.heap());
        let python = context.off_the_clock(|| wheel_python(context.reader, &stage))?;
        let requires = context.off_the_clock(|| wheel_requirements(context.reader, &stage, &extras))?;
        let (none, mut arch) = (Value::new_none(), Value::new_none());
        let (program, conda, image) = match python {
            WheelPython::Host(program) => (program, Vec::new(), none),
            WheelPython::Conda(packages, platform) => {
                arch = heap.alloc(platform.arch());
                (String::new(), packages, none)
            }
            WheelPython::Image(tool) => (String::new(), Vec::new(), crate::values::tool_value(heap, tool)),
        };
        Ok(heap.alloc(AllocStruct([
            ("program", heap.alloc(program)),
            ("conda", heap.alloc(conda)),
            ("arch", arch),
            ("image", image),
            ("requires", heap.alloc(requires)),
            ("folder", heap.alloc(CHECKED_WHEEL)),
            ("refusals", heap.alloc(include_str!("../../std/check_wheel_refusals.py"))),
            ("installer", heap.alloc(include_str!("../../std/check_wheel.py"))),
        ])))
    }
}
