//! A filter that holds chosen system calls before they happen.

use std::collections::BTreeMap;
use std::ffi::c_long;
use std::io;

use libc::{
    BPF_ABS, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W, SECCOMP_RET_ALLOW,
    SECCOMP_RET_ERRNO, SECCOMP_RET_TRACE, SECCOMP_RET_USER_NOTIF,
};

use super::checked;
use super::registers::ARCH;
use super::stub::MARK;
use crate::setup::Started;

/// Offsets in `seccomp_data`. Both architectures are little-endian, so an argument's low half comes first.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const ADDRESS: u32 = 8;
const ARGUMENTS: u32 = 16;

/// What becomes of a system call.
#[derive(Clone, Copy, PartialEq)]
pub enum Rule {
    Allow,
    Hold,
    /// It is held if any of the tests holds.
    HoldIf(&'static [Test]),
    /// It fails as if the kernel lacked it.
    Deny,
}

/// Of the low half of the argument at an index.
#[derive(Clone, Copy, PartialEq)]
pub enum Test {
    Is(usize, i32),
    IsNot(usize, i32),
    HasBit(usize, i32),
    LacksBit(usize, i32),
}

/// A classic BPF program, and the rules that it was made from.
pub struct Filter {
    code: Vec<[u8; 8]>,
    rules: BTreeMap<c_long, Rule>,
    otherwise: Rule,
}

impl Filter {
    /// In the order in which they are tried. Linux 5.19 added the flag that keeps a signal from
    /// breaking off a call that is being handled. Older kernels would slow a filtered process without `SPEC_ALLOW`.
    pub(super) const FLAGS: [u64; 2] = {
        let always = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
        [always | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, always]
    };

    /// Held calls stop for the tracer. With none, they fail.
    pub fn for_tracer(rules: BTreeMap<c_long, Rule>) -> Self {
        Self::new(rules, Rule::Allow, SECCOMP_RET_TRACE)
    }

    /// Held calls go to a listener, even those that another filter holds for the tracer.
    /// `otherwise` is for all other calls, those of other architectures too. It tests no argument.
    pub fn for_listener(mut rules: BTreeMap<c_long, Rule>, otherwise: Rule) -> Self {
        // A process that is being put under the filter waits in this call.
        rules.insert(libc::SYS_close_range, Rule::Hold);
        Self::new(rules, otherwise, SECCOMP_RET_USER_NOTIF)
    }

    fn new(rules: BTreeMap<c_long, Rule>, otherwise: Rule, hold: u32) -> Self {
        // Each span of numbers with one rule, by where it starts.
        let mut spans: Vec<(u32, Rule)> = Vec::new();
        for number in 0..=rules.keys().last().map_or(0, |last| last + 1) {
            let rule = rules.get(&number).copied().unwrap_or(otherwise);
            if spans.last().is_none_or(|(_, last)| *last != rule) {
                spans.push((number as u32, rule));
            }
        }
        // A tracer gives this number to a call that is not to be made. To hold it would overwrite its first argument on aarch64.
        spans.push((u32::MAX, Rule::Allow));
        let foreign = search(&[(0, otherwise)], hold)[0];
        let mut code = vec![load(ARCHITECTURE), jump(BPF_JEQ, ARCH, 1, 0), foreign, load(NUMBER)];
        code.extend(search(&spans, hold));
        // A call with the stub's mark is not held. That is tested last, so the kernel can still skip the filter for most calls.
        let end = code.len();
        for (at, step) in code.iter_mut().enumerate().skip(4).filter(|it| *it.1 == give(hold)) {
            *step = jump(BPF_JA, (end - at - 1) as u32, 0, 0);
        }
        code.extend([
            load(ARGUMENTS + 8 * 5),
            jump(BPF_JEQ, MARK, 0, 3),
            load(ADDRESS),
            jump(BPF_JSET, 0xfff, 1, 0),
        ]);
        code.extend([give(SECCOMP_RET_ALLOW), give(hold)]);
        Self { code, rules, otherwise }
    }

