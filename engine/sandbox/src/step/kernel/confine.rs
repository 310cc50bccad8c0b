//! Puts a stopped process under a seccomp filter, by having it make the calls that this takes.

use std::ffi::c_long;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use super::registers::{CALL, Registers};
use super::{Filter, Listener, Stop, Tracee, pairs};

/// Past the 128 bytes below the stack pointer that a function may use.
const BELOW_STACK: u64 = 256;

/// In both methods the filter also binds all that the process starts, and the process stays stopped. The inner
/// error is the kernel's refusal, which leaves the process as it was; after the outer one it cannot go on.
impl Tracee {
    /// At [`Stop::Starting`]. It also gets `files` as the descriptors with those numbers.
    pub fn confine(self, filter: &Filter, files: &[(i32, File)]) -> io::Result<io::Result<Listener>> {
        // `exec` has yet to return, and would overwrite the registers.
        self.advance()?;
        let (saved, blocked) = (self.registers()?, self.swap_signal_mask(u64::MAX)?);
        let code = self.patch(saved.code(), CALL)?;
        let outcome = self.install(saved, filter, files)?;
        self.patch(saved.code(), &code)?;
        self.swap_signal_mask(blocked)?;
        self.set_registers(saved).map(|()| outcome)
    }

    /// At [`Stop::Paused`] or [`Stop::Suspended`]. Other threads may be running its code, so none is patched.
    pub fn confine_midway(self, filter: &Filter) -> io::Result<io::Result<Listener>> {
        let (saved, call) = match self.registers().and_then(|saved| Ok((saved, self.find_call()?))) {
            Ok(both) => both,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let (mut from, blocked) = (saved, self.swap_signal_mask(u64::MAX)?);
        from.set_code(call);
        let outcome = self.install(from, filter, &[])?;
        // Only from such a stop does the kernel restart the call that the thread was in.
        self.interrupt()?;
        self.resume(Stop::Call)?;
        self.await_stop(libc::PTRACE_CONT, |stop| matches!(stop, Stop::Paused | Stop::Suspended))?;
        self.swap_signal_mask(blocked)?;
        self.set_registers(saved).map(|()| outcome)
    }

    /// The code of `from` is an instruction that makes a system call.
    fn install(
        self,
        from: Registers,
        filter: &Filter,
        files: &[(i32, File)],
    ) -> io::Result<io::Result<Listener>> {
        let enter = |number: c_long, arguments: [u64; 3]| {
            let mut registers = from;
            registers.set_call(number, arguments);
            self.set_without_call(registers)?;
            self.advance()
        };
        let address = (from.stack() - filter.size() as u64 - BELOW_STACK) & !15;
        // A small stack, such as a goroutine's, may have other data right below it.
        let covered = self.0.read(address, filter.size())?;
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
        self.0.write(address, &covered)?;
        if number < 0 {
            return Ok(Err(io::Error::from_raw_os_error(-number as i32)));
        }
        let listener = Listener::new(self.0.descriptor(number as i32)?);
        // The filter holds this call, and descriptors can be handed over while it waits.
        enter(libc::SYS_close_range, [number as u64, number as u64, 0])?;
        self.order(libc::PTRACE_SYSCALL, 0)?;
        let notice = listener.first(self.0)?;
        for (number, file) in files {
            listener.replace(&notice, *number, file.as_raw_fd())?;
        }
        listener.proceed(&notice)?;
        self.await_stop(libc::PTRACE_SYSCALL, |stop| stop == Stop::Call)?;
        Ok(Ok(listener))
    }

    /// The address of such an instruction, in the code that the kernel maps into every process.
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
