//! Trees and toolchains as Starlark values, and the checks of arguments that take them.

use std::fmt;
use std::sync::Arc;

use allocative::Allocative;
use anyhow::Result;
use engine_base::{Problem, problem};
use engine_core::model::{Stage, Tool, ToolchainKind, ToolchainSpec, Tree};
use starlark::starlark_simple_value;
use starlark::values::dict::DictRef;
use starlark::values::list::ListRef;
use starlark::values::tuple::TupleRef;
use starlark::values::{
    Heap, NoSerialize, ProvidesStaticType, StarlarkValue, Value, ValueLike, starlark_value,
};

/// How a tree starts when it is made into text.
pub(crate) const TREE_MARK: &str = "<tree: ";

#[derive(Debug, ProvidesStaticType, NoSerialize, Allocative)]
pub(crate) struct TreeValue(#[allocative(skip)] pub Tree);
starlark_simple_value!(TreeValue);

#[starlark_value(type = "tree")]
impl<'v> StarlarkValue<'v> for TreeValue {
    fn get_attr(&self, attribute: &str, heap: Heap<'v>) -> Option<Value<'v>> {
        match (&self.0, attribute) {
            (Tree::Output(stage), "name") => Some(heap.alloc(stage.name.as_str())),
            _ => None,
        }
    }
}

impl fmt::Display for TreeValue {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{TREE_MARK}{}>", self.0.describe().replace('`', ""))
    }
}

#[derive(Debug, ProvidesStaticType, NoSerialize, Allocative)]
pub(crate) struct ToolchainValue(#[allocative(skip)] pub Arc<ToolchainSpec>);
starlark_simple_value!(ToolchainValue);

#[starlark_value(type = "toolchain")]
impl<'v> StarlarkValue<'v> for ToolchainValue {
    fn get_attr(&self, attribute: &str, heap: Heap<'v>) -> Option<Value<'v>> {
        match (&self.0.kind, attribute) {
            (ToolchainKind::Sdk(place), "name") => Some(heap.alloc(place.name.as_str())),
            (ToolchainKind::Sdk(place), "path") => Some(heap.alloc(place.path.as_str())),
            _ => None,
        }
    }
}

impl fmt::Display for ToolchainValue {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("<toolchain>")
    }
}

pub(crate) fn wrong_type(place: &str, wanted: &str, value: Value) -> Problem {
    problem!("{place} must be {wanted}, but is of type {}", value.get_type())
}

/// An argument that was left out or is `None`.
pub(crate) fn given(value: Option<Value>) -> Option<Value> {
    value.filter(|value| !value.is_none())
}

pub(crate) fn tree(place: &str, value: Value) -> Result<Tree> {
    match (value.downcast_ref::<TreeValue>(), value.unpack_str()) {
        (Some(tree), _) => Ok(tree.0.clone()),
        (_, Some(path)) => {
            Err(wrong_type(place, "a tree", value).hint(format!("write source({path:?})")).into())
        }
        _ => Err(wrong_type(place, "a tree (a source, a stage, or a `pick` of one)", value).into()),
    }
}

/// A stage's output, and no part of it. `wanted` is what the error asks for.
pub(crate) fn whole_stage(place: &str, wanted: &str, value: Value) -> Result<Arc<Stage>> {
    match tree(place, value) {
        Ok(Tree::Output(stage)) => Ok(stage),
        _ => Err(wrong_type(place, wanted, value).into()),
    }
}

pub(crate) fn tool(place: &str, value: Value) -> Result<Tool> {
    if let Some(toolchain) = value.downcast_ref::<ToolchainValue>() {
        return Ok(Tool::Toolchain(toolchain.0.clone()));
    }
    let problem = || wrong_type(place, "a toolchain or a stage", value);
    match (value.downcast_ref::<TreeValue>(), value.unpack_str()) {
        (Some(tree), _) => Ok(Tool::Tree(tree.0.clone())),
        (_, Some(program)) => Err(problem().hint(format!("write host_tools({program:?})")).into()),
        _ => Err(problem().into()),
    }
}

pub(crate) fn string(place: &str, value: Value) -> Result<String> {
    Ok(value.unpack_str().ok_or_else(|| wrong_type(place, "a string", value))?.to_owned())
}

pub(crate) fn sequence(value: Value<'_>) -> Option<&[Value<'_>]> {
    ListRef::from_value(value).map(ListRef::content).or_else(|| Some(TupleRef::from_value(value)?.content()))
}

/// The items of a list; a single value stands for a list of one.
pub(crate) fn list<'v, T>(
    argument: &str,
    value: Option<Value<'v>>,
    item: impl Fn(&str, Value<'v>) -> Result<T>,
) -> Result<Vec<T>> {
    let Some(value) = given(value) else { return Ok(Vec::new()) };
    let place = format!("each item of `{argument}`");
    sequence(value).unwrap_or(&[value]).iter().map(|value| item(&place, *value)).collect()
}

/// The entries of a dict whose keys are strings.
pub(crate) fn dict<'v, T>(
    argument: &str,
    value: Option<Value<'v>>,
    item: impl Fn(&str, Value<'v>) -> Result<T>,
) -> Result<Vec<(String, T)>> {
    let Some(value) = given(value) else { return Ok(Vec::new()) };
    let entries =
        DictRef::from_value(value).ok_or_else(|| wrong_type(&format!("`{argument}`"), "a dict", value))?;
    let entry = |(key, value)| {
        let key = string(&format!("each key of `{argument}`"), key)?;
        let item = item(&format!("{argument}[{key:?}]"), value)?;
        Ok((key, item))
    };
    entries.iter().map(entry).collect()
}

pub(crate) fn tool_value<'v>(heap: Heap<'v>, tool: Tool) -> Value<'v> {
    match tool {
        Tool::Toolchain(spec) => heap.alloc(ToolchainValue(spec)),
        Tool::Tree(tree) => heap.alloc(TreeValue(tree)),
    }
}
