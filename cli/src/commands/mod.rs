//! One file for each command, and the session that they share.

use std::sync::Arc;

use anyhow::{Context, Result};
use engine_core::{Cancel, Host, Problem, Session, Settings};
use engine_store::Store;

use crate::arguments::{Arguments, Command};
use crate::config::Config;
use crate::progress::Progress;
use crate::project::Project;
use crate::{executor, interrupt, sharing};

mod backend;
mod init;
mod key;
mod list;
mod lock;
mod log;
mod realize;
mod show;

pub fn run(arguments: &Arguments) -> Result<()> {
    match &arguments.command {
        Command::Init => return init::run(&host()?),
        Command::Key(command) => return key::run(command),
        _ => {}
    }
    let session = open(arguments).map_err(|error| anyhow::Error::from(Problem::of(&error).misuse()));
    let set = &arguments.common.set;
    match (&arguments.command, session) {
        (Command::Realize(flags), session) => realize::run(session, set, flags),
        (Command::Push(flags), session) => realize::push(session, set, flags),
        (Command::Init | Command::Key(_), _) => unreachable!("it needs no session"),
        (_, Err(error)) => Err(error),
        (Command::List { def }, Ok(session)) => list::run(Project::new(&session, set), def),
        (Command::Show { def }, Ok(session)) => {
            show::run(&session, &Project::new(&session, set).one_stage(def)?)
        }
        (Command::Lock(flags), Ok(session)) => lock::run(&session, Project::new(&session, set), flags),
        (Command::Backend(flags), Ok(session)) => {
            backend::run(&session, &backend::Settings::read(session.host().folder(), set)?, flags)
        }
        (Command::Log { def }, Ok(session)) => log::run(&session, Project::new(&session, set), def),
    }
}

fn host() -> Result<Host> {
    Ok(Host::new(std::env::vars_os(), std::env::current_dir().context("cannot open the current folder")?))
}

fn open(arguments: &Arguments) -> Result<Session> {
    let Arguments { common, command } = arguments;
    let host = host()?;
    let config = Config::load(&host)?;
    let store = Store::open(&config.store(&host)?)
        .map_err(|error| Problem::of(&error.into()).hint("ENGINE_STORE names the store's folder"))?;
    let sharing = sharing::read(&host, &config, arguments)?;
    let cluster = executor::read(&host, &config, common)?;
    let host = match command {
        Command::Backend(flags) => {
            let settings = backend::Settings::read(host.folder(), &common.set)?;
            backend::environment::restore(&host, &store, &settings, flags)?
        }
        _ => host,
    }
    .without(&sharing::SECRETS);
    let cpus = || std::thread::available_parallelism().map_or(1, usize::from);
    let settings = Settings {
        jobs: common.jobs.or(config.jobs(&host)?).map_or_else(cpus, |jobs| jobs.get().into()),
        keep_going: match command {
            Command::Realize(flags) => flags.keep_going,
            Command::Push(flags) => flags.keep_going,
            _ => false,
        },
        offline: common.offline,
        locked: common.locked,
        build: !matches!(command, Command::Log { .. }),
        sharing,
        cluster,
        is_on_worker: false,
    };
    let cancel = [Arc::new(Cancel::new()?), Arc::new(Cancel::new()?)];
    interrupt::cancel_on_signal(cancel.clone())?;
    let progress = Progress::new(
        &host,
        common.verbose,
        !matches!(command, Command::Realize(_) | Command::Push(_) | Command::Backend(_)),
    );
    Session::new(store, host, settings, cancel, move |event| progress.show(event))
}
