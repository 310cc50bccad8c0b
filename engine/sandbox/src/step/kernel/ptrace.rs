//! Stopping and steering processes with ptrace. Only the thread that attached may use a [`Tracee`].

use std::ffi::{c_int, c_long, c_uint};
use std::io::{self, ErrorKind};

use nix::sys::ptrace;
use nix::unistd::Pid;

use super::registers::{CALL, Registers, exit};
use super::waiting::PAUSES;
use super::{Image, Process, checked};
use crate::layout::ID;
use crate::setup::uses_chroot;

/// With the last, nothing runs on if engine dies.
const OPTIONS: c_int = libc::PTRACE_O_TRACESYSGOOD
    | libc::PTRACE_O_TRACEEXEC
    | libc::PTRACE_O_TRACESECCOMP
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_EXITKILL;
const NT_PRSTATUS: usize = 1;
const NT_ARM_SYSTEM_CALL: usize = 0x404;

/// The kernel's own results for a call that a signal has broken off. No program sees them.
/// `ERESTARTSYS`: it starts again unless a handler runs that lacks `SA_RESTART`.
const RESTART_IF_ASKED: i64 = -512;
/// `ERESTARTNOINTR`: it starts again.
pub const RESTART: i64 = -513;
/// `ERESTARTNOHAND`: it starts again unless a handler runs.
const RESTART_IF_UNHANDLED: i64 = -514;
/// `ERESTART_RESTARTBLOCK`: the same, for the time that is left.
const RESTART_THE_REST: i64 = -516;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    Exited(i32),
    /// By this signal.
    Killed(c_int),
    /// A new program is loaded, and has not run yet.
    Starting,
    /// It has made the process or thread that [`Tracee::other`] gives.
    Forked,
    Signal(c_int),
    /// By job control.
    Suspended,
    /// It is new, or [`Tracee::interrupt`] has stopped it.
    Paused,
    Call,
    /// A filter has held a call for the tracer.
    Filtered,
}

/// The next stop of any process that this thread traces.
pub fn wait_for_any() -> io::Result<(Tracee, Stop)> {
    wait(-1)
}

