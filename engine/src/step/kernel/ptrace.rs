//! Stopping and steering processes with ptrace. Only the thread that attached may use a [`Tracee`].

use std::ffi::{c_int, c_long, c_uint};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;

use nix::unistd::Pid;

use super::registers::{CALL, EXIT, Registers};
use super::{Filter, Image, Listener, Process, checked};

/// With the last, nothing runs on if engine dies.
const ALWAYS: c_int = libc::PTRACE_O_TRACESYSGOOD
    | libc::PTRACE_O_TRACEEXEC
    | libc::PTRACE_O_TRACESECCOMP
    | libc::PTRACE_O_EXITKILL;
const OFFSPRING: c_int = libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK | libc::PTRACE_O_TRACECLONE;
const NT_PRSTATUS: usize = 1;
const NT_ARM_SYSTEM_CALL: usize = 0x404;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stop {
    /// With the status that a shell would give.
    Ended(i32),
    /// A new program is loaded, and has not run yet.
    Starting,
    Ending,
    Signal(c_int),
    /// By job control.
    Suspended,
    Call,
    /// A filter has held a call for the tracer.
    Filtered,
    Other,
}

/// The next stop of any process that this thread traces.
pub(crate) fn wait_for_any() -> io::Result<(Tracee, Stop)> {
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
        _ if libc::WIFEXITED(status) => Stop::Ended(libc::WEXITSTATUS(status)),
        _ if libc::WIFSIGNALED(status) => Stop::Ended(128 + libc::WTERMSIG(status)),
        (0, signal) if signal == libc::SIGTRAP | 0x80 => Stop::Call,
        (0, signal) => Stop::Signal(signal),
        (libc::PTRACE_EVENT_EXEC, _) => Stop::Starting,
        (libc::PTRACE_EVENT_SECCOMP, _) => Stop::Filtered,
        (libc::PTRACE_EVENT_EXIT, _) => Stop::Ending,
        (libc::PTRACE_EVENT_STOP, signal) if signal != libc::SIGTRAP => Stop::Suspended,
        _ => Stop::Other,
    };
    Ok((Tracee(Process(Pid::from_raw(pid as i32))), stop))
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Tracee(pub Process);

impl Tracee {
    /// Attaches to the process, and so to all that it starts from now on.
    pub fn seize(pid: Pid) -> io::Result<Self> {
        let tracee = Self(Process(pid));
        tracee.order(libc::PTRACE_SEIZE, ALWAYS | OFFSPRING).map(|()| tracee)
    }

    /// Lets it go on as if it had not been stopped. If it was killed meanwhile, a later wait tells.
    pub fn resume(self, stop: Stop) {
        let _ = match stop {
            Stop::Signal(signal) => self.order(libc::PTRACE_CONT, signal),
            Stop::Suspended => self.order(libc::PTRACE_LISTEN, 0),
            _ => self.order(libc::PTRACE_CONT, 0),
        };
    }

    pub fn release(self) {
        let _ = self.order(libc::PTRACE_DETACH, 0);
    }

    /// Lets it go on, with its offspring untraced, until [`Stop::Ending`].
    pub fn resume_until_end(self) {
        let _ = self.order(libc::PTRACE_SETOPTIONS, ALWAYS | libc::PTRACE_O_TRACEEXIT);
        self.resume(Stop::Other);
    }

    /// At [`Stop::Starting`]. It fails for a 32-bit program.
    pub fn image(self) -> io::Result<Image> {
        Image::read(&self.0, self.registers()?.stack())
    }

    /// At [`Stop::Filtered`]: `answer` takes the call's number and arguments, and may give its result.
    pub fn stand_in(self, answer: impl FnOnce(c_long, [u64; 3]) -> Option<i64>) -> io::Result<()> {
        let mut registers = self.registers()?;
        let (number, arguments) = registers.call();
        let Some(result) = answer(number, arguments) else { return Ok(()) };
        registers.skip_call(result);
        if cfg!(target_arch = "aarch64") {
            let mut none: c_int = -1;
            let mut place = libc::iovec { iov_base: (&raw mut none).cast(), iov_len: size_of::<c_int>() };
            // SAFETY: the kernel reads one live integer.
            unsafe { self.request(libc::PTRACE_SETREGSET, NT_ARM_SYSTEM_CALL, &raw mut place as usize) }?;
        }
        self.exchange_registers(libc::PTRACE_SETREGSET, &mut registers)
    }

