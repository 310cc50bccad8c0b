//! `option`, `git_info`, `platform`, `warn` and `print`.

use anyhow::Result;
use engine_core::model::{Event, Platform, Warning};
use engine_core::source::git;
use starlark::environment::GlobalsBuilder;
use starlark::eval::Evaluator;
use starlark::starlark_module;
use starlark::values::none::{NoneOr, NoneType};
use starlark::values::structs::AllocStruct;
use starlark::values::tuple::UnpackTuple;
use starlark::values::{UnpackValue, Value};

use crate::context::{Context, folder_of};
use crate::values::{given, list, sequence, string, wrong_type};
use crate::{OptionValue, Setting};

fn option_value(place: &str, value: Value) -> Result<OptionValue> {
    Ok(if let Some(flag) = value.unpack_bool() {
        OptionValue::Bool(flag)
    } else if let Ok(Some(number)) = i64::unpack_value(value) {
        OptionValue::Int(number)
    } else if let Some(text) = value.unpack_str() {
        OptionValue::Text(text.to_owned())
    } else if sequence(value).is_some() {
        OptionValue::List(list("default", Some(value), string)?)
    } else {
        let problem = wrong_type(place, "a bool, an int, a string or a list of strings", value);
        return Err(problem.hint("for an option that may be unset, use \"\" or []").into());
    })
}

pub(super) fn register(globals: &mut GlobalsBuilder) {
    functions(globals);
    globals.set("platform", AllocStruct([("machine", Platform::HOST.arch())]));
}

#[starlark_module]
fn functions(globals: &mut GlobalsBuilder) {
    fn option<'v>(
        name: String,
        default: Value<'v>,
        #[starlark(default = NoneOr::None)] env: NoneOr<String>,
        choices: Option<Value<'v>>,
        #[starlark(default = "")] help: &str,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<Value<'v>> {
        let context = Context::of(eval);
        let default = option_value("`default`", default)?;
        let choices =
            given(choices).map(|choices| list("choices", Some(choices), option_value)).transpose()?;
        let (value, env) = (default.clone(), env.into_option());
        let setting = Setting { name: name.clone(), default, value, env, choices, help: help.to_owned() };
        let value = context.options.declare(&context.reader.inputs.host, setting)?;
        context.reader.note_option(&name, value.to_string());
        Ok(match value {
            OptionValue::Bool(flag) => Value::new_bool(flag),
            OptionValue::Int(number) => eval.heap().alloc(number),
            OptionValue::Text(text) => eval.heap().alloc(text),
            OptionValue::List(items) => eval.heap().alloc(items),
        })
    }

    fn git_info<'v>(
        #[starlark(default = ".")] path: &str,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<Value<'v>> {
        let (context, heap) = (Context::of(eval), eval.heap());
        let path = folder_of(&context.origin(eval)).join(path);
        let info = context.off_the_clock(|| git::git_info(&context.reader.inputs.host, &path))?;
        let Some(info) = info else { return Ok(Value::new_none()) };
        Ok(heap.alloc(AllocStruct([
            ("commit", heap.alloc(info.commit)),
            ("tag", heap.alloc(NoneOr::from_option(info.tag))),
            ("dirty", Value::new_bool(info.dirty)),
            ("timestamp", heap.alloc(info.timestamp)),
        ])))
    }

    fn warn<'v>(message: Value<'v>, eval: &mut Evaluator<'v, '_, '_>) -> anyhow::Result<NoneType> {
        Context::of(eval).reader.inputs.events.warn(Warning::Said(&message.to_str()));
        Ok(NoneType)
    }

    fn print<'v>(
        #[starlark(args)] values: UnpackTuple<Value<'v>>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<NoneType> {
        let words: Vec<_> = values.items.iter().map(|value| value.to_str()).collect();
        let (context, text) = (Context::of(eval), words.join(" "));
        if context.is_news(&context.origin(eval), &text) {
            context.reader.inputs.events.emit(Event::Printed(&text));
        }
        Ok(NoneType)
    }
}
