//! A filter that holds chosen system calls before they happen, and the listener that hears of them.

use std::collections::BTreeMap;
use std::ffi::c_long;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
use libc::{SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO, SECCOMP_RET_TRACE, SECCOMP_RET_USER_NOTIF};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::Pid;

use super::registers::ARCH;
use super::{Process, VERSION, checked};
use crate::sandbox::Started;

/// Offsets in `seccomp_data`. Both architectures are little-endian, so an argument's low half comes first.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const ARGUMENTS: u32 = 16;

/// `SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP`: the listener runs on the processor of the call that waits for it.
const SYNC_WAKE_UP: usize = 1;

/// What becomes of a system call.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Rule {
    Allow,
    /// To the listener. This outranks another filter's `Trace`.
    Report,
    /// To the tracer. With none, the call fails.
    Trace,
    /// It fails as if the kernel lacked it.
    Deny,
    /// It is reported if the argument at this index has one of these values.
    ReportIf(u32, &'static [i32]),
}

/// A classic BPF program.
pub(crate) struct Filter(Vec<[u8; 8]>);

impl Filter {
    /// In the order in which they are tried. Linux 5.19 added the flag that keeps a signal from
    /// breaking off a call that is being handled. Older kernels would slow a filtered process without `SPEC_ALLOW`.
    pub(super) const FLAGS: [u64; 2] = {
        let always = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
        [always | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, always]
    };

    /// `otherwise` is for all other calls, those of other architectures too. It tests no argument.
    pub fn new(rules: &BTreeMap<c_long, Rule>, otherwise: Rule) -> Self {
        // Each span of numbers with one rule, by where it starts.
        let mut spans: Vec<(u32, Rule)> = Vec::new();
        for number in 0..=rules.keys().last().map_or(0, |last| last + 1) {
            let rule = rules.get(&number).copied().unwrap_or(otherwise);
            if spans.last().is_none_or(|(_, last)| *last != rule) {
                spans.push((number as u32, rule));
            }
        }
        let mut code =
            vec![load(ARCHITECTURE), jump(BPF_JEQ, ARCH, 1, 0), search(&[(0, otherwise)])[0], load(NUMBER)];
        code.extend(search(&spans));
        Self(code)
    }

    /// Puts a whole sandbox under a filter that reports to no listener.
    pub fn impose(&self, sandbox: &Started) -> io::Result<()> {
        sandbox.restrict(libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW, &self.0).map(drop)
    }

    /// Puts a whole sandbox under the filter. None of its processes can then have another listener.
    pub fn listen_to(&self, sandbox: &Started) -> io::Result<Listener> {
        let [newer, older] = Self::FLAGS;
        let number = sandbox.restrict(newer, &self.0).or_else(|_| sandbox.restrict(older, &self.0))?;
        // With nobody to listen, its calls would wait for ever.
        let file =
            Process(sandbox.pid()).descriptor(number).inspect_err(|_| sandbox.signal(libc::SIGKILL))?;
        Ok(Listener::new(file))
    }

    pub(super) fn size(&self) -> u64 {
        16 + 8 * self.0.len() as u64
    }

    /// A `sock_fprog`, and after it the code to which it points.
    pub(super) fn placed_at(&self, address: u64) -> Vec<u8> {
        [&[(self.0.len() as u64).to_le_bytes(), (address + 16).to_le_bytes()], &self.0[..]].concat().concat()
    }
}

/// A binary search. The kernel runs it for every number when it installs the filter.
fn search(spans: &[(u32, Rule)]) -> Vec<[u8; 8]> {
    match spans {
        [(_, Rule::Report)] => vec![give(SECCOMP_RET_USER_NOTIF)],
        [(_, Rule::Trace)] => vec![give(SECCOMP_RET_TRACE)],
        [(_, Rule::Allow)] => vec![give(SECCOMP_RET_ALLOW)],
        [(_, Rule::Deny)] => vec![give(SECCOMP_RET_ERRNO | libc::ENOSYS as u32)],
        [(_, Rule::ReportIf(index, values))] => {
            let tests = values
                .iter()
                .enumerate()
                .map(|(at, value)| jump(BPF_JEQ, *value as u32, values.len() - at, 0));
            let ends = [give(SECCOMP_RET_ALLOW), give(SECCOMP_RET_USER_NOTIF)];
            [load(ARGUMENTS + 8 * index)].into_iter().chain(tests).chain(ends).collect()
        }
        _ => {
            let (low, high) = spans.split_at(spans.len() / 2);
            let low = search(low);
            [vec![jump(BPF_JGE, high[0].0, low.len(), 0)], low, search(high)].concat()
        }
    }
}

fn instruction(code: u32, if_true: usize, if_false: usize, value: u32) -> [u8; 8] {
    let [yes, no] = [if_true, if_false].map(|skip| u8::try_from(skip).expect("the filter is short"));
    let ([low, high], [a, b, c, d]) = ((code as u16).to_le_bytes(), value.to_le_bytes());
    [low, high, yes, no, a, b, c, d]
}

