//! `engine develop`: what `pip install -e .` does through the back end, for a project that does not name it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use engine_base::{Host, problem};
use engine_python::packaging::unchecked;

use super::backend::{self, Settings};
use crate::arguments::{Arguments, Python};
use crate::{editable, report, session};

/// The modules of `engine_build`, which need not be installed.
const MODULES: [(&str, &str); 5] = [
    ("__init__.py", include_str!("../../python/engine_build/__init__.py")),
    ("_archive.py", include_str!("../../python/engine_build/_archive.py")),
    ("_develop.py", include_str!("../../python/engine_build/_develop.py")),
    ("_editable.py", include_str!("../../python/engine_build/_editable.py")),
    ("_finder.py", include_str!("../../python/engine_build/_finder.py")),
];
const START: &str = "import sys; sys.path.insert(0, sys.argv.pop(1)); from engine_build._develop import main; sys.exit(main())";

pub fn run(arguments: &Arguments, def: &Option<String>) -> Result<()> {
    let (host, modules) =
        (session::host()?, tempfile::tempdir().context("cannot create a temporary folder")?);
    let (environment, package) = (active_environment(&host)?, modules.path().join("engine_build"));
    std::fs::create_dir(&package)?;
    MODULES.iter().try_for_each(|(name, text)| std::fs::write(package.join(name), text))?;
    let program = environment.join("bin/python");
    let start = |job: &str| {
        let mut command = host.command(&program);
        command.args(["-I", "-B", "-c", START]).arg(modules.path()).arg(job);
        command
    };
    let python = ask(&program, &mut start("ask"))?;

    let mut settings = Settings::read(host.folder(), &arguments.common.set).map_err(session::misuse)?;
    settings.def = def.clone().or(settings.def);
    let session = session::open_for(arguments, &settings, &python)?;
    let (stage, wheel) = backend::wheel_for(&session, &settings, &python)?;
    let link = editable::link(&session.inputs, &session.outcomes(), unchecked(&stage), &python.abi)?;
    super::gc::tidy(&session);

    let mut install = start("install");
    install.arg(&wheel.path).arg(link).args(arguments.common.offline.then_some("--offline"));
    if !install.status().with_context(|| format!("cannot run {}", program.display()))?.success() {
        bail!(
            problem!("cannot install {} into {}", wheel.name, environment.display())
                .hint("the lines above are the installer's; it takes pip or uv, and your settings for them")
        );
    }
    report::to_stderr(&format!(
        "installed {} into {}; after an edit to native code, run `engine realize`",
        wheel.name,
        environment.display()
    ));
    Ok(())
}

fn active_environment(host: &Host) -> Result<PathBuf> {
    let Some(folder) = host.variable("VIRTUAL_ENV").or(host.variable("CONDA_PREFIX")) else {
        bail!(
            problem!("no virtual environment is active")
                .hint("make one with `python3 -m venv .venv`, and activate it with `. .venv/bin/activate`")
                .misuse()
        );
    };
    Ok(host.folder().join(folder))
}

fn ask(program: &Path, command: &mut Command) -> Result<Python> {
    let said = command.stderr(Stdio::inherit()).output().map(|it| it.stdout).unwrap_or_default();
    // A `.pth` file may print before the answer.
    let [_, abi, base] = &Vec::from_iter(said.split(|byte| *byte == 0))[..] else {
        bail!(
            problem!("the Python of the active environment, {}, does not run", program.display())
                .hint("make the environment again, or activate another")
                .misuse()
        );
    };
    let (abi, base_python) = (String::from_utf8_lossy(abi).into_owned(), OsStr::from_bytes(base).into());
    Ok(Python { python: program.to_owned(), base_python, abi })
}
