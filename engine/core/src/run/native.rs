//! Guesses whether an output is tuned to this processor, where engine does not see the commands that made it.

use anyhow::Result;
use engine_sandbox::layout::INPUTS;
use engine_sandbox::processor;
use engine_store::Store;

use crate::model::Request;

/// Any mention of such a flag counts.
pub(super) fn is_asked_for(store: &Store, request: &Request) -> Result<bool> {
    if request.builtin.is_some() {
        return Ok(false);
    }
    // A toolchain sets variables too, such as `CC`.
    let mut texts = request.variables.values().chain([&request.command.script]);
    let mut is_native = texts.any(|text| processor::is_asked_for(text.as_bytes()));
    let inputs = request.mounts.iter().filter(|(at, _)| at.starts_with(INPUTS)).map(|(_, tree)| tree);
    for tree in request.build.iter().chain(inputs) {
        is_native = is_native || processor::is_asked_for_in(store, *tree)?;
    }
    Ok(is_native)
}
