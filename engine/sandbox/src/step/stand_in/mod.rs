//! In a chroot, does what namespaces and mounts would, by answering system calls in the kernel's place.
//!
//! `files` keeps the inputs read-only and shows `/proc` and the devices, `network` leaves the stage only its own
//! servers, and this file has the rest. They keep a build from changing or learning what it should not by accident.
//! A program that races them on purpose can get past.

mod calls;
mod files;
mod network;

use std::collections::BTreeMap;
use std::ffi::c_long;
use std::io;
use std::sync::LazyLock;
use std::time::Duration;

use engine_store::Costless;
use libc::*;
use nix::sys::signal::Signal;
use nix::unistd::Pid;

use super::census::Census;
use super::concern;
use super::kernel::Test::{HasBit, Is, IsNot, LacksBit};
use super::kernel::{Filter, Gift, OWN_CALL, Process, Rule};
use crate::layout::HOST_NAME;
use crate::setup::Chroot;
use crate::sought::Counters;

/// They take the place of those in `concern`.
pub(super) static FOR_TRACER: LazyLock<Filter> = LazyLock::new(|| Filter::for_tracer(rules()));
pub(super) static FOR_LISTENER: LazyLock<Filter> =
    LazyLock::new(|| Filter::for_listener(rules(), Rule::Allow));

fn rules() -> BTreeMap<c_long, Rule> {
    let mut rules = concern::rules();
    let numbers = (0..=SYS_mseal).filter(|number| calls::describe(*number, [0; 6]).is_some());
    rules
        .extend(numbers.chain([SYS_uname, SYS_socket, SYS_connect, SYS_sendmmsg]).map(|it| (it, Rule::Hold)));
    rules.extend([
        // With this flag, they are how the C library asks about a descriptor.
        (SYS_newfstatat, Rule::HoldIf(&[LacksBit(3, AT_EMPTY_PATH)])),
        (SYS_statx, Rule::HoldIf(&[LacksBit(2, AT_EMPTY_PATH)])),
        (SYS_sendto, Rule::HoldIf(&[HasBit(5, -1)])),
        (SYS_sendmsg, Rule::HoldIf(&[IsNot(3, OWN_CALL)])),
        (SYS_prctl, Rule::HoldIf(&[Is(0, PR_SET_PDEATHSIG), Is(0, PR_SET_DUMPABLE)])),
        (SYS_kill, Rule::HoldIf(&[Is(1, SIGKILL), Is(0, -1)])),
        // Its operations are no system calls.
        (SYS_io_uring_setup, Rule::Deny),
    ]);
    rules
}

pub(super) enum Verdict {
    /// The kernel makes the call.
    Pass,
    /// The call's result, or its error as a negative number.
    Answer(i64),
    /// The result is the descriptor's number, or zero if it replaces another.
    Give(Gift),
}

impl Verdict {
    fn refuse(error: i32) -> Self {
        Self::Answer(-i64::from(error))
    }
}

/// One held call.
pub(super) struct Question<'a> {
    pub chroot: &'a Chroot,
    pub census: &'a Census,
    pub counters: &'a Counters,
    pub thread: Process,
    pub number: c_long,
    pub arguments: [u64; 6],
}

impl Question<'_> {
    #[expect(non_upper_case_globals, reason = "the names of system calls are the C library's")]
    pub fn judge(&self) -> io::Result<Verdict> {
        let verdict = match self.number {
            SYS_uname => self.name_the_machine(),
            // engine could not read its memory any more.
            SYS_prctl if self.int(0) == PR_SET_DUMPABLE => Ok(Verdict::Answer(0)),
            // Other sandboxes have the same user.
            SYS_kill if self.int(0) == -1 => Ok(Verdict::refuse(EPERM)),
            SYS_socket | SYS_connect | SYS_sendto | SYS_sendmsg | SYS_sendmmsg => self.judge_network(),
            number => {
                calls::describe(number, self.arguments).map_or(Ok(Verdict::Pass), |it| self.judge_files(it))
            }
        };
        match verdict {
            Err(error)
                if error.raw_os_error() == Some(EFAULT) || error.kind() == io::ErrorKind::WriteZero =>
            {
                Ok(Verdict::refuse(EFAULT))
            }
            verdict => verdict,
        }
    }

    fn int(&self, at: usize) -> i32 {
        self.arguments[at] as i32
    }

    fn name_the_machine(&self) -> io::Result<Verdict> {
        let real = nix::sys::utsname::uname()?;
        let names = [
            real.sysname(),
            HOST_NAME.as_ref(),
            real.release(),
            real.version(),
            real.machine(),
            "(none)".as_ref(),
        ];
        let field = |name: &std::ffi::OsStr| -> [u8; 65] {
            std::array::from_fn(|at| name.as_encoded_bytes().get(at).copied().unwrap_or(0))
        };
        self.thread.write(self.arguments[0], names.map(field).as_flattened()).map(|()| Verdict::Answer(0))
    }
}

fn is_inside(chroot: &Chroot, process: Process) -> bool {
    process.target("root").or_miss().is_some_and(|it| it == chroot.folder)
}

/// Ends each process in the chroot, traced or not, as the end of a namespace would.
pub(super) fn clear(chroot: &Chroot) {
    loop {
        let names = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        let all =
            names.filter_map(|it| Some(Process(Pid::from_raw(it.file_name().to_str()?.parse().or_miss()?))));
        let inside = Vec::from_iter(all.filter(|it| is_inside(chroot, *it)));
        if inside.is_empty() {
            return;
        }
        inside.into_iter().for_each(|it| nix::sys::signal::kill(it.0, Signal::SIGKILL).or_do_without());
        std::thread::sleep(Duration::from_millis(1));
    }
}
