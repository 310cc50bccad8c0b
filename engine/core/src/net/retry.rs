//! Trying several sources, and trying again those whose fault may pass.

use std::time::Duration;

use anyhow::Result;
use engine_base::{Cancel, Problem};

/// How often one source is tried.
const TRIES: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// Why one try at one source failed.
#[derive(Debug)]
pub enum Fault {
    /// It may pass; not before this time, if the server named one.
    Passing(Problem, Option<Duration>),
    /// It will not pass, but another source may do.
    Lasting(Problem),
    /// No source can help: a full disk, bad settings, Ctrl-C.
    Fatal(anyhow::Error),
}

impl<E: Into<anyhow::Error>> From<E> for Fault {
    fn from(error: E) -> Self {
        Self::Fatal(error.into())
    }
}

/// After a try that failed, and the wait that the server asked for.
fn pause(round: u32, asked: Option<Duration>) -> Duration {
    (FIRST_PAUSE * (1 << (round - 1))).max(asked.unwrap_or_default()).min(LONGEST_PAUSE)
}

/// Repeats a call after each passing fault, a few times.
pub(crate) fn retrying<T>(cancel: &Cancel, mut call: impl FnMut() -> Result<T, Fault>) -> Result<T> {
    let mut round = 0;
    loop {
        cancel.check()?;
        round += 1;
        match call() {
            Ok(answer) => return Ok(answer),
            Err(Fault::Passing(_, asked)) if round < TRIES => cancel.sleep(pause(round, asked))?,
            Err(Fault::Passing(problem, _) | Fault::Lasting(problem)) => return Err(problem.into()),
            Err(Fault::Fatal(error)) => return Err(error),
        }
    }
}

/// The result from the first source that gives one. Every source has its first try before any has its
/// second, so a mirror that is down causes no pause. Each source comes with its name for messages.
pub fn first_of<S, T>(
    what: &str,
    sources: &[(String, S)],
    cancel: &Cancel,
    log: &dyn Fn(&str),
    mut attempt: impl FnMut(&S) -> Result<T, Fault>,
) -> Result<T> {
    let mut faults = vec![Problem::default(); sources.len()];
    let mut hopeful: Vec<usize> = (0..sources.len()).collect();
    for round in 1..=TRIES {
        let mut asked = None;
        for index in std::mem::take(&mut hopeful) {
            cancel.check()?;
            let (name, source) = &sources[index];
            faults[index] = match attempt(source) {
                Ok(result) => return Ok(result),
                Err(Fault::Fatal(error)) => return Err(error),
                Err(Fault::Lasting(problem)) => problem,
                Err(Fault::Passing(mut problem, wait)) => {
                    hopeful.push(index);
                    asked = asked.max(wait);
                    problem.message += &format!(" (try {round} of {TRIES})");
                    problem
                }
            };
            log(&format!("{name}: {}", faults[index]));
        }
        if hopeful.is_empty() || round == TRIES {
            break;
        }
        cancel.sleep(pause(round, asked))?;
    }
    let mut all = Problem::new(format!("cannot fetch {what}"));
    for ((name, _), fault) in sources.iter().zip(faults) {
        all.message += &match sources.len() {
            1 => format!(" from {name}: {fault}"),
            _ => format!("\n  from {name}: {fault}"),
        };
        for hint in fault.hints {
            if !all.hints.contains(&hint) {
                all.hints.push(hint);
            }
        }
    }
    Err(all.into())
}
