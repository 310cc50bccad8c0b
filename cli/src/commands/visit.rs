//! `engine shell` and `engine run`.

use std::cell::RefCell;
use std::ffi::OsString;
use std::sync::Arc;

use anyhow::{Result, bail};
use engine_core::inspect::{Inspector, Visit};
use engine_core::model::Stage;

use crate::arguments::{Access, Run, Shell};
use crate::project::Project;
use crate::{Exit, terminal};

pub fn shell(inspector: Inspector, mut project: Project, flags: &Shell) -> Result<()> {
    let stage = project.stage_to_debug(&flags.def)?;
    let command =
        flags.line.clone().map_or(flags.command.clone(), |line| vec!["/bin/bash".into(), "-c".into(), line]);
    visit(&flags.access, command, |visit| inspector.shell(&stage, flags.fresh, visit))
}

pub fn run(inspector: Inspector, stage: &Arc<Stage>, flags: &Run) -> Result<()> {
    visit(&flags.access, [&flags.words[..], &flags.arguments].concat(), |visit| {
        inspector.run(stage, flags.program.as_deref(), flags.with_tools, visit)
    })
}

fn visit(access: &Access, arguments: Vec<OsString>, enter: impl FnOnce(Visit) -> Result<i32>) -> Result<()> {
    let relay = RefCell::new(None);
    let streams = || {
        relay.take();
        let (streams, new) = terminal::connect()?;
        relay.replace(new);
        Ok(streams)
    };
    match enter(Visit { arguments, gpu: access.gpu, network: access.network, streams: &streams })? {
        0 => Ok(()),
        status => bail!(Exit(status as u8)),
    }
}
