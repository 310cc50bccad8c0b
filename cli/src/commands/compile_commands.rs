//! `engine compile-commands`.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
use engine_base::problem;
use engine_core::inspect::Inspector;
use engine_core::model::Stage;

use crate::{outputs, report};

/// To the headers that only sandboxes have. Like any `result` link, it is in no source and keeps its target.
const LINK: &str = "result-.editor";

pub fn run(inspector: Inspector, targets: &[Arc<Stage>], out: Option<&Path>) -> Result<()> {
    let here = inspector.inputs.host.folder();
    let definition = here.join(targets.first().map_or("engine.star", |it| &it.origin.root));
    let folder = definition.parent().unwrap_or(here).canonicalize()?;
    let (link, file) =
        (folder.join(LINK), out.map_or(folder.join("compile_commands.json"), |it| here.join(it)));
    let commands = inspector.compile_commands(targets, &link)?;
    if commands.entries.is_empty() {
        bail!(
            problem!(
                "no stage compiled a C, C++ or CUDA file of yours, so {} is not written",
                file.display()
            )
            .hint("name a stage whose `src` has some")
        );
    }
    outputs::link(&inspector.inputs.store, &inspector.inputs.events, &link, &commands.headers)?;
    outputs::write(&file, &format!("{:#}\n", serde_json::Value::from(commands.entries)))?;
    report::line_to_stdout(file.display())
}