fn load(offset: u32) -> [u8; 8] {
    instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0, offset)
}

fn jump(test: u32, value: u32, if_true: usize, if_false: usize) -> [u8; 8] {
    instruction(BPF_JMP | test | BPF_K, if_true, if_false, value)
}

fn give(action: u32) -> [u8; 8] {
    instruction(BPF_RET | BPF_K, 0, 0, action)
}

/// A system call that waits for [`Listener::proceed`].
pub(crate) struct Notice {
    id: u64,
    pub thread: Process,
    /// `None` for a call of another architecture's, such as a 32-bit program makes.
    pub number: Option<c_long>,
    pub arguments: [u64; 6],
}

impl Notice {
    /// For `rt_sigaction`. A signal breaks off a call that waits for engine. Shells handle `SIGCHLD` without
    /// asking for calls to be restarted, and would take a failed `stat` for a missing file; so this asks for them.
    pub fn restart_after_signal(&self) {
        let flags = self.arguments[1].wrapping_add(8);
        if let Ok(Ok(old)) = self.thread.read(flags, 8).map(<[u8; 8]>::try_from) {
            let _ =
                self.thread.write(flags, &(u64::from_ne_bytes(old) | libc::SA_RESTART as u64).to_ne_bytes());
        }
    }
}

pub(crate) struct Listener(File);

impl Listener {
    pub(super) fn new(file: File) -> Self {
        // SAFETY: the request takes its flags by value. Linux before 6.6 refuses it, which costs only time.
        unsafe { libc::ioctl(file.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
        Self(file)
    }

    /// Waits for a call. It is `None` when no process has the filter any more.
    pub fn next(&self) -> Option<Notice> {
        // Before Linux 6.11, `receive` would wait for ever after the last process has ended.
        let mut may_receive = VERSION[..] >= [6, 11][..];
        loop {
            if let Some(notice) = may_receive.then(|| self.receive()).flatten() {
                return Some(notice);
            }
            may_receive = self.wait(PollTimeout::NONE);
            if !may_receive {
                return None;
            }
        }
    }

    /// Whether a call waits.
    fn wait(&self, limit: PollTimeout) -> bool {
        let mut wait = [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)];
        while poll(&mut wait, limit) == Err(nix::Error::EINTR) {}
        wait[0].revents().is_some_and(|events| events.contains(PollFlags::POLLIN))
    }

    /// `None` if a signal has broken the call off.
    fn receive(&self) -> Option<Notice> {
        // SAFETY: the structure is integers alone, and the request wants it zeroed.
        let mut notice: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        self.control(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notice).ok()?;
        Some(Notice {
            id: notice.id,
            thread: Process(Pid::from_raw(notice.pid as i32)),
            number: (notice.data.arch == ARCH).then_some(notice.data.nr.into()),
            arguments: notice.data.args,
        })
    }

    /// For a call that is sure to come at once, unless its process is killed.
    pub(super) fn first(&self) -> io::Result<Notice> {
        self.wait(60_000_u16.into())
            .then(|| self.receive())
            .flatten()
            .ok_or(io::Error::from_raw_os_error(libc::ESRCH))
    }

    /// Lets the call happen.
    pub fn proceed(&self, notice: &Notice) {
        let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
        let mut answer = libc::seccomp_notif_resp { id: notice.id, val: 0, error: 0, flags };
        let _ = self.control(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut answer);
    }

    /// Whether the call still waits. If not, its thread's id and memory may have other uses by now.
    pub fn is_waiting(&self, notice: &Notice) -> bool {
        self.control(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut { notice.id }).is_ok()
    }

    /// Ends the call with this result, or negative error. `false` if it was broken off meanwhile.
    pub fn answer(&self, notice: &Notice, result: i64) -> bool {
        let (val, error) = (result.max(0), result.min(0) as i32);
        let mut answer = libc::seccomp_notif_resp { id: notice.id, val, error, flags: 0 };
        self.control(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut answer).is_ok()
    }

    /// Makes the calling process's descriptor `number` a copy of `ours`.
    pub fn replace(&self, notice: &Notice, number: i32, ours: RawFd) -> io::Result<()> {
        let (flags, srcfd, newfd) = (libc::SECCOMP_ADDFD_FLAG_SETFD as u32, ours as u32, number as u32);
        let mut order = libc::seccomp_notif_addfd { id: notice.id, flags, srcfd, newfd, newfd_flags: 0 };
        self.control(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut order)
    }

    fn control<T>(&self, request: libc::Ioctl, argument: &mut T) -> io::Result<()> {
        loop {
            // SAFETY: each caller above pairs its request with the structure that it is defined on.
            match checked(unsafe { libc::ioctl(self.0.as_raw_fd(), request, &raw mut *argument) }.into()) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                outcome => return outcome.map(drop),
            }
        }
    }
}
