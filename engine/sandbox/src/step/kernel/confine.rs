//! Puts a stopped process under a seccomp filter, by having it make the calls that this takes.

use std::fs::File;
use std::io;

use super::puppet::{Puppet, failure};
use super::{Filter, Gift, Listener, Stop, Tracee};
use crate::setup::uses_chroot;

/// In both methods the filter also binds all that the process starts, and the process stays stopped. The inner
/// error is the kernel's refusal, which leaves the process as it was; after the outer one it cannot go on.
impl Tracee {
    /// At [`Stop::Starting`]. It also gets `files` as the descriptors with those numbers.
    pub fn confine(self, filter: &Filter, files: Vec<(i32, File)>) -> io::Result<io::Result<Listener>> {
        self.at_start(|puppet| install(puppet, filter, files))
    }

    /// At [`Stop::Paused`] or [`Stop::Suspended`].
    pub fn confine_midway(self, filter: &Filter) -> io::Result<io::Result<Listener>> {
        self.midway(|puppet| install(puppet, filter, Vec::new()))
    }
}

fn install(puppet: &Puppet, filter: &Filter, files: Vec<(i32, File)>) -> io::Result<io::Result<Listener>> {
    let tracee = puppet.tracee;
    // It comes first, since the filter may hold the calls that make it.
    let line = match uses_chroot().then(|| puppet.connect()).transpose()?.transpose() {
        Ok(line) => line,
        Err(error) => return Ok(Err(failure(error))),
    };
    let number = puppet.with_memory(filter.size(), |address| {
        tracee.0.write(address, &filter.placed_at(address))?;
        let attempt =
            |flags| puppet.call(libc::SYS_seccomp, &[libc::SECCOMP_SET_MODE_FILTER.into(), flags, address]);
        match attempt(Filter::FLAGS[0])? {
            error if error == -i64::from(libc::EINVAL) => attempt(Filter::FLAGS[1]),
            result => Ok(result),
        }
    })?;
    let copy = || match &line {
        Some(line) => puppet.take_over(line, number as i32),
        None => tracee.0.descriptor(number as i32),
    };
    let listener = (number >= 0).then(copy).transpose()?.map(Listener::new);
    line.iter().try_for_each(|line| puppet.call(libc::SYS_close, &[line.1]).map(drop))?;
    let Some(listener) = listener else { return Ok(Err(failure(number))) };

    // The filter holds this call, and descriptors can be handed over while it waits.
    puppet.enter(libc::SYS_close_range, &[number as u64, number as u64])?;
    tracee.order(libc::PTRACE_SYSCALL, 0)?;
    let notice = listener.first(tracee.0)?;
    for (number, file) in files {
        listener.give(&notice, &Gift { file, number: Some(number), closes_on_exec: false })?;
    }
    listener.proceed(&notice)?;
    tracee.await_stop(libc::PTRACE_SYSCALL, |stop| stop == Stop::Call)?;
    Ok(Ok(listener))
}
