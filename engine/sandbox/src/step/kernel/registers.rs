//! All that differs between x86-64 and aarch64 in steering a process.

pub(super) use self::this::*;

#[derive(Clone, Copy)]
pub(super) struct Registers(pub libc::user_regs_struct);

#[cfg(target_arch = "x86_64")]
mod this {
    /// `AUDIT_ARCH_X86_64`.
    pub const ARCH: u32 = 0xc000_003e;
    /// `syscall`.
    pub const CALL: &[u8] = &[0x0f, 0x05];

    /// `mov edi, status; mov eax, SYS_exit_group; syscall`.
    pub fn exit(status: u8) -> [u8; 12] {
        [0xbf, status, 0, 0, 0, 0xb8, 231, 0, 0, 0, 0x0f, 0x05]
    }

    impl super::Registers {
        pub fn code(&self) -> u64 {
            self.0.rip
        }

        pub fn stack(&self) -> u64 {
            self.0.rsp
        }

        pub fn result(&self) -> i64 {
            self.0.rax as i64
        }

        pub fn call(&self) -> (libc::c_long, [u64; 6]) {
            (self.0.orig_rax as _, [self.0.rdi, self.0.rsi, self.0.rdx, self.0.r10, self.0.r8, self.0.r9])
        }

        pub fn set_code(&mut self, address: u64) {
            self.0.rip = address;
        }

        pub fn set_result(&mut self, result: i64) {
            self.0.rax = result as u64;
        }

        /// The kernel neither makes the call nor restarts it.
        pub fn forget_call(&mut self) {
            self.0.orig_rax = u64::MAX;
        }

        pub fn set_call(&mut self, number: libc::c_long, arguments: [u64; 4]) {
            self.0.rax = number as u64;
            [self.0.rdi, self.0.rsi, self.0.rdx, self.0.r10] = arguments;
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod this {
    /// `AUDIT_ARCH_AARCH64`.
    pub const ARCH: u32 = 0xc000_00b7;
    /// `svc 0`.
    pub const CALL: &[u8] = &[0x01, 0, 0, 0xd4];

    /// `mov x0, status; mov x8, SYS_exit_group; svc 0`.
    pub fn exit(status: u8) -> [u8; 12] {
        [status << 5, status >> 3, 0x80, 0xd2, 0xc8, 0x0b, 0x80, 0xd2, 0x01, 0, 0, 0xd4]
    }

    impl super::Registers {
        pub fn code(&self) -> u64 {
            self.0.pc
        }

        pub fn stack(&self) -> u64 {
            self.0.sp
        }

        pub fn result(&self) -> i64 {
            self.0.regs[0] as i64
        }

        pub fn call(&self) -> (libc::c_long, [u64; 6]) {
            (self.0.regs[8] as _, std::array::from_fn(|at| self.0.regs[at]))
        }

        pub fn set_code(&mut self, address: u64) {
            self.0.pc = address;
        }

        pub fn set_result(&mut self, result: i64) {
            self.0.regs[0] = result as u64;
        }

        /// The call's number lies in a register set of its own.
        pub fn forget_call(&mut self) {}

        pub fn set_call(&mut self, number: libc::c_long, arguments: [u64; 4]) {
            self.0.regs[8] = number as u64;
            self.0.regs[..4].copy_from_slice(&arguments);
        }
    }
}