    /// At [`Stop::Starting`]: makes the program's first act an exit with status 0.
    pub fn succeed(self) -> io::Result<()> {
        self.patch(self.registers()?.code(), EXIT)?;
        self.order(libc::PTRACE_DETACH, 0)
    }

    /// At [`Stop::Starting`]: puts the program and all that it starts under the filter, and gives it
    /// `files` as the descriptors with those numbers. It stays stopped. The inner error is the
    /// kernel's refusal, which leaves the program as it was; after the outer one it cannot go on.
    pub fn confine(self, filter: &Filter, files: &[(i32, &File)]) -> io::Result<io::Result<Listener>> {
        // `exec` has yet to return, and would overwrite the registers.
        self.advance()?;
        let saved = self.registers()?;
        let blocked = self.swap_signal_mask(u64::MAX)?;
        let code = self.patch(saved.code(), CALL)?;
        let enter = |number: c_long, arguments: [u64; 3]| {
            let mut registers = saved;
            registers.set_call(number, arguments);
            self.exchange_registers(libc::PTRACE_SETREGSET, &mut registers)?;
            self.advance()
        };

        let address = (saved.stack() - filter.size() - 256) & !15;
        self.0.write(address, &filter.placed_at(address))?;
        let mut number = -1;
        for flags in Filter::FLAGS {
            enter(libc::SYS_seccomp, [libc::SECCOMP_SET_MODE_FILTER.into(), flags, address])?;
            self.advance()?;
            number = self.registers()?.result();
            if number != -i64::from(libc::EINVAL) {
                break;
            }
        }
        let mut outcome = Err(io::Error::from_raw_os_error(-number as i32));
        if number >= 0 {
            let listener = Listener::new(self.0.descriptor(number as i32)?);
            // The filter reports this call, and descriptors can be handed over while it waits.
            enter(libc::SYS_close_range, [number as u64, number as u64, 0])?;
            self.order(libc::PTRACE_SYSCALL, 0)?;
            let notice = listener.first()?;
            files
                .iter()
                .try_for_each(|(number, file)| listener.replace(&notice, *number, file.as_raw_fd()))?;
            listener.proceed(&notice);
            self.await_call()?;
            outcome = Ok(listener);
        }
        self.patch(saved.code(), &code)?;
        self.swap_signal_mask(blocked)?;
        self.exchange_registers(libc::PTRACE_SETREGSET, &mut { saved })?;
        Ok(outcome)
    }

    /// Runs it to the next start or end of a system call.
    fn advance(self) -> io::Result<()> {
        self.order(libc::PTRACE_SYSCALL, 0)?;
        self.await_call()
    }

    fn await_call(self) -> io::Result<()> {
        loop {
            match wait(self.0.0.as_raw())?.1 {
                Stop::Call => return Ok(()),
                Stop::Ended(_) => return Err(io::Error::from_raw_os_error(libc::ESRCH)),
                Stop::Signal(signal) => self.order(libc::PTRACE_SYSCALL, signal)?,
                _ => self.order(libc::PTRACE_SYSCALL, 0)?,
            }
        }
    }

    /// Overwrites code, in this process alone, and gives what was there.
    fn patch(self, address: u64, code: &[u8]) -> io::Result<Vec<u8>> {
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

    fn swap_signal_mask(self, new: u64) -> io::Result<u64> {
        let mut old = 0_u64;
        // SAFETY: both masks are live locals of the stated size.
        unsafe {
            self.request(libc::PTRACE_GETSIGMASK, 8, &raw mut old as usize)?;
            self.request(libc::PTRACE_SETSIGMASK, 8, &raw const new as usize)?;
        }
        Ok(old)
    }

    fn registers(self) -> io::Result<Registers> {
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

    fn order(self, request: c_uint, number: c_int) -> io::Result<()> {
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
