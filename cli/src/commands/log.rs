//! `engine log`.

use anyhow::Result;
use engine_base::problem;
use engine_core::inspect::Inspector;

use crate::project::Project;
use crate::report;

pub fn run(inspector: Inspector, mut project: Project, def: &Option<String>, is_raw: bool) -> Result<()> {
    let stage = project.stage_to_debug(def)?;
    let never_run = || {
        problem!("stage `{}` has not run with this store", stage.name)
            .hint(format!("run `engine realize {}`", stage.address()))
    };
    report::to_stdout(inspector.log(&stage, is_raw).ok_or_else(never_run)?)
}
