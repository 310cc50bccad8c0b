//! `engine backend`: the work of the hooks in `engine_build`, for the project in the current folder.

pub mod environment;
mod settings;

use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use anyhow::{Result, bail};
use engine_base::{Problem, problem};
use engine_core::model::Stage;
use engine_core::realize::{Session, StageFailed};
use engine_defs::OptionValue;
use engine_python::packaging::{Sdist, WheelFile, unchecked};

pub use self::settings::Settings;
use crate::arguments::{Backend, Hook, Python};
use crate::project::Project;
use crate::{editable, report};

const CHOOSE: &str =
    "`stage` under [tool.engine] in pyproject.toml, or `-C engine.stage=NAME`, chooses the stage";

/// Prints the path of the wheel or the sdist. For an editable install, a NUL and the link's path follow.
pub fn run(session: &Session, mut settings: Settings, flags: &Backend) -> Result<()> {
    // A definition above the project would be in no sdist.
    settings.def.get_or_insert_with(|| ".:".to_owned());
    if matches!(flags.hook, Hook::Sdist) {
        let sdist = Sdist::start(&session.inputs)?;
        let (mut project, _, wheel) = realize(session, &settings)?;
        let (definition, _) = project.open(settings.def.as_deref())?;
        let mut files = definition.files.clone();
        let root = std::path::Path::new(&definition.file).with_file_name("engine.lock");
        files.extend(root.parent().and_then(|it| it.canonicalize().ok()).map(|it| it.join("engine.lock")));
        return report::to_stdout(sdist.write(&wheel, &files, &flags.out)?.as_os_str().as_bytes());
    }
    let (stage, wheel) = wheel_for(session, &settings, &flags.python)?;
    let mut paths = vec![wheel.path];
    if matches!(flags.hook, Hook::Editable) {
        paths.push(editable::link(
            &session.inputs,
            &session.outcomes(),
            unchecked(&stage),
            &flags.python.abi,
        )?);
    }
    report::to_stdout(paths.iter().map(|path| path.as_os_str().as_bytes()).collect::<Vec<_>>().join(&0))
}

/// Realises the chosen stage, whose wheel must suit this Python.
pub fn wheel_for(session: &Session, settings: &Settings, python: &Python) -> Result<(Arc<Stage>, WheelFile)> {
    let (_, stage, wheel) = realize(session, settings)?;
    if !wheel.suits(&python.abi) {
        bail!(
            problem!("stage `{}` gives {}, but the wheel must be for {}", stage.name, wheel.name, python.abi)
                .at(&stage.origin)
                .hint(format!("host_tools(\"python3\") is the Python that is asked for, {}", python.python.display()))
                .hint("for a pinned Python, make its version an option, and set that with `-C name=value` or `--set`")
                .misuse()
        );
    }
    Ok((stage, wheel))
}

fn realize<'a>(session: &'a Session, settings: &Settings) -> Result<(Project<'a>, Arc<Stage>, WheelFile)> {
    let (project, stage) = evaluate(session, settings)?;
    session.realize(std::slice::from_ref(&stage))?.remove(0).ok_or(StageFailed)?;
    let wheel = WheelFile::of(&session.inputs, &stage).map_err(|error| Problem::of(&error).hint(CHOOSE))?;
    Ok((project, stage, wheel))
}

/// An option that is set more than once takes the last value, but a list takes them all. Only the
/// definition knows which are lists, so it may be evaluated twice.
fn evaluate<'a>(session: &'a Session, settings: &Settings) -> Result<(Project<'a>, Arc<Stage>)> {
    let (mut options, def) = (settings.options.clone(), settings.def.clone());
    let mut project = Project::new(session, &options);
    let first = project.one_stage(&def);
    let declared = project.options.declared();
    for option in declared.into_iter().filter(|it| matches!(it.default, OptionValue::List(_))) {
        let given = settings.options.iter().filter(|(name, _)| *name == option.name);
        let values: Vec<_> = given.map(|(_, value)| value.as_str()).collect();
        options.extend((values.len() > 1).then(|| (option.name, values.join(","))));
    }
    if options == settings.options {
        return Ok((project, first?));
    }
    project = Project::new(session, &options);
    let stage = project.one_stage(&def)?;
    Ok((project, stage))
}