fn wait(pid: libc::pid_t) -> io::Result<(Tracee, Stop)> {
    let mut status = 0;
    let pid = loop {
        // SAFETY: `status` is a live local.
        match checked(unsafe { libc::waitpid(pid, &mut status, libc::__WALL | libc::__WNOTHREAD) }.into()) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            outcome => break outcome?,
        }
    };
    let stop = match (status >> 16, libc::WSTOPSIG(status)) {
        _ if libc::WIFEXITED(status) => Stop::Exited(libc::WEXITSTATUS(status)),
        _ if libc::WIFSIGNALED(status) => Stop::Killed(libc::WTERMSIG(status)),
        (0, signal) if signal == libc::SIGTRAP | 0x80 => Stop::Call,
        (0, signal) => Stop::Signal(signal),
        (libc::PTRACE_EVENT_EXEC, _) => Stop::Starting,
        (libc::PTRACE_EVENT_SECCOMP, _) => Stop::Filtered,
        (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Stop::Paused,
        (libc::PTRACE_EVENT_STOP, _) => Stop::Suspended,
        _ => Stop::Forked,
    };
    Ok((Tracee(Process(Pid::from_raw(pid as i32))), stop))
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Tracee(pub Process);

impl Tracee {
    /// Attaches to the process, and so to all that it starts from now on.
    pub fn seize(pid: Pid) -> io::Result<Self> {
        let tracee = Self(Process(pid));
        tracee.order(libc::PTRACE_SEIZE, OPTIONS).map(|()| tracee)
    }

    /// Lets it go on as if it had not been stopped.
    pub fn resume(self, stop: Stop) -> io::Result<()> {
        match stop {
            Stop::Signal(signal) => self.order(libc::PTRACE_CONT, signal),
            Stop::Suspended => self.order(libc::PTRACE_LISTEN, 0),
            _ => self.order(libc::PTRACE_CONT, 0),
        }
    }

    pub fn release(self) -> io::Result<()> {
        self.order(libc::PTRACE_DETACH, 0)
    }

    /// Brings about [`Stop::Paused`] or [`Stop::Suspended`], unless another stop comes first.
    pub fn interrupt(self) -> io::Result<()> {
        self.order(libc::PTRACE_INTERRUPT, 0)
    }

    /// At [`Stop::Forked`], the new one. At [`Stop::Starting`], the thread that called `exec`.
    pub fn other(self) -> io::Result<Self> {
        Ok(Self(Process(Pid::from_raw(ptrace::getevent(self.0.0)? as i32))))
    }

    /// At [`Stop::Signal`]: whether a process outside its sandbox sent the signal.
    pub fn is_signalled_from_outside(self) -> io::Result<bool> {
        let signal = ptrace::getsiginfo(self.0.0)?;
        // SAFETY: they are integers. With the code below, the kernel has filled them in.
        let (sender, user) = unsafe { (signal.si_pid(), signal.si_uid()) };
        Ok(signal.si_code == libc::SI_USER && (sender == 0 || (uses_chroot() && user != ID)))
    }

    /// At [`Stop::Starting`]. It is `Unsupported` for a 32-bit program.
    pub fn image(self) -> io::Result<Image> {
        Image::read(&self.0, self.registers()?.stack())
    }

    /// At [`Stop::Filtered`]: the call's number and arguments.
    pub fn call(self) -> io::Result<(c_long, [u64; 6])> {
        Ok(self.registers()?.call())
    }

    /// At [`Stop::Filtered`]: the call is not made, and gives this result.
    pub fn answer(self, result: i64) -> io::Result<()> {
        let mut registers = self.registers()?;
        registers.set_result(result);
        self.set_without_call(registers)
    }

    /// At [`Stop::Paused`]: if it was in a sleep, that ends as if its time had passed.
    pub fn end_pause(self) -> io::Result<()> {
        let registers = self.registers()?;
        let is_broken_off = matches!(registers.result(), RESTART_IF_UNHANDLED | RESTART_THE_REST);
        if is_broken_off && PAUSES.contains(&registers.call().0) { self.answer(0) } else { Ok(()) }
    }

    /// At a call's start: it is not made now, and the thread comes to it again.
    pub fn postpone(self) -> io::Result<()> {
        let mut registers = self.registers()?;
        let (number, [first, second, third, fourth, ..]) = registers.call();
        registers.set_call(number, [first, second, third, fourth]);
        registers.set_code(registers.code() - CALL.len() as u64);
        self.set_without_call(registers)
    }

    /// At [`Stop::Signal`]: sees to it that a call fails with `EINTR` only where it would with no tracer
    /// and no listener. `only_waited_for_listener` tells that of a call. This gives `true` if the signal
    /// was put off, and is to be passed on at the next such stop.
    pub fn mend_call(
        self,
        signal: c_int,
        only_waited_for_listener: impl FnOnce(c_long, [u64; 6]) -> io::Result<bool>,
    ) -> io::Result<bool> {
        let mut registers = self.registers()?;
        let (number, arguments) = registers.call();
        if cfg!(target_arch = "aarch64") {
            // Here the kernel has rewound the call already, and chooses `EINTR` after this stop.
            if self.0.read(registers.code(), CALL.len())? != CALL
                || !only_waited_for_listener(number, arguments)?
            {
                return Ok(false);
            }
            let blocked = self.swap_signal_mask(u64::MAX)?;
            self.order(libc::PTRACE_SYSCALL, signal)?;
            self.await_stop(libc::PTRACE_SYSCALL, |stop| stop == Stop::Call)?;
            self.postpone()?;
            return self.swap_signal_mask(blocked).map(|_| true);
        }
        registers.set_result(match registers.result() {
            _ if number < 0 => return Ok(false),
            RESTART_IF_ASKED if only_waited_for_listener(number, arguments)? => RESTART,
            // A signal that is ignored wakes a traced thread all the same, and `epoll_wait` would tell.
            result if result == -i64::from(libc::EINTR) && number != libc::SYS_close => RESTART_IF_UNHANDLED,
            _ => return Ok(false),
        });
        self.set_registers(registers).map(|()| false)
    }

    /// At [`Stop::Starting`]: makes the program's first act an exit with this status, and lets it go on.
    pub fn finish(self, status: u8) -> io::Result<()> {
        self.patch(self.registers()?.code(), &exit(status))?;
        self.resume(Stop::Starting)
    }

    /// Whether it is at [`Stop::Starting`], and has not been moved since.
    pub(super) fn is_in_exec(self) -> io::Result<bool> {
        Ok(ptrace::getsiginfo(self.0.0)?.si_code >> 8 == libc::PTRACE_EVENT_EXEC)
    }

    /// Runs it to the next start or end of a system call.
    pub(super) fn advance(self) -> io::Result<()> {
        self.order(libc::PTRACE_SYSCALL, 0)?;
        self.await_stop(libc::PTRACE_SYSCALL, |stop| stop == Stop::Call)
    }

    /// Other stops are ended with `request`. If the process ends, this gives `ESRCH`, and no later wait tells.
    pub(super) fn await_stop(self, request: c_uint, is_meant: impl Fn(Stop) -> bool) -> io::Result<()> {
        loop {
            match wait(self.0.0.as_raw())?.1 {
                stop if is_meant(stop) => return Ok(()),
                Stop::Exited(_) | Stop::Killed(_) => return Err(io::Error::from_raw_os_error(libc::ESRCH)),
                Stop::Signal(signal) => self.order(request, signal)?,
                _ => self.order(request, 0)?,
            }
        }
    }

    pub(super) fn set_without_call(self, mut registers: Registers) -> io::Result<()> {
        registers.forget_call();
        if cfg!(target_arch = "aarch64") {
            let mut none: c_int = -1;
            let mut place = libc::iovec { iov_base: (&raw mut none).cast(), iov_len: size_of::<c_int>() };
            // SAFETY: the kernel reads one live integer.
            unsafe { self.request(libc::PTRACE_SETREGSET, NT_ARM_SYSTEM_CALL, &raw mut place as usize) }?;
        }
        self.set_registers(registers)
    }

    pub(super) fn set_registers(self, mut registers: Registers) -> io::Result<()> {
        self.exchange_registers(libc::PTRACE_SETREGSET, &mut registers)
    }

    /// Overwrites code, in this process alone, and gives what was there.
    pub(super) fn patch(self, address: u64, code: &[u8]) -> io::Result<Vec<u8>> {
        let start = address & !7;
        let offset = (address - start) as usize;
        let mut words = self.0.read(start, (offset + code.len()).next_multiple_of(8))?;
        let place = words.get_mut(offset..offset + code.len()).ok_or(ErrorKind::UnexpectedEof)?;
        let old = place.to_vec();
        place.copy_from_slice(code);
        for (at, word) in (start as usize..).step_by(8).zip(words.as_chunks().0) {
            // SAFETY: the address is the tracee's, and the word is passed by value.
            unsafe { self.request(libc::PTRACE_POKETEXT, at, usize::from_ne_bytes(*word)) }?;
        }
        Ok(old)
    }

    pub(super) fn swap_signal_mask(self, new: u64) -> io::Result<u64> {
        let mut old = 0_u64;
        // SAFETY: both masks are live locals of the stated size.
        unsafe {
            self.request(libc::PTRACE_GETSIGMASK, 8, &raw mut old as usize)?;
            self.request(libc::PTRACE_SETSIGMASK, 8, &raw const new as usize)?;
        }
        Ok(old)
    }

    pub(super) fn registers(self) -> io::Result<Registers> {
        // SAFETY: the structure is integers alone, for which zero is a value.
        let mut registers = Registers(unsafe { std::mem::zeroed() });
        self.exchange_registers(libc::PTRACE_GETREGSET, &mut registers).map(|()| registers)
    }

    fn exchange_registers(self, request: c_uint, registers: &mut Registers) -> io::Result<()> {
        let size = size_of_val(&registers.0);
        let mut place = libc::iovec { iov_base: (&raw mut registers.0).cast(), iov_len: size };
        // SAFETY: the kernel reads or writes at most `size` bytes of the structure, which is that large.
        unsafe { self.request(request, NT_PRSTATUS, &raw mut place as usize) }?;
        if place.iov_len == size { Ok(()) } else { Err(ErrorKind::Unsupported.into()) }
    }

    pub(super) fn order(self, request: c_uint, number: c_int) -> io::Result<()> {
        // SAFETY: the requests that come this way take a number, and touch no memory.
        unsafe { self.request(request, 0, number as usize) }
    }

    /// # Safety
    /// `address` and `data` must be what ptrace(2) asks for with this request.
    unsafe fn request(self, request: c_uint, address: usize, data: usize) -> io::Result<()> {
        // SAFETY: the caller answers for the arguments.
        checked(unsafe { libc::syscall(libc::SYS_ptrace, request as usize, self.0.0, address, data) })
            .map(drop)
    }
}
