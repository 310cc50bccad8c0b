//! The `engine` command. Only this crate touches the terminal or reads the user's settings.

use std::process::ExitCode;

use clap::Parser;
use engine_core::{Problem, StageFailed};

mod arguments;
mod commands;
mod config;
mod editable;
mod executor;
mod interrupt;
mod outputs;
mod progress;
mod project;
mod report;
mod sharing;

/// Starlark parses and evaluates by recursion. Only the part that is used costs memory.
const STACK: usize = 1 << 30;

/// Marks a failed stage whose fault lies in the definition or the machine's set-up.
#[derive(Debug)]
struct Misused;

impl std::fmt::Display for Misused {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("the definition or the set-up is at fault")
    }
}

fn main() -> ExitCode {
    if std::env::args_os().skip(1).eq([engine_core::WORKER_ARGUMENT]) {
        return executor::work();
    }
    let arguments = arguments::Arguments::parse();
    let work = || {
        let outcome = commands::run(&arguments);
        ExitCode::from(match outcome {
            _ if interrupt::happened() => {
                report::to_stderr("interrupted");
                interrupt::STATUS
            }
            Ok(()) => 0,
            Err(error) if error.is::<Misused>() => 2,
            Err(error) if error.is::<StageFailed>() => 1,
            Err(error) => {
                let problem = Problem::of(&error);
                report::to_stderr(&report::problem(&problem));
                if problem.is_misuse { 2 } else { 1 }
            }
        })
    };
    std::thread::scope(|scope| {
        match std::thread::Builder::new().stack_size(STACK).spawn_scoped(scope, work) {
            Ok(worker) => worker.join().unwrap_or(ExitCode::from(101)),
            // Under a limit on address space.
            Err(_) => work(),
        }
    })
}
