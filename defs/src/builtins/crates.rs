//! Gives a stage that runs cargo the crates of its `src`.

use std::sync::Arc;

use anyhow::Result;
use engine_base::Origin;
use engine_core::keying::Resolver;
use engine_core::model::{Action, Filter, Script, Tool, ToolchainKind, Tree};
use engine_core::realize::Reader;
use engine_core::tools::cargo::{Cargo, Survey};
use engine_core::tools::pinned::{conda, lock_beside};

/// The outputs in which [`prepare`] would look for crates.
pub(super) fn stages_to_read(script: &Script) -> Vec<Tree> {
    let has_cargo = !script.src.is_empty() && script.tools.iter().any(|tool| cargo_of(tool).is_some());
    let trees = script.src.iter().map(|(_, tree)| tree).chain(script.inputs.values());
    trees.filter(|tree| has_cargo && tree.stage().is_some()).cloned().collect()
}

/// The action of the stage that fetches them, if there are any. This also takes old `target` folders out of the
/// sources. All inputs have one date, so cargo would take what they hold for up to date.
pub(super) fn prepare(reader: Reader, script: &mut Script, origin: &Origin) -> Result<Option<Action>> {
    // Such a stage gets its crates by its own means.
    let has_own = script.command.network
        || script.env.contains_key("CARGO_HOME")
        || script.inputs.contains_key("CARGO_HOME")
        || script.command.script.contains("CARGO_HOME=");
    let Some((tool, program)) = script.tools.iter().find_map(cargo_of) else { return Ok(None) };
    let inputs = reader.inputs;
    for (_, tree) in &mut script.src {
        if tree.source().is_some() {
            let leftovers = Survey::leftovers(&inputs.store, reader.folder(tree)?)?;
            *tree = tree.clone().pick("", Filter::without(&leftovers)?, origin.clone())?;
        }
    }
    if has_own || script.src.is_empty() {
        return Ok(None);
    }
    let others = script.inputs.values().map(|tree: &Tree| reader.folder(tree)).collect::<Result<Vec<_>>>()?;
    let survey = Survey::of(&inputs.store, reader.together(&script.src)?, &others)?;
    let cargo = || match (&program, &tool) {
        (None, Tool::Toolchain(spec)) => {
            let prefix = inputs.toolchain(Some(spec))?.prefix.clone();
            Ok(Cargo::Pinned(prefix.expect("a pinned toolchain has its folder").tree))
        }
        _ => Ok(Cargo::Host(program.clone().unwrap_or_default())),
    };
    let crates = survey.crates(&inputs.pinner(), cargo, &lock_beside(&origin.root))?;
    let tools = Vec::from_iter(program.is_none().then_some(tool));
    Ok(crates.map(|it| Action::Builtin { recipe: Arc::new(it), contents: Vec::new(), tools }))
}

/// The tool if it has cargo, and the program's name if that is the host's.
fn cargo_of(tool: &Tool) -> Option<(Tool, Option<String>)> {
    let Tool::Toolchain(spec) = tool else { return None };
    let program = match &spec.kind {
        ToolchainKind::Host(tools) => {
            Some(tools.programs.iter().find(|it| it.rsplit('/').next() == Some("cargo"))?.clone())
        }
        ToolchainKind::Pinned(tools) if tools.conda.iter().any(|it| it.contains("rust")) => {
            conda::names(&tools.conda).ok()?.iter().find(|it| *it == "rust")?;
            None
        }
        _ => return None,
    };
    Some((tool.clone(), program))
}
