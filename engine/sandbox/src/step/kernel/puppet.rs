//! Has a stopped thread make system calls of engine's choosing, and puts it back as it was.
//!
//! Where engine may not copy a process's descriptors, that is also how they get from one to the other.

use std::ffi::c_long;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use nix::sys::socket::{getsockopt, sockopt};

use super::registers::{CALL, Registers};
use super::{Stop, Tracee, pairs};
use crate::layout::ID;
use crate::setup::descriptors;

/// Past the 128 bytes below the stack pointer that a function may use.
const BELOW_STACK: u64 = 256;
/// `sendmsg` has no fourth argument. A listener lets the call go that has this one, since it may be carrying that listener.
pub const OWN_CALL: i32 = 0x656e_6769;

pub struct Puppet {
    pub(super) tracee: Tracee,
    /// Their code is an instruction that makes a system call.
    from: Registers,
}

/// A connection to the thread, and the number of its end.
pub(super) struct Line(UnixStream, pub u64);

/// After an error of these methods, the thread cannot go on. Otherwise it stays stopped.
impl Tracee {
    /// At [`Stop::Starting`].
    pub fn at_start<T>(self, work: impl FnOnce(&Puppet) -> io::Result<T>) -> io::Result<T> {
        // `exec` has yet to return, and would overwrite the registers.
        if self.is_in_exec()? {
            self.advance()?;
        }
        let (saved, blocked) = (self.registers()?, self.swap_signal_mask(u64::MAX)?);
        let code = self.patch(saved.code(), CALL)?;
        let outcome = work(&Puppet { tracee: self, from: saved })?;
        self.patch(saved.code(), &code)?;
        self.swap_signal_mask(blocked)?;
        self.set_registers(saved).map(|()| outcome)
    }

    /// At [`Stop::Paused`] or [`Stop::Suspended`]. Other threads may be running its code, so none is patched.
    /// The inner error leaves the thread as it was.
    pub(super) fn midway<T>(
        self,
        work: impl FnOnce(&Puppet) -> io::Result<io::Result<T>>,
    ) -> io::Result<io::Result<T>> {
        let (saved, call) = match self.registers().and_then(|saved| Ok((saved, self.find_call()?))) {
            Ok(both) => both,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let (mut from, blocked) = (saved, self.swap_signal_mask(u64::MAX)?);
        from.set_code(call);
        let outcome = work(&Puppet { tracee: self, from })?;
        // Only from such a stop does the kernel restart the call that the thread was in.
        self.interrupt()?;
        self.resume(Stop::Call)?;
        self.await_stop(libc::PTRACE_CONT, |stop| matches!(stop, Stop::Paused | Stop::Suspended))?;
        self.swap_signal_mask(blocked)?;
        self.set_registers(saved).map(|()| outcome)
    }

    /// At [`Stop::Filtered`]: the call is not made, and has the result of the work.
    pub fn instead(self, work: impl FnOnce(&Puppet) -> io::Result<i64>) -> io::Result<()> {
        let (mut saved, blocked) = (self.registers()?, self.swap_signal_mask(u64::MAX)?);
        self.set_without_call(saved)?;
        self.advance()?;
        let mut from = saved;
        from.set_code(saved.code() - CALL.len() as u64);
        saved.set_result(work(&Puppet { tracee: self, from })?);
        self.swap_signal_mask(blocked)?;
        self.set_without_call(saved)
    }

    /// The address of an instruction that makes a system call, in the code that the kernel maps into every process.
    fn find_call(self) -> io::Result<u64> {
        let auxiliary = self.0.bytes("auxv")?;
        let (_, start) = pairs(&auxiliary)
            .find(|(kind, _)| *kind == libc::AT_SYSINFO_EHDR)
            .ok_or(io::ErrorKind::Unsupported)?;
        let code = self.0.read(start, 8 << 10)?;
        let is_aligned = |at: &usize| cfg!(target_arch = "x86_64") || at.is_multiple_of(CALL.len());
        let at = memchr::memmem::find_iter(&code, CALL).find(is_aligned).ok_or(io::ErrorKind::Unsupported)?;
        Ok(start + at as u64)
    }
}

impl Puppet {
    /// Runs it to the start of the call.
    pub(super) fn enter(&self, number: c_long, arguments: &[u64]) -> io::Result<()> {
        let mut registers = self.from;
        registers.set_call(number, std::array::from_fn(|at| arguments.get(at).copied().unwrap_or(0)));
        self.tracee.set_without_call(registers)?;
        self.tracee.advance()
    }

    /// Gives the call's result, or its error as a negative number.
    pub fn call(&self, number: c_long, arguments: &[u64]) -> io::Result<i64> {
        self.enter(number, arguments)?;
        self.tracee.advance()?;
        Ok(self.tracee.registers()?.result())
    }

