//! System calls that go around the C library, and so leave `errno` and all else of a thread's alone.

use std::arch::asm;
use std::ffi::c_long;

/// Gives the call's result, or its error as a negative number.
///
/// # Safety
/// The arguments must be what the call's manual page asks for.
pub(super) unsafe fn system_call(number: c_long, given: &[usize]) -> isize {
    let [a, b, c, d, e] = std::array::from_fn(|at| given.get(at).copied().unwrap_or(0));
    let result;
    // SAFETY: these are the registers that syscall(2) names, and the caller answers for the call.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "syscall",
            inlateout("rax") number as isize => result,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e,
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "svc 0",
            in("x8") number,
            inlateout("x0") a as isize => result,
            in("x1") b, in("x2") c, in("x3") d, in("x4") e,
            options(nostack),
        );
    }
    result
}

/// `call!(SYS_close, fd)`. It needs an `unsafe` block, as [`system_call`] does.
macro_rules! call {
    ($name:ident $(, $argument:expr)* $(,)?) => {
        $crate::setup::raw::system_call(libc::$name, &[$($argument as usize),*])
    };
}
pub(super) use call;
