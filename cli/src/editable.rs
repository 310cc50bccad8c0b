//! The links through which editable installs see the latest wheel.
//!
//! `result-STAGE@ABI` lies beside the definition. Like any `result` link, it is in no source and keeps its target.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use engine_base::Host;
use engine_core::keying::Inputs;
use engine_core::model::{Outcome, Stage};
use engine_core::results::roots;
use engine_core::source::is_result_link;
use engine_python::packaging::{WheelFile, editable};

use crate::outputs;
use crate::warning::Warning;

fn folder_of(host: &Host, stage: &Stage) -> PathBuf {
    let file = host.folder().join(&*stage.origin.root);
    file.parent().unwrap_or(&file).to_owned()
}

/// Makes or moves the link of a stage that the session has realised, and gives its path.
pub fn link(inputs: &Inputs, outcomes: &[Outcome], stage: &Arc<Stage>, abi: &str) -> Result<PathBuf> {
    let link = folder_of(&inputs.host, stage).canonicalize()?.join(format!("result-{}@{abi}", stage.name));
    outputs::link(&inputs.store, &inputs.events, &link, &editable(inputs, stage)?)?;
    roots::note_needs(&inputs.store, outcomes, &[(stage, link.clone())])?;
    Ok(link)
}

/// Moves the links of all stages that the session has realised.
pub fn refresh(inputs: &Inputs, outcomes: &[Outcome]) -> Result<()> {
    let mut one_for_each_definition: Vec<_> = outcomes.iter().map(|it| &it.stage).collect();
    one_for_each_definition.dedup_by_key(|stage| stage.origin.root.clone());
    for first in one_for_each_definition {
        for (name, abi) in links_in(&folder_of(&inputs.host, first)) {
            let mut realised = outcomes.iter().filter(|it| it.output().is_some()).map(|it| &it.stage);
            let stage = realised.find(|it| it.name == name && it.origin.root == first.origin.root);
            let Some(stage) = stage else { continue };
            let why = match WheelFile::of(inputs, stage) {
                Ok(wheel) if wheel.suits(&abi) => {
                    link(inputs, outcomes, stage, &abi)?;
                    continue;
                }
                Ok(wheel) => {
                    format!("{} is for another Python; realise with that install's first on PATH", wheel.name)
                }
                Err(error) => error.to_string(),
            };
            inputs.events.warn(Warning::StaleInstall { stage: &name, abi: &abi, why });
        }
    }
    Ok(())
}

/// Each link's stage and ABI.
fn links_in(folder: &Path) -> Vec<(String, String)> {
    let parse = |entry: std::fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        let (stage, abi) = name.strip_prefix("result-")?.split_once('@')?;
        is_result_link(&entry.path()).then(|| (stage.to_owned(), abi.to_owned()))
    };
    folder.read_dir().into_iter().flatten().flatten().filter_map(parse).collect()
}
