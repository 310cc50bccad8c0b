//! Passes a descriptor over a Unix socket.

use std::ffi::c_int;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;

use super::raw::system_call;

/// A control message that carries one descriptor.
#[repr(C)]
struct Rights {
    head: libc::cmsghdr,
    descriptor: c_int,
}

/// Sends or receives a number, and a descriptor with it. Gives the call's result.
///
/// # Safety
/// `call` must be `SYS_sendmsg` or `SYS_recvmsg`.
pub(super) unsafe fn exchange(
    call: libc::c_long,
    socket: c_int,
    number: &mut i64,
    descriptor: &mut c_int,
) -> isize {
    // SAFETY: both structures are integers and pointers, for which zero is a value, and all that they point to is a
    // live local of the stated size.
    unsafe {
        let (mut message, mut rights): (libc::msghdr, Rights) = std::mem::zeroed();
        let mut bytes = libc::iovec { iov_base: std::ptr::from_mut(number).cast(), iov_len: 8 };
        (rights.head.cmsg_level, rights.head.cmsg_type) = (libc::SOL_SOCKET, libc::SCM_RIGHTS);
        (rights.head.cmsg_len, rights.descriptor) = (libc::CMSG_LEN(4) as _, *descriptor);
        (message.msg_iov, message.msg_iovlen) = (&raw mut bytes, 1);
        (message.msg_control, message.msg_controllen) = ((&raw mut rights).cast(), size_of::<Rights>() as _);
        let flags = if call == libc::SYS_recvmsg { libc::MSG_CMSG_CLOEXEC } else { 0 };
        let result = system_call(call, &[socket as usize, &raw mut message as usize, flags as usize]);
        *descriptor = rights.descriptor;
        result
    }
}

pub(crate) fn send(socket: &UnixStream, file: BorrowedFd) -> io::Result<()> {
    // SAFETY: this is one of the two calls that it takes.
    match unsafe { exchange(libc::SYS_sendmsg, socket.as_raw_fd(), &mut 0, &mut file.as_raw_fd()) } {
        error @ ..0 => Err(io::Error::from_raw_os_error(-error as i32)),
        _ => Ok(()),
    }
}

/// A negative number that comes in its place is the sender's error.
pub(crate) fn receive(socket: &UnixStream) -> io::Result<OwnedFd> {
    let (mut result, mut descriptor) = (0, -1);
    // SAFETY: this is one of the two calls that it takes.
    let count = unsafe { exchange(libc::SYS_recvmsg, socket.as_raw_fd(), &mut result, &mut descriptor) };
    match (count as i64).min(result) {
        error @ ..0 => Err(io::Error::from_raw_os_error(-error as i32)),
        _ if descriptor < 0 => Err(io::Error::other("the sandbox sent no descriptor")),
        // SAFETY: the kernel has just opened it, and nothing else owns it.
        _ => Ok(unsafe { OwnedFd::from_raw_fd(descriptor) }),
    }
}
