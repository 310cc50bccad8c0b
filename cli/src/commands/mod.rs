//! One file for each command.

use anyhow::Result;
use engine_core::inspect::Inspector;
use engine_core::keying::Inputs;
use engine_core::realize::{Effort, Session};

use crate::arguments::{Arguments, Command, Common};
use crate::project::Project;
use crate::{session, watch};

pub mod backend;
mod compile_commands;
mod develop;
mod doctor;
mod explain;
mod gc;
mod graph;
mod init;
mod key;
mod list;
mod lock;
mod log;
mod manual;
mod realize;
mod show;
mod store;
mod verify;
mod visit;

pub fn run(arguments: &Arguments) -> Result<()> {
    let open = || session::open(arguments, |_| {});
    match &arguments.command {
        Command::Init => init::run(&session::host()?),
        Command::Develop { def } => develop::run(arguments, def),
        Command::Key(command) => key::run(command),
        Command::Completions { shell } => manual::completions(*shell),
        Command::Man { out } => manual::pages(out.as_deref()),
        Command::Doctor => doctor::run(open().as_deref().map(Inspector::new)),
        Command::Realize(flags) if flags.watch => {
            watch::run(arguments, &flags.defs, |seen| realize::run(arguments, flags, seen))
        }
        Command::Realize(flags) => realize::run(arguments, flags, &mut |_, _| {}),
        Command::Push(flags) => realize::push(open(), &arguments.common.set, flags),
        command => {
            let session = open()?;
            let result = in_session(&session, command, &arguments.common);
            if !matches!(command, Command::Gc(_) | Command::Store(_)) {
                gc::tidy(&session);
            }
            result
        }
    }
}

fn in_session(session: &Session, command: &Command, Common { set, verbose, .. }: &Common) -> Result<()> {
    let (mut project, inspector) = (Project::new(session, set), Inspector::new(session));
    let Inputs { store, host, cancel, events, .. } = &session.inputs;
    if matches!(command, Command::Explain { .. } | Command::Graph { .. }) {
        project.effort = Effort::Quick;
    }
    match command {
        Command::Explain { defs, json } => {
            explain::run(&inspector.explain(&project.stages(defs)?)?, *json, *verbose)
        }
        Command::Verify(flags) => {
            verify::run(&inspector.verify(&project.stages(&flags.defs)?, flags.against.as_deref())?, flags)
        }
        Command::List { def } => list::run(project, def),
        Command::Show { def } => show::run(inspector, &project.one_stage(def)?),
        Command::Graph { defs, format } => graph::run(&inspector.outcomes(&project.stages(defs)?)?, *format),
        Command::Log { def, raw } => log::run(inspector, project, def, *raw),
        Command::Shell(flags) => visit::shell(inspector, project, flags),
        Command::Run(flags) => visit::run(inspector, &project.one_stage(&flags.def)?, flags),
        Command::CompileCommands { defs, out } => {
            compile_commands::run(inspector, &project.stages(defs)?, out.as_deref())
        }
        Command::Lock(flags) => lock::run(session, project, flags),
        Command::Gc(flags) => gc::run(store, events, flags),
        Command::Store(command) => store::run(store, cancel, command, *verbose),
        Command::Backend(flags) => backend::run(session, backend::Settings::read(host.folder(), set)?, flags),
        _ => unreachable!("it needs no session, or opens its own"),
    }
}
