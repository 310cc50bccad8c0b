//! What the supervisor of a sandbox is told, and what it tells in return.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use engine_base::{Cancel, Problem};
use engine_store::{Digest, Store};

use super::errand::Cluster;
use super::history::History;
use super::progress::Progress;
use super::room::Room;
use super::stored::StepName;
use crate::budget::Budget;
use crate::sought::Wants;

/// One run of a script.
pub struct Spec<'a> {
    /// For messages.
    pub name: &'a str,
    /// Runs with the same place are compared, to say why a step ran.
    pub place: Digest,
    pub mode: Mode,
    pub timeout: Option<Duration>,
    /// Holds the sandbox's writable folders.
    pub work: &'a Path,
    /// Whether the report is to have `compiles`.
    pub lists_compiles: bool,
    pub store: &'a Store,
    pub cancel: &'a Cancel,
    /// The jobs of this machine.
    pub budget: &'a Arc<Budget>,
    pub room: &'a Arc<Room>,
    /// Whether its steps wait for room. If not, the stage has been given so few jobs that they fit.
    pub minds_memory: bool,
    /// Where its steps run, and how many commands its build tools may then start.
    pub cluster: Option<(&'a dyn Cluster, &'a Arc<Budget>)>,
    /// For a store that others use too: the history to go by. No other stored step is replayed.
    pub given: Option<&'a History>,
    pub audience: &'a dyn Audience,
    /// What listens on the sandbox's loopback, if anything does.
    pub proxy: Option<&'a dyn Proxy>,
    /// Counts the script's tries to download that have come to nothing.
    pub refusals: &'a (dyn Fn() -> u64 + Sync),
    /// It fills as the script runs, so a run that fails has one too.
    pub report: &'a Mutex<Report>,
}

/// What a run does with the steps of a script that has them.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Mode {
    Off,
    #[default]
    On,
    /// Each runs, and replaces the stored ones.
    Afresh,
    /// Each runs, and is compared with the stored one. None is kept.
    Audit,
}

pub trait Audience: Sync {
    /// Takes what the script prints.
    fn print(&self, bytes: &[u8]);
    fn hear(&self, _news: News) {}
    /// A path of the sandbox, as the user knows it.
    fn shown(&self, path: &Path) -> String {
        path.display().to_string()
    }
}

/// Answers a script's downloads. A step that connects to it depends on the answers that it gives meanwhile.
pub trait Proxy: Sync {
    /// Each question so far, and its answer. Later ones come last.
    fn answered(&self) -> Vec<(String, Digest)>;
    /// What the answer would be, if that is known.
    fn answer(&self, question: &str) -> Option<Digest>;
    /// git does not tell a server which ref it is after, so the proxy gets the arguments: when git starts, and again
    /// if it fails.
    fn hear_git(&self, arguments: &[String], has_failed: bool);
}

pub enum News<'a> {
    Progress(Progress),
    Ended {
        label: &'a str,
        began: Instant,
        is_reused: bool,
    },
    NotKept {
        label: &'a str,
        why: &'a dyn Display,
    },
    /// This machine does not allow steps, for this cause.
    NoSteps(&'a Problem),
    /// The same for listing folders in order.
    NoOrder(&'a Problem),
}

#[derive(Default)]
pub struct Report {
    pub counts: StepCounts,
    /// The steps that were replayed or kept.
    pub taken: Vec<StepName>,
    /// Those that were kept, until a push takes them.
    pub unsent: Vec<StepName>,
    /// That of this run so far.
    pub history: History,
    /// Whether a step was killed for memory that other steps had taken.
    pub was_crowded: bool,
    /// Whether a head start for ninja has turned out to be doubtful. The script must then run again, and gets none.
    pub was_hasty: bool,
    /// Each step that ran, and why.
    pub reasons: Vec<(String, String)>,
    /// What its programs were seen to look for in vain.
    pub wants: Wants,
    /// Whether the output may be tuned to this machine's processor.
    pub is_native: bool,
    /// Whether the script's commands were looked at. If not, `is_native` tells nothing.
    pub saw_commands: bool,
    /// The first that an audit has found.
    pub wrong_step: Option<WrongStep>,
    /// Whether it tried to connect to something that was not there.
    pub was_refused: bool,
    /// Each compiler's folder, and its path and arguments.
    pub compiles: Vec<(PathBuf, Vec<String>)>,
}

impl Report {
    pub fn note_kept(&mut self, steps: &[StepName]) {
        self.taken.extend(steps);
        self.unsent.extend(steps);
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, bincode::Encode, bincode::Decode)]
pub struct StepCounts {
    pub run: u32,
    pub reused: u32,
    /// Of those that ran, the ones that did on a cluster.
    pub remote: u32,
    /// Within those that ran: the parts of nvcc's work.
    pub parts_run: u32,
    pub parts_reused: u32,
}

/// A stored step whose output is not what a real run gives.
#[derive(Clone, serde::Serialize)]
pub struct WrongStep {
    pub label: String,
    /// The first file that differs. With none, what it printed differs.
    pub file: Option<String>,
}

impl Spec<'_> {
    pub(super) fn report(&self) -> MutexGuard<'_, Report> {
        self.report.lock().unwrap()
    }

    /// What limits the commands of its build tools.
    pub(super) fn jobs(&self) -> &Arc<Budget> {
        self.cluster.map_or(self.budget, |(_, budget)| budget)
    }

    pub(super) fn note_step(&self, label: &str, why: String) {
        const MOST: usize = 1000;
        let reasons = &mut self.report().reasons;
        reasons.extend((reasons.len() < MOST).then(|| (label.to_owned(), why)));
    }
}
