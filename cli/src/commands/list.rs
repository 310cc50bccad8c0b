//! `engine list`.

use anyhow::Result;

use crate::project::Project;
use crate::report::{self, table};

pub fn run(mut project: Project, def: &Option<String>) -> Result<()> {
    let (definition, name) = project.open(def.as_deref())?;
    if name != "default" {
        definition.select(name)?;
    }
    project.options.check_all_known()?;
    let stages = definition
        .stages
        .iter()
        .map(|stage| vec![stage.name.clone(), stage.kind().to_owned(), stage.origin.to_string()]);
    // A variable that only repeats its stage's name says nothing new.
    let targets = definition
        .targets
        .iter()
        .filter(|(name, stages)| !matches!(&stages[..], [only] if only.name == *name));
    let targets = targets.map(|(name, stages)| {
        vec![name.clone(), stages.iter().map(|stage| stage.name.as_str()).collect::<Vec<_>>().join(", ")]
    });
    let options = project.options.declared().into_iter().map(|option| {
        let mut notes = Vec::from_iter(option.env.map(|name| format!("${name}")));
        notes.extend((option.value != option.default).then(|| format!("default {}", option.default)));
        notes.extend(
            option
                .choices
                .map(|choices| choices.iter().map(ToString::to_string).collect::<Vec<_>>().join("|")),
        );
        vec![format!("{}={}", option.name, option.value), notes.join("; "), option.help]
    });
    report::to_stdout(
        [
            table("Stages", stages.collect()),
            table("Variables", targets.collect()),
            table("Options", options.collect()),
        ]
        .concat(),
    )
}
