//! The system calls that engine hears of in every stage, inside a step or not.

use std::collections::BTreeMap;
use std::ffi::c_long;
use std::io;
use std::sync::LazyLock;

use libc::*;

use super::kernel::Test::{HasBit, Is};
use super::kernel::{Filter, LISTING_CALLS, Process, Rule};

pub(super) static FOR_TRACER: LazyLock<Filter> = LazyLock::new(|| Filter::for_tracer(rules()));
/// For a process that has left the tracer.
pub(super) static FOR_LISTENER: LazyLock<Filter> =
    LazyLock::new(|| Filter::for_listener(rules(), Rule::Allow));

pub(super) fn rules() -> BTreeMap<c_long, Rule> {
    let kills = [SYS_kill, SYS_tkill, SYS_rt_sigqueueinfo, SYS_pidfd_send_signal];
    let mut rules = BTreeMap::from([
        (
            SYS_ptrace,
            Rule::HoldIf(&[Is(0, PTRACE_TRACEME as _), Is(0, PTRACE_ATTACH as _), Is(0, PTRACE_SEIZE as _)]),
        ),
        (SYS_clone, Rule::HoldIf(&[HasBit(0, CLONE_UNTRACED | CLONE_NEWPID)])),
        (SYS_unshare, Rule::HoldIf(&[HasBit(0, CLONE_NEWPID)])),
        (SYS_prctl, Rule::HoldIf(&[Is(0, PR_SET_PDEATHSIG)])),
        (SYS_setrlimit, Rule::HoldIf(&[Is(0, RLIMIT_CPU as _)])),
        (SYS_prlimit64, Rule::HoldIf(&[Is(1, RLIMIT_CPU as _)])),
        (SYS_tgkill, Rule::HoldIf(&[Is(2, SIGKILL)])),
    ]);
    rules.extend(kills.map(|call| (call, Rule::HoldIf(&[Is(1, SIGKILL)]))));
    rules.extend(LISTING_CALLS.iter().map(|call| (*call, Rule::Hold)));
    rules
}

pub(super) enum Concern {
    Listing(c_long),
    /// The caller wants its parent for a tracer.
    BeTraced,
    /// It wants to trace the thread with this id.
    Trace(i32),
    /// It starts a thread that no tracer follows, as a leak sanitizer does.
    StartUntraced,
    /// It arranges for these to get `SIGKILL`, now, when another process ends, or when their time is up.
    Kill(Victims),
}

pub(super) enum Victims {
    Caller,
    Process(i32),
    /// Zero stands for the caller's.
    Group(i32),
    Any,
}

impl Concern {
    #[expect(non_upper_case_globals, reason = "the names of system calls are the C library's")]
    pub fn of(number: c_long, arguments: [u64; 6]) -> Option<Self> {
        let first = arguments[0] as i32;
        let only_asks = number == SYS_prlimit64 && arguments[2] == 0;
        (FOR_TRACER.holds(number, arguments) && !only_asks).then(|| match number {
            _ if LISTING_CALLS.contains(&number) => Self::Listing(number),
            SYS_ptrace if first == PTRACE_TRACEME as i32 => Self::BeTraced,
            SYS_ptrace => Self::Trace(arguments[1] as i32),
            SYS_clone if first & CLONE_UNTRACED != 0 => Self::StartUntraced,
            SYS_clone | SYS_unshare | SYS_prctl | SYS_setrlimit => Self::Kill(Victims::Caller),
            SYS_prlimit64 if first == 0 => Self::Kill(Victims::Caller),
            SYS_kill | SYS_tgkill | SYS_rt_sigqueueinfo | SYS_prlimit64 if first > 0 => {
                Self::Kill(Victims::Process(first))
            }
            SYS_kill if first != -1 => Self::Kill(Victims::Group(first.wrapping_neg())),
            _ => Self::Kill(Victims::Any),
        })
    }
}

impl Victims {
    pub fn include(&self, thread: Process, caller: Process) -> io::Result<bool> {
        Ok(match *self {
            Self::Caller => caller.has_thread(thread)?,
            Self::Process(id) => thread.inner_id()? == id,
            Self::Group(0) => thread.inner_group_id()? == caller.inner_group_id()?,
            Self::Group(id) => thread.inner_group_id()? == id,
            Self::Any => true,
        })
    }
}
