//! What the layers above need of the process, and cannot ask for in safe code.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

/// Makes the program start in a session of its own, which has no terminal.
pub fn detach(command: &mut Command) {
    // SAFETY: `setsid` is async-signal-safe, and the closure touches no memory.
    unsafe { command.pre_exec(|| nix::unistd::setsid().map(drop).map_err(Into::into)) };
}

/// The path of each object that the loader has mapped, and whether it is the loader itself.
pub fn loaded_objects() -> Vec<(PathBuf, bool)> {
    unsafe extern "C" fn note(object: *mut libc::dl_phdr_info, _: usize, all: *mut c_void) -> c_int {
        // SAFETY: the loader passes a live description whose name ends in NUL, and the list from below.
        // `getauxval` only reads what the kernel gave this process.
        unsafe {
            let name = OsStr::from_bytes(CStr::from_ptr((*object).dlpi_name).to_bytes());
            let is_loader = (*object).dlpi_addr == libc::getauxval(libc::AT_BASE);
            (*all.cast::<Vec<(PathBuf, bool)>>()).push((name.into(), is_loader));
        }
        0
    }
    let mut all: Vec<(PathBuf, bool)> = Vec::new();
    // SAFETY: `note` takes the pointer for what it is, and the list outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut all).cast()) };
    all
}

/// Makes each `accept` on the socket fail, those that are waiting too.
pub fn stop_listening(listener: &std::net::TcpListener) {
    // SAFETY: the call takes a descriptor that is open, and no memory.
    unsafe { libc::shutdown(std::os::fd::AsRawFd::as_raw_fd(listener), libc::SHUT_RDWR) };
}
