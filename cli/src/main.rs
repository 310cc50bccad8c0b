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
mod session;
mod sharing;
mod terminal;
mod timing;
mod watch;

/// Starlark parses and evaluates by recursion. Only the part that is used costs memory.
const STACK: usize = 1 << 30;

/// Ends the command with this status. Whatever there was to say has been said.
#[derive(Debug)]
struct Exit(u8);

impl std::fmt::Display for Exit {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "exit status {}", self.0)
    }
}

impl std::error::Error for Exit {}

/// Shows the error, unless it has been shown, and gives the exit status.
fn status_of(error: &anyhow::Error) -> u8 {
    match error.downcast_ref() {
        Some(Exit(status)) => *status,
        None if error.is::<StageFailed>() => 1,
        None => {
            let problem = Problem::of(error);
            report::to_stderr(&report::problem(&problem));
            if problem.is_misuse { 2 } else { 1 }
        }
    }
}

fn main() -> ExitCode {
    if std::env::args_os().skip(1).eq([engine_core::WORKER_ARGUMENT]) {
        return executor::work();
    }
    // By default, glibc asks the kernel for each few pages and gives them back at once: a seventh of a short run.
    #[cfg(target_env = "gnu")]
    for setting in [libc::M_TOP_PAD, libc::M_MMAP_THRESHOLD] {
        // SAFETY: the call takes two numbers, and no other thread runs yet.
        unsafe { libc::mallopt(setting, 4 << 20) };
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
        match std::thread::Builder::new().stack_size(STACK).spawn_scoped(scope, work) {
            Ok(worker) => worker.join().unwrap_or(ExitCode::from(101)),
            // Under a limit on address space.
            Err(_) => work(),
        }
    })
}
