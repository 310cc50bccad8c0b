//! The machine that a stage's tools make: one processor, and one root.

use std::sync::Arc;

use anyhow::{Result, bail};
use engine_base::problem;

use super::{PinnedTools, Platform, Stage, ToolchainKind, ToolchainSpec, Tree};

/// Its platform, and the emulator if it needs one.
pub(super) fn of(stage: &Stage) -> Result<(Platform, Option<Arc<ToolchainSpec>>)> {
    if !stage.has_sandbox() {
        let mut made = stage.inputs().filter_map(Tree::stage).map(|it| it.platform);
        let first = made.next().filter(|first| made.all(|it| it == *first));
        return Ok((first.unwrap_or(Platform::HOST), None));
    }
    let all: Vec<_> = stage.toolchains().collect();
    let Some(first) = all.first() else { return Ok((Platform::HOST, None)) };
    let (name, platform) = (&stage.name, first.platform());
    if let Some(other) = all.iter().find(|it| it.platform() != platform) {
        let [one, other] = [first, other].map(|it| format!("{} is for {}", it.kind, it.platform().arch()));
        bail!(
            problem!("stage `{name}` has tools for two processors: {one}, and {other}")
                .hint(
                    "give all of them the same `arch`; the host's tools and SDKs are always for this machine"
                )
                .hint("or run one of them in a stage of its own, and pass on its output")
        );
    }
    if let Some(image) = stage.image() {
        let is_rival = |it: &&&Arc<ToolchainSpec>| match (it.image(), image.image()) {
            (Some(one), Some(other)) => one.name != other.name,
            _ => it.pinned().is_none(),
        };
        if let Some(other) = all.iter().find(is_rival) {
            bail!(
                problem!("stage `{name}` has both {} and {}", image.kind, other.kind)
                    .hint("an image is the stage's whole root; take what it lacks from `pinned_tools`")
            );
        }
    }
    let emulator = first.locked_as().filter(|_| platform.is_foreign()).map(|(_, lock)| ToolchainSpec {
        kind: ToolchainKind::Pinned(PinnedTools::emulator(platform, lock)),
        origin: first.origin.clone(),
    });
    Ok((platform, emulator.map(Arc::new)))
}
