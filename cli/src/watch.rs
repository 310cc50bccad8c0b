//! `engine realize --watch`.
//!
//! It asks the same question as a build does, of the definition, the sources and the tools. So it sees just
//! the changes that count, on any file system, and needs no list of folders to watch.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use engine_base::Problem;
use engine_core::model::Stage;
use engine_core::realize::Session;
use engine_store::Digest;

use crate::arguments::Arguments;
use crate::project::Project;
use crate::{interrupt, report, session};

const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
/// The pause is at least this many times as long as a look takes.
const PATIENCE: u32 = 5;

/// Is given a build's session when it ends, and the targets if the definition could be evaluated.
pub type Observer<'a> = &'a mut dyn FnMut(&Session, Option<&[Arc<Stage>]>);

#[derive(Default, PartialEq)]
struct State {
    targets: Option<Vec<Arc<Stage>>>,
    inputs: BTreeMap<String, Digest>,
    error: Option<(String, Option<usize>)>,
}

fn look(arguments: &Arguments, defs: &[String]) -> State {
    let mut state = State::default();
    let outcome = session::open_silently(arguments).and_then(|session| {
        let targets = Project::new(&session, &arguments.common.set).stages(defs);
        let outcome = targets.and_then(|targets| session.dry_run(state.targets.insert(targets)));
        state.inputs = session.inputs.digests();
        outcome
    });
    state.error =
        outcome.err().map(|it| Problem::of(&it)).map(|it| (it.message, it.origin.map(|it| it.line)));
    state
}

/// Ends only with Ctrl-C, or with settings that allow no session.
pub fn run(arguments: &Arguments, defs: &[String], build: impl Fn(Observer) -> Result<()>) -> Result<()> {
    while !interrupt::happened() {
        let mut built = None;
        let outcome = build(&mut |session, targets| {
            let targets = targets.map(<[_]>::to_vec);
            built = Some(State { targets, inputs: session.inputs.digests(), error: None });
        });
        let Some(built) = built.filter(|_| !interrupt::happened()) else { return outcome };
        if let Err(error) = outcome {
            crate::status_of(&error);
        }
        // Something may have been saved while the build ran.
        let before = look(arguments, defs);
        let has_moved =
            |(name, digest): (&String, &Digest)| built.inputs.get(name).is_some_and(|it| it != digest);
        let has_other_targets = before.targets.is_some() && before.targets != built.targets;
        if has_other_targets || before.inputs.iter().any(has_moved) {
            continue;
        }
        report::to_stderr(&format!("{:>9}  for changes; Ctrl-C ends it", "watching"));
        let mut next = Instant::now() + SHORTEST_PAUSE;
        while !interrupt::happened() {
            std::thread::sleep(Duration::from_millis(50));
            let now = Instant::now();
            if now >= next {
                if look(arguments, defs) != before {
                    break;
                }
                next = Instant::now() + SHORTEST_PAUSE.max(now.elapsed() * PATIENCE);
            }
        }
    }
    Ok(())
}