    /// Does the work with the address of so many bytes of its stack.
    pub(super) fn with_memory<T>(
        &self,
        size: usize,
        work: impl FnOnce(u64) -> io::Result<T>,
    ) -> io::Result<T> {
        let address = (self.from.stack() - size as u64 - BELOW_STACK) & !15;
        // A small stack, such as a goroutine's, may have other data right below it.
        let covered = self.tracee.0.read(address, size)?;
        let outcome = work(address)?;
        self.tracee.0.write(address, &covered).map(|()| outcome)
    }

    /// Its end has the lowest free number. The inner error is the thread's own, such as having too many open files.
    pub(super) fn connect(&self) -> io::Result<Result<Line, i64>> {
        let (process, name) =
            (self.tracee.0, format!("engine {:x}", RandomState::new().hash_one(self.tracee)));
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        let kind = libc::SOCK_STREAM | libc::SOCK_CLOEXEC;
        let number = match self.call(libc::SYS_socket, &[libc::AF_UNIX as u64, kind as u64])? {
            error @ ..0 => return Ok(Err(error)),
            number => number as u64,
        };
        let place = [&(libc::AF_UNIX as u16).to_ne_bytes()[..], &[0], name.as_bytes()].concat();
        self.with_memory(place.len(), |address| {
            process.write(address, &place)?;
            sure(self.call(libc::SYS_connect, &[number, address, place.len() as u64])?)
        })?;
        let (stream, _) = listener.accept()?;
        if getsockopt(&stream, sockopt::PeerCredentials)?.uid() != ID {
            return Err(io::Error::other("another process has connected in its place"));
        }
        Ok(Ok(Line(stream, number)))
    }

    /// Sends or receives a message with one descriptor, as `descriptors` does. Gives that descriptor's number.
    fn exchange(&self, call: c_long, line: &Line, flags: i32, number: i32) -> io::Result<i32> {
        let process = self.tracee.0;
        self.with_memory(13 * 8, |at| {
            let rights = libc::SOL_SOCKET as u64 | (libc::SCM_RIGHTS as u64) << 32;
            // A `msghdr`, an `iovec`, the number that is sent, and a `cmsghdr` with the descriptor.
            let words = [0, 0, at + 56, 1, at + 80, 24, 0, at + 72, 8, 0, 20, rights, number as u64];
            process.write(at, words.map(u64::to_ne_bytes).as_flattened())?;
            sure(self.call(call, &[line.1, at, flags as u64, OWN_CALL as u64])?)?;
            Ok(pairs(&process.read(at + 88, 16)?).next().map_or(-1, |(_, number)| number as i32))
        })
    }

    pub(super) fn take_over(&self, line: &Line, number: i32) -> io::Result<File> {
        self.exchange(libc::SYS_sendmsg, line, 0, number)?;
        descriptors::receive(&line.0).map(File::from)
    }

    /// A copy of one of its descriptors, which shares its position.
    pub fn take(&self, number: i32) -> io::Result<io::Result<File>> {
        let line = match self.connect()? {
            Ok(line) => line,
            Err(error) => return Ok(Err(failure(error))),
        };
        let file = self.take_over(&line, number)?;
        self.call(libc::SYS_close, &[line.1]).map(|_| Ok(file))
    }

    /// Gives the result that `open` would.
    pub fn give(&self, Gift { file, number, closes_on_exec }: &Gift) -> io::Result<i64> {
        let line = match self.connect()? {
            Ok(line) => line,
            Err(error) => return Ok(error),
        };
        descriptors::send(&line.0, file.as_fd())?;
        let (place, flags) =
            (number.map_or(line.1, |it| it as u64), libc::O_CLOEXEC * i32::from(*closes_on_exec));
        let result = match self.exchange(libc::SYS_recvmsg, &line, libc::MSG_CMSG_CLOEXEC, -1)? {
            ..0 => -i64::from(libc::EMFILE),
            got => {
                let result = self.call(libc::SYS_dup3, &[got as u64, place, flags as u64])?;
                self.call(libc::SYS_close, &[got as u64]).map(|_| result)?
            }
        };
        if result != line.1 as i64 {
            self.call(libc::SYS_close, &[line.1])?;
        }
        Ok(result)
    }
}

/// A descriptor for another process.
pub struct Gift {
    pub file: File,
    /// Without one, it gets the lowest that is free.
    pub number: Option<i32>,
    pub closes_on_exec: bool,
}

/// A call's result, with its error as an error.
fn sure(result: i64) -> io::Result<i64> {
    if result < 0 { Err(failure(result)) } else { Ok(result) }
}

pub(super) fn failure(result: i64) -> io::Error {
    io::Error::from_raw_os_error(-result as i32)
}
