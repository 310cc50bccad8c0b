//! `engine show`.

use std::sync::Arc;

use anyhow::Result;
use engine_core::inspect::Inspector;
use engine_core::model::{Ingredients, Stage};
use serde_json::{Value, json};

use crate::report;

pub fn run(inspector: Inspector, stage: &Arc<Stage>) -> Result<()> {
    let resolved = inspector.ingredients(stage)?;
    let outcomes = inspector.outcomes(std::slice::from_ref(stage))?;
    let output = outcomes.iter().find(|it| it.stage.is_same(stage)).and_then(|it| it.output());
    let mut shown = json!({
        "name": stage.name,
        "kind": stage.kind(),
        "defined": stage.origin.to_string(),
        "depends": stage.dependencies().iter().map(|it| &it.name).collect::<Vec<_>>(),
        "arguments": stage.arguments(),
        "key": resolved.as_ref().map(|it| it.key().to_string()),
        "digest": output.map(|it| it.to_string()),
        "ingredients": Value::Null,
    });
    for (kind, name, value) in resolved.iter().flat_map(Ingredients::iter) {
        shown["ingredients"][kind.name()][name] = value.into();
    }
    report::to_stdout(format!("{shown:#}\n"))
}
