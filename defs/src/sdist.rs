//! The stage that builds a requirement which has only an sdist.

use std::sync::Arc;

use anyhow::{Result, bail};
use engine_base::{Origin, problem};
use engine_core::model::{ImageTools, Neighbour, Package, PinnedTools, Stage};
use engine_core::realize::Reader;
use engine_core::tools::pinned::{builder_prefix, conda};
use serde_json::{Value, json};

use crate::Definition;

/// How many sdists may each need the next in order to build.
const DEEPEST: usize = 4;

fn describe(neighbour: &Neighbour) -> Value {
    match neighbour {
        Neighbour::Host(program) => program.as_str().into(),
        Neighbour::Image(ImageTools { name, reference, python, .. }) => {
            json!({"name": name, "reference": reference, "abi": python})
        }
        Neighbour::Pinned(PinnedTools { name, conda, pypi, neighbours, .. }) => {
            json!({"name": name, "conda": conda, "pypi": pypi, "python": Vec::from_iter(neighbours.iter().map(describe))})
        }
    }
}

/// It is built for the Python of `tools`, whose conda packages are `installed`.
pub fn define_sdist(
    reader: Reader,
    tools: &PinnedTools,
    installed: &[Package],
    sdist: &Package,
) -> Result<Arc<Stage>> {
    let name = builder_prefix(&tools.name) + &sdist.name;
    if name.matches(&builder_prefix("")).count() > DEEPEST {
        bail!(
            problem!("more than {DEEPEST} requirements with no wheel each need the next in order to build")
                .hint("if one needs itself, put a wheel of it in a folder that PIP_FIND_LINKS names")
        );
    }
    let python = installed.iter().find(|it| it.name == "python").map(|it| format!("python=={}", it.version));
    let job = json!({
        "name": name,
        "arch": tools.platform.arch(),
        "file": sdist.file,
        "sha256": sdist.sha256,
        "conda": Vec::from_iter(tools.conda.iter().cloned().chain(python)),
        "python": Vec::from_iter(tools.neighbours.iter().map(describe)),
        "has_compiler": tools.neighbours.iter().any(|it| matches!(it, Neighbour::Pinned(tools) if conda::has_compiler(tools))),
    });
    let text =
        format!("job = json.decode({}); {}", Value::from(job.to_string()), include_str!("../std/sdist.star"));
    // Its pins go into the same lock file.
    let root = tools.lock.with_file_name("engine.star");
    let path = Arc::new(reader.inputs.host.folder().join(&root));
    let origin =
        Origin { file: "<std>/sdist.star".into(), path, line: 0, root: root.to_string_lossy().into() };
    Definition::default_of(reader, &origin, &text)
}