    pub fn holds(&self, number: c_long, arguments: [u64; 6]) -> bool {
        match self.rules.get(&number).unwrap_or(&self.otherwise) {
            Rule::Allow | Rule::Deny => false,
            Rule::Hold => true,
            Rule::HoldIf(tests) => tests.iter().any(|test| match *test {
                Test::Is(index, value) => arguments[index] as i32 == value,
                Test::IsNot(index, value) => arguments[index] as i32 != value,
                Test::HasBit(index, bit) => arguments[index] as i32 & bit != 0,
                Test::LacksBit(index, bit) => arguments[index] as i32 & bit == 0,
            }),
        }
    }

    /// Puts a whole sandbox under a filter for its tracer.
    pub fn impose(&self, sandbox: &Started) -> io::Result<()> {
        sandbox.restrict(libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW, &self.code)
    }

    /// Fails where no process can have a listener, as when engine's own ancestor has one.
    pub fn try_a_listener() -> io::Result<()> {
        let attempt = || {
            let mut code = [give(SECCOMP_RET_ALLOW)];
            let program = libc::sock_fprog { len: 1, filter: code.as_mut_ptr().cast() };
            nix::sys::prctl::set_no_new_privs()?;
            // SAFETY: the kernel only reads the program, which is a live local. The filter ends with this thread.
            let number = checked(unsafe {
                libc::syscall(
                    libc::SYS_seccomp,
                    libc::SECCOMP_SET_MODE_FILTER,
                    Self::FLAGS[1],
                    &raw const program,
                )
            })?;
            Ok(nix::unistd::close(number as i32)?)
        };
        std::thread::Builder::new().spawn(attempt)?.join().map_err(|_| io::ErrorKind::Other)?
    }

    pub(super) fn size(&self) -> usize {
        16 + 8 * self.code.len()
    }

    /// A `sock_fprog`, and after it the code to which it points.
    pub(super) fn placed_at(&self, address: u64) -> Vec<u8> {
        let head = [(self.code.len() as u64).to_le_bytes(), (address + 16).to_le_bytes()];
        [&head, &self.code[..]].concat().concat()
    }
}

/// A binary search. The kernel runs it for every number when it installs the filter.
fn search(spans: &[(u32, Rule)], hold: u32) -> Vec<[u8; 8]> {
    match spans {
        [(_, Rule::Hold)] => vec![give(hold)],
        [(_, Rule::Allow)] => vec![give(SECCOMP_RET_ALLOW)],
        [(_, Rule::Deny)] => vec![give(SECCOMP_RET_ERRNO | libc::ENOSYS as u32)],
        [(_, Rule::HoldIf(tests))] => {
            let tests = tests.iter().enumerate().flat_map(|(at, test)| {
                let (kind, index, value) = match *test {
                    Test::Is(index, value) | Test::IsNot(index, value) => (BPF_JEQ, index, value),
                    Test::HasBit(index, bit) | Test::LacksBit(index, bit) => (BPF_JSET, index, bit),
                };
                let skip = 2 * (tests.len() - at) - 1;
                let (if_true, if_false) =
                    if matches!(test, Test::Is(..) | Test::HasBit(..)) { (skip, 0) } else { (0, skip) };
                [load(ARGUMENTS + 8 * index as u32), jump(kind, value as u32, if_true, if_false)]
            });
            tests.chain([give(SECCOMP_RET_ALLOW), give(hold)]).collect()
        }
        _ => {
            let (low, high) = spans.split_at(spans.len() / 2);
            let low = search(low, hold);
            // A test can skip 255 instructions at most.
            let fork = match low.len() {
                near @ ..256 => vec![jump(BPF_JGE, high[0].0, near, 0)],
                far => vec![jump(BPF_JGE, high[0].0, 0, 1), jump(BPF_JA, far as u32, 0, 0)],
            };
            [fork, low, search(high, hold)].concat()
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
