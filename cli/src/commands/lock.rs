//! `engine lock`.

use anyhow::{Result, bail};
use engine_base::problem;
use engine_core::model::{Event, Stage, Wait};
use engine_core::realize::{Effort, Session};
use engine_defs::Definition;

use crate::arguments::Lock;
use crate::project::Project;
use crate::warning::Warning;

pub fn run(session: &Session, mut project: Project, flags: &Lock) -> Result<()> {
    let (definition, name) = project.open(flags.def.as_deref())?;
    if name != "default" {
        bail!(problem!("`--def` names a folder or a .star file, not `{name}`").misuse());
    }
    project.options.check_all_known()?;
    let (pinner, events) = (session.inputs.pinner(), &session.inputs.events);
    // A release has dozens of toolchains, so it counts only if it is named or has some pinned already.
    let asked = [pinner.unused(&definition.file, &[], false)?, flags.names.clone()].concat();
    let is_left_out =
        |stage: &Stage| stage.wait() == Some(Wait::Release) && !asked.iter().any(|it| stage.is_stem_of(it));
    let wanted = |definition: &Definition, _: &str| {
        let waiting = definition.stages.iter().filter(|it| it.wait().is_some());
        waiting.filter(|it| !Stage::closure([*it]).iter().any(|it| is_left_out(it))).cloned().collect()
    };
    let mut definition = project.open_with(flags.def.as_deref(), Effort::All, wanted)?.0;
    let releases = Vec::from_iter(definition.stages.iter().filter(|it| it.kind() == "release").cloned());
    let is_named = |name: &str| {
        flags.names.is_empty()
            || flags.names.iter().any(|it| {
                it == name || releases.iter().any(|release| release.name == *it && release.is_stem_of(name))
            })
    };
    let defined = || definition.pinned.iter().filter_map(|spec| Some((spec.locked_as()?.0, &**spec)));
    let names: Vec<_> = defined().map(|(name, _)| name).collect();
    let others = pinner.unpin(&definition.file, |_, _| false)?;
    let known: Vec<_> = names
        .iter()
        .copied()
        .chain(others.iter().chain(releases.iter().map(|it| &it.name)).map(String::as_str))
        .collect();
    if let Some(unknown) = flags.names.iter().find(|name| !known.contains(&name.as_str())) {
        let problem = problem!("the definition has no pinned toolchain `{unknown}`").suggest(unknown, &known);
        let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
        bail!(problem.hint(format!("with the present options it has: {known}")).misuse());
    }
    if flags.prune {
        for name in pinner.unused(&definition.file, &names, true)? {
            events.emit(Event::Tools { verb: "removed", name: &name, detail: "from engine.lock" });
        }
        let is_gone = |name: &str| definition.stages.iter().all(|stage| stage.name != name);
        return pinner.unpin(&definition.file, |name, is_stage| is_stage && is_gone(name)).map(drop);
    }

    pinner.unpin(&definition.file, |name, _| is_named(name))?;
    let chosen = defined().filter(|(name, _)| is_named(name));
    session.lock(&chosen.map(|(_, spec)| spec).collect::<Vec<_>>(), true)?;
    // What the definition read from stages, such as a project's dynamic requirements, may differ now.
    // It also pins crates as it is evaluated.
    if (!session.outcomes().is_empty() && flags.names.is_empty()) || !others.is_empty() {
        session.inputs.forget();
        project.forget();
        definition = project.open_with(flags.def.as_deref(), Effort::All, wanted)?.0;
        session.lock(&definition.pinned.iter().map(|spec| &**spec).collect::<Vec<_>>(), false)?;
    }
    let names: Vec<_> = definition.pinned.iter().filter_map(|spec| Some(spec.locked_as()?.0)).collect();
    // Another option, SDK or definition in this folder may need them, and a lost pin cannot be had again.
    let unused = pinner.unused(&definition.file, &names, false)?;
    if flags.names.is_empty() && !unused.is_empty() {
        events.warn(Warning::UnusedPins(&unused));
    } else if names.is_empty() && others.is_empty() {
        events.warn(Warning::NothingToLock);
    }
    Ok(())
}
