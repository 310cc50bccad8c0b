//! Every warning of this crate, and its words.

use std::path::Path;

use engine_core::model::Warns;
use indicatif::HumanBytes;

impl Warns for Warning<'_> {}

#[derive(Debug, thiserror::Error)]
pub enum Warning<'a> {
    #[error("{} is not engine's link, so it is left as it is; move it, or pass `--no-link`", .0.display())]
    ForeignLink(&'a Path),
    #[error(
        "the editable install for {abi} is not updated: {why}. If it is gone, remove result-{stage}@{abi}"
    )]
    StaleInstall { stage: &'a str, abi: &'a str, why: String },
    #[error("engine.lock also pins {}, which this run did not meet; `engine lock --prune` removes such toolchains", .0.join(", "))]
    UnusedPins(&'a [String]),
    #[error("the definition has no pinned_tools, so there is nothing to lock")]
    NothingToLock,
    #[error(
        "the store stays over {0}, since links and running builds need the rest\nhint: `engine store usage` names the links"
    )]
    StaysOver(HumanBytes),
    #[error("cannot keep the store within its size: {0:#}")]
    CannotCollect(anyhow::Error),
}
