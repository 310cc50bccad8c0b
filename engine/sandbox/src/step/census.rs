//! The threads that the tracer follows: the step that each belongs to, and whether the stage may kill it.

use std::collections::HashMap;
use std::ffi::c_long;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, OnceLock};
use std::time::Duration;

use super::kernel::{Filter, Notice, Process, Stub, is_gone, signal_name};
use super::relay::Relay;
use super::room::Usage;
use super::{Uncached, uncached};

/// The tracer hears of an end at once, so this only guards against waiting for ever.
pub(super) const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Census {
    members: Mutex<HashMap<Process, Member>>,
    left: Condvar,
}

#[derive(Clone, Default)]
pub(super) struct Member {
    pub family: Option<Arc<Family>>,
    /// The part of that step to which it belongs.
    pub part: Option<Arc<Part>>,
    /// The stage has arranged for it to get `SIGKILL`.
    pub may_be_killed: bool,
    /// It has called `exec`.
    has_own_program: bool,
    pub diversions: Option<Arc<Diversions>>,
}

/// What a program has of `record::shortcut`. Its threads and its forked children have the same.
pub(super) struct Diversions {
    pub stub: Stub,
    /// The process that started the program.
    pub owner: Process,
    /// Whether its log may have entries.
    pub is_used: AtomicBool,
    /// How many calls have come from each address.
    pub places: Mutex<HashMap<u64, u32>>,
}

pub(super) struct Part {
    pub family: Arc<Family>,
    pub relay: Relay,
}

impl Member {
    fn families(&self) -> impl Iterator<Item = &Arc<Family>> {
        self.family.iter().chain(self.part.as_ref().map(|it| &it.family))
    }

    /// Gives why the result of its step says nothing of its inputs.
    pub fn note_accident(&self, what: &str) {
        self.families().for_each(|it| _ = it.accident.get_or_init(|| what.to_owned()));
    }
}

/// A system call's number and arguments.
type Call = (Option<c_long>, [u64; 6]);

/// A step's first process and all that it starts.
#[derive(Default)]
pub(super) struct Family {
    /// Its listener's, if it is recorded.
    pub filter: Option<&'static Filter>,
    pub usage: Option<Arc<Usage>>,
    pub has_parts: bool,
    pub takes_shortcuts: bool,
    /// The call that each thread was last allowed to make.
    passed: Mutex<HashMap<Process, Call>>,
    pub has_signalled: AtomicBool,
    /// Why the step's result says nothing of its inputs.
    accident: OnceLock<String>,
}

impl Family {
    pub fn under(
        filter: &'static Filter,
        usage: Arc<Usage>,
        has_parts: bool,
        takes_shortcuts: bool,
    ) -> Arc<Self> {
        Arc::new(Self {
            filter: Some(filter),
            usage: Some(usage),
            has_parts,
            takes_shortcuts,
            ..Self::default()
        })
    }

    pub fn pass(&self, notice: &Notice) {
        self.passed.lock().unwrap().insert(notice.thread, (notice.number, notice.arguments));
    }

    pub fn has_passed(&self, thread: Process, number: c_long, arguments: [u64; 6]) -> bool {
        self.passed.lock().unwrap().get(&thread) == Some(&(Some(number), arguments))
    }
}

impl Census {
    pub fn member(&self, thread: Process) -> Option<Member> {
        self.members.lock().unwrap().get(&thread).cloned()
    }

    pub fn diversions(&self, thread: Process) -> Option<Arc<Diversions>> {
        self.members.lock().unwrap().get(&thread)?.diversions.clone()
    }

    /// Those of a thread whose stub may have logged something.
    pub fn diversions_in_use(&self, thread: Process) -> Option<Arc<Diversions>> {
        self.diversions(thread).filter(|it| it.is_used.load(Ordering::SeqCst))
    }

    pub fn enter(&self, thread: Process, creator: Option<Process>) {
        let mut members = self.members.lock().unwrap();
        let inherited = creator.and_then(|it| members.get(&it)).cloned().unwrap_or_default();
        members.insert(thread, Member { has_own_program: false, ..inherited });
    }

    /// The thread `former` has called `exec`, and has taken its process's id.
    pub fn note_program(&self, process: Process, former: Process) {
        let mut members = self.members.lock().unwrap();
        let member = members.remove(&former).unwrap_or_default();
        members.insert(process, Member { has_own_program: true, diversions: None, ..member });
    }

    pub fn change(&self, thread: Process, change: impl FnOnce(&mut Member)) {
        self.members.lock().unwrap().get_mut(&thread).map(change);
    }

    /// `signal` is the one that killed it, if any did.
    pub fn remove(&self, thread: Process, signal: Option<i32>) -> Option<Member> {
        let mut members = self.members.lock().unwrap();
        let member = members.remove(&thread)?;
        // A writer dies of `SIGPIPE` when its reader has read enough. That is no accident, unless a log is lost with it.
        let has_log = member
            .diversions
            .as_ref()
            .is_some_and(|it| it.owner == thread && it.is_used.load(Ordering::SeqCst));
        if let (Some(family), Some(signal)) =
            (&member.family, signal.filter(|it| *it != libc::SIGPIPE || has_log))
            && (member.has_own_program || !family.has_signalled.load(Ordering::SeqCst))
        {
            member.note_accident(&format!("a process of its was killed by {}", signal_name(signal)));
        }
        self.left.notify_all();
        Some(member)
    }

    /// Those that pass the test, of one family or of all.
    pub fn find(
        &self,
        family: Option<&Arc<Family>>,
        test: impl Fn(Process) -> io::Result<bool>,
    ) -> io::Result<Vec<Process>> {
        let is_meant =
            |member: &Member| family.is_none_or(|family| member.families().any(|it| Arc::ptr_eq(it, family)));
        let all: Vec<_> =
            self.members.lock().unwrap().iter().filter(|(_, it)| is_meant(it)).map(|(it, _)| *it).collect();
        let mut found = Vec::new();
        for thread in all {
            match test(thread) {
                Err(error) if is_gone(&error) => {}
                outcome => found.extend(outcome?.then_some(thread)),
            }
        }
        Ok(found)
    }

    /// Fails unless all of the family but its first process have ended, and ended well.
    pub fn confirm_end(&self, family: &Arc<Family>, root: Process) -> Result<(), Uncached> {
        let others = || self.find(Some(family), |thread| Ok(!root.has_thread(thread)?));
        // One that has just ended may have started another.
        while let Some(other) = others()?.pop() {
            let is_there = |members: &mut HashMap<_, _>| members.contains_key(&other);
            if other.is_alive()?
                || self
                    .left
                    .wait_timeout_while(self.members.lock().unwrap(), PATIENCE, is_there)
                    .unwrap()
                    .1
                    .timed_out()
            {
                return Err(uncached!("it left a process running"));
            }
        }
        family.accident.get().map_or(Ok(()), |accident| Err(Uncached(accident.clone())))
    }
}
