//! `engine init`.

use std::fs::File;
use std::io::{ErrorKind, Write};

use anyhow::{Context, Result, bail};
use engine_base::{Host, problem};

use self::evidence::Evidence;
use crate::config::Config;
use crate::project::USUAL_FILE;
use crate::{report, session};

mod cmake;
mod cuda;
mod downloads;
mod draft;
mod evidence;
mod frameworks;
mod libraries;
mod plan;
mod release;

pub fn run(host: &Host) -> Result<()> {
    let path = host.folder().join(USUAL_FILE);
    let exists = || {
        problem!("there is already an {USUAL_FILE} in {}", host.folder().display())
            .hint("`engine realize` builds it; to start again, move it away first")
            .misuse()
    };
    if path.symlink_metadata().is_ok() {
        bail!(exists());
    }
    let evidence = Evidence::gather(host)?;
    let Some(plan) = draft::plan(&evidence) else {
        bail!(
            problem!("there is no Python, CMake, Meson, cargo, make or autotools project in {}", host.folder().display())
                .hint("run it in the folder with pyproject.toml, setup.py, setup.cfg, CMakeLists.txt, meson.build, Cargo.toml, configure.ac or the Makefile")
                .hint(format!(
                    "for any other build, write {USUAL_FILE} yourself: default = derivation(name = \"app\", src = source(\".\"), tools = [host_tools(\"cc\")], script = \"…\")"
                ))
                .misuse()
        );
    };
    let store =
        Config::load(host).and_then(|config| session::store(host, &config)).map_err(session::misuse)?;
    let draft = plan.finish(&store)?;
    let failed = || format!("cannot write {}", path.display());
    let mut file = match File::create_new(&path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => bail!(exists()),
        file => file.with_context(failed)?,
    };
    // Half a definition would stop the next `engine init`.
    file.write_all(draft.text.as_bytes())
        .inspect_err(|_| drop(std::fs::remove_file(&path)))
        .with_context(failed)?;

    report::to_stderr(&format!("wrote {USUAL_FILE} for {}; `engine realize` builds it", draft.kind));
    draft.notes.iter().for_each(|note| report::to_stderr(&format!("note: {note}")));
    for program in draft.lacking {
        report::to_stderr(&report::warning(&format!(
            "the project seems to need `{program}`, which is not on PATH; install it and have it in host_tools"
        )));
    }
    Ok(())
}
