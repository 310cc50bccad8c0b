//! `engine list`.

use std::sync::Arc;

use anyhow::Result;
use engine_core::model::{Stage, Wait};
use engine_core::realize::Effort;
use engine_defs::{Definition, Setting};

use crate::project::Project;
use crate::report::{self, table};

pub fn run(mut project: Project, def: &Option<String>) -> Result<()> {
    // A release shows its stages only if it is named.
    let releases = |definition: &Definition, name: &str| match definition.select(name) {
        Ok(named) => named.into_iter().filter(|it| it.wait() == Some(Wait::Release)).collect(),
        Err(_) => definition.may_hide(name, |it| it.is_stem_of(name)),
    };
    let (definition, name) = project.open_with(def.as_deref(), Effort::Nothing, releases)?;
    if name != "default" {
        definition.select(name)?;
    }
    project.options.check_all_known()?;
    let stages = definition.stages.iter();
    let stages = stages.map(|it| vec![it.name.clone(), it.kind().to_owned(), it.origin.to_string()]);
    let mut text = table("Stages", stages.collect());
    text += &table("Variables", definition.targets.iter().filter_map(variable).collect());
    text += &table("Options", project.options.declared().into_iter().map(option).collect());
    report::to_stdout(text)
}

fn variable((name, stages): &(String, Vec<Arc<Stage>>)) -> Option<Vec<String>> {
    let names: Vec<_> = stages.iter().map(|stage| stage.name.as_str()).collect();
    // A variable that only repeats its stage's name says nothing new.
    (names != [name]).then(|| vec![name.clone(), names.join(", ")])
}

fn option(Setting { name, default, value, env, choices, help }: Setting) -> Vec<String> {
    let mut notes = Vec::from_iter(env.map(|name| format!("${name}")));
    notes.extend((value != default).then(|| format!("default {default}")));
    notes.extend(choices.map(|all| all.iter().map(ToString::to_string).collect::<Vec<_>>().join("|")));
    vec![format!("{name}={value}"), notes.join("; "), help]
}
