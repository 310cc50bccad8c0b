//! `engine show`.

use std::sync::Arc;

use anyhow::Result;
use engine_core::{Session, Stage};
use serde_json::{Value, json};

use crate::report;

pub fn run(session: &Session, stage: &Arc<Stage>) -> Result<()> {
    let resolved = session.ingredients(stage)?;
    let mut shown = json!({
        "name": stage.name,
        "kind": stage.kind(),
        "defined": stage.origin.to_string(),
        "depends": stage.dependencies().iter().map(|it| &it.name).collect::<Vec<_>>(),
        "arguments": stage.arguments(),
        "key": resolved.as_ref().map(|(key, _)| key.to_string()),
        "digest": session.outcomes().iter().find(|it| it.stage.is_same(stage)).and_then(|it| Some(it.output()?.to_string())),
        "ingredients": Value::Null,
    });
    for (kind, name, value) in resolved.iter().flat_map(|(_, ingredients)| ingredients.iter()) {
        shown["ingredients"][kind.name()][name] = value.into();
    }
    report::to_stdout(format!("{shown:#}\n"))
}
