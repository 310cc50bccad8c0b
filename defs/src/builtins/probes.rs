//! `probe_result`: a stage's answer, which is worked out when the definition first reads it.

use std::fmt;
use std::sync::Arc;

use allocative::Allocative;
use anyhow::Result;
use engine_core::model::{Filter, Stage, Tree};
use starlark::environment::{GlobalsBuilder, Methods, MethodsBuilder};
use starlark::eval::Evaluator;
use starlark::values::{NoSerialize, ProvidesStaticType, StarlarkValue, Value, starlark_value};
use starlark::{starlark_module, starlark_simple_value};

use crate::context::Context;
use crate::values::whole_stage;

#[derive(Debug, ProvidesStaticType, NoSerialize, Allocative)]
struct Probe(#[allocative(skip)] Arc<Stage>);
starlark_simple_value!(Probe);

impl Probe {
    fn text(&self, file: &str) -> Result<String> {
        let file = Tree::Output(self.0.clone()).pick(file, Filter::default(), self.0.origin.clone())?;
        let bytes = Context::with_current(|context| {
            context.off_the_clock(|| {
                context.reader.realize_among(&self.0, &context.probes.borrow())?;
                context.reader.read(&file)
            })
        })?;
        // A compiler quotes source lines in whatever encoding they have.
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn is_ok(&self) -> Result<bool> {
        Ok(self.text("status")?.trim() == "0")
    }
}

impl fmt::Display for Probe {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "<probe {}>", self.0.name)
    }
}

starlark::methods_static!(ATTRIBUTES = attributes);

#[starlark_value(type = "probe")]
impl<'v> StarlarkValue<'v> for Probe {
    fn get_methods() -> Option<&'static Methods> {
        Some(ATTRIBUTES.methods())
    }

    /// Were every probe true, a forgotten `.ok` would silently choose the wrong branch.
    fn to_bool(&self) -> bool {
        self.is_ok().unwrap_or_else(|error| {
            Context::with_current(|context| context.defer(error));
            false
        })
    }
}

#[starlark_module]
fn attributes(methods: &mut MethodsBuilder) {
    #[starlark(attribute)]
    fn ok(this: &Probe) -> anyhow::Result<bool> {
        this.is_ok()
    }

    #[starlark(attribute)]
    fn stdout(this: &Probe) -> anyhow::Result<String> {
        this.text("stdout")
    }

    #[starlark(attribute)]
    fn log(this: &Probe) -> anyhow::Result<String> {
        this.text("log")
    }
}

#[starlark_module]
pub(super) fn register(globals: &mut GlobalsBuilder) {
    fn probe_result<'v>(stage: Value<'v>, eval: &mut Evaluator<'v, '_, '_>) -> anyhow::Result<Probe> {
        let found = whole_stage("`stage`", "a whole stage", stage)?;
        Context::of(eval).probes.borrow_mut().push(found.clone());
        Ok(Probe(found))
    }
}
