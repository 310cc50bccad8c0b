//! The `engine` command. Only this crate touches the terminal or reads the user's settings.

use std::process::ExitCode;

use clap::Parser;
use engine_base::Problem;
use engine_core::realize::StageFailed;

mod allocator;
mod arguments;
mod commands;
mod config;
mod editable;
mod executor;
mod github;
mod interrupt;
mod outputs;
mod process;
mod progress;
mod project;
mod report;
mod session;
mod sharing;
mod summary;
mod terminal;
mod timing;
mod warning;
mod watch;

/// Ends the command with this status. Whatever there was to say has been said.
#[derive(Debug, thiserror::Error)]
#[error("exit status {0}")]
struct Exit(u8);

/// Shows the error, unless it has been shown, and gives the exit status.
fn status_of(error: &anyhow::Error) -> u8 {
    match error.downcast_ref() {
        Some(Exit(status)) => *status,
        None if error.is::<StageFailed>() => 1,
        None => {
            let problem = Problem::of(error);
            report::to_stderr(&report::problem(&problem));
            github::annotation(&problem).inspect(|line| report::to_stderr(line));
            if problem.is_misuse { 2 } else { 1 }
        }
    }
}

fn main() -> ExitCode {
    process::prepare();
    if std::env::args_os().skip(1).eq([engine_core::run::remote::WORKER_ARGUMENT]) {
        return executor::work();
    }
    engine_defs::warm_up();
    let arguments = arguments::Arguments::parse();
    let work = || {
        let outcome = commands::run(&arguments);
        ExitCode::from(match outcome {
            _ if interrupt::happened() => {
                report::to_stderr("interrupted");
                interrupt::STATUS
            }
            Ok(()) => 0,
            Err(error) => status_of(&error),
        })
    };
    std::thread::scope(|scope| {
        match std::thread::Builder::new().stack_size(process::stack_size()).spawn_scoped(scope, work) {
            Ok(worker) => worker.join().unwrap_or(ExitCode::from(101)),
            // Under a limit on address space.
            Err(_) => work(),
        }
    })
}
