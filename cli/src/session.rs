//! From the command line, the variables and the configuration file to a session.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use engine_base::{Cancel, Host, Problem, problem};
use engine_core::cache::{Push, Sharing};
use engine_core::model::{Event, Events};
use engine_core::realize::{Session, Settings};
use engine_python::PLUGINS;
use engine_store::Store;

use crate::arguments::{Arguments, Command, Python, SandboxKind};
use crate::commands::backend;
use crate::config::Config;
use crate::progress::Progress;
use crate::{executor, interrupt, sharing};

pub fn host() -> Result<Host> {
    Ok(Host::new(std::env::vars_os(), std::env::current_dir().context("cannot open the current folder")?))
}

/// Its events are shown, and passed to `listener` too.
pub fn open(
    arguments: &Arguments,
    listener: impl Fn(&Event) + Send + Sync + 'static,
) -> Result<Arc<Session>> {
    open_with(arguments, None, listener)
}

/// One in which `python3` is this Python, as it is under the back end.
pub fn open_for(
    arguments: &Arguments,
    settings: &backend::Settings,
    python: &Python,
) -> Result<Arc<Session>> {
    open_with(arguments, Some((settings, python)), |_| {})
}

pub fn misuse(error: anyhow::Error) -> anyhow::Error {
    Problem::of(&error).misuse().into()
}

pub fn store(host: &Host, config: &Config) -> Result<Store> {
    let hint =
        |error: engine_store::Error| Problem::of(&error.into()).hint("ENGINE_STORE names the store's folder");
    Ok(Store::open(&config.store(host)?).map_err(hint)?)
}

fn open_with(
    arguments: &Arguments,
    target: Option<(&backend::Settings, &Python)>,
    listener: impl Fn(&Event) + Send + Sync + 'static,
) -> Result<Arc<Session>> {
    let open = || {
        let (store, host, settings) = read(arguments, target)?;
        let is_build = matches!(
            arguments.command,
            Command::Realize(_)
                | Command::Push(_)
                | Command::Backend(_)
                | Command::Verify(_)
                | Command::Develop { .. }
        );
        let progress = Progress::new(&host, arguments.common.verbose, !is_build);
        let events = Events(Arc::new(move |event| {
            listener(&event);
            progress.show(event);
        }));
        Session::new(store, host, settings, cancel()?, events, (PLUGINS, engine_defs::define_sdist))
    };
    open().map_err(misuse)
}

/// One that only looks: it shows nothing, builds nothing and asks no server.
pub fn open_silently(arguments: &Arguments) -> Result<Arc<Session>> {
    let (store, host, settings) = read(arguments, None)?;
    let settings = Settings {
        build: false,
        offline: true,
        locked: true,
        sharing: Sharing::default(),
        cluster: None,
        ..settings
    };
    Session::new(
        store,
        host,
        settings,
        cancel()?,
        Events(Arc::new(|_| {})),
        (PLUGINS, engine_defs::define_sdist),
    )
}

fn cancel() -> Result<[Arc<Cancel>; 2]> {
    let cancel = [Arc::new(Cancel::new()?), Arc::new(Cancel::new()?)];
    interrupt::cancel_on_signal(cancel.clone()).map(|()| cancel)
}

fn read(
    arguments: &Arguments,
    target: Option<(&backend::Settings, &Python)>,
) -> Result<(Store, Host, Settings)> {
    let Arguments { common, command } = arguments;
    let host = host()?;
    let config = Config::load(&host)?;
    let store = store(&host, &config)?;
    let sharing = sharing::read(&host, &config, arguments)?;
    let cluster = executor::read(&host, &config, common)?;
    let is_release = matches!(command, Command::Realize(flags) if flags.release);
    let is_weak = common.sandbox.or(config.sandbox(&host)?) == Some(SandboxKind::Weak);
    let needs_full = match command {
        _ if is_release => Some("a release"),
        _ if sharing.push == Push::Must => Some("`engine push`"),
        Command::Verify(_) => Some("`engine verify`"),
        Command::Shell(_) => Some("`engine shell`"),
        Command::Run(_) => Some("`engine run`"),
        Command::CompileCommands { .. } => Some("`engine compile-commands`"),
        _ => None,
    };
    if let Some(what) = needs_full.filter(|_| is_weak) {
        bail!(
            problem!("{what} needs the full sandbox, but the weak one is chosen")
                .hint("pass `--sandbox full`; `engine doctor` says what this machine lacks for it")
        );
    }
    let max_size = config.max_size(&host)?;
    let host = match (command, target) {
        (_, Some((settings, python))) => backend::environment::restore(&host, &store, settings, python)?,
        (Command::Backend(flags), _) => {
            let settings = backend::Settings::read(host.folder(), &common.set)?;
            backend::environment::restore(&host, &store, &settings, &flags.python)?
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
            command => matches!(command, Command::CompileCommands { .. }),
        },
        offline: common.offline,
        locked: common.locked || is_release,
        build: !matches!(command, Command::Log { .. }),
        rebuild: if let Command::Realize(flags) = command { flags.rebuild.clone() } else { Vec::new() },
        sharing,
        cluster,
        max_size,
        is_weak,
        mirrors: config.mirrors()?,
    };
    Ok((store, host, settings))
}
