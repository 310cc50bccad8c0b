//! `engine log`.

use anyhow::Result;
use engine_core::{Session, StageFailed, problem};

use crate::project::Project;
use crate::report;

pub fn run(session: &Session, mut project: Project, def: &Option<String>) -> Result<()> {
    let stage = match project.one_stage(def) {
        // The definition reads a stage that has no result. That stage's log is what a user wants then.
        Err(error) if error.is::<StageFailed>() => {
            let name = def.as_deref().and_then(|def| def.rsplit(':').next());
            let outcomes = session.outcomes();
            let missing = outcomes.iter().find(|it| it.output().is_none()).map_or("", |it| &it.stage.name);
            let named =
                outcomes.iter().find(|it| Some(it.stage.name.as_str()) == name).map(|it| it.stage.clone());
            named.ok_or_else(|| {
                problem!("the definition reads stage `{missing}`, which has no result")
                    .hint("run `engine realize` first")
            })?
        }
        stage => stage?,
    };
    let never_run = || {
        problem!("stage `{}` has not run with this store", stage.name)
            .hint(format!("run `engine realize {}`", stage.address()))
    };
    report::to_stdout(session.log(&stage).ok_or_else(never_run)?)
}
