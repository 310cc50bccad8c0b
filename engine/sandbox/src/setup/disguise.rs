//! Lets a thread of root's look into the processes of a chroot, which are another user's.
//!
//! Without `CAP_SYS_PTRACE`, `/proc` opens a process only to a thread whose file-system user is that process's. The
//! files that the thread makes in the sandbox then belong to the right user too.

use std::io;

use nix::unistd::{Gid, Uid, getegid, geteuid, setfsgid, setfsuid};

use crate::layout::ID;

/// `_LINUX_CAPABILITY_VERSION_3`.
const VERSION: u32 = 0x2008_0522;

/// This thread wears it until it is dropped. Those that it starts meanwhile keep it.
pub(crate) struct Disguise(());

impl Disguise {
    pub fn put_on() -> io::Result<Self> {
        setfsgid(Gid::from_raw(ID));
        setfsuid(Uid::from_raw(ID));
        let disguise = Self(());
        // The kernel has just taken away root's powers over files, which the store needs.
        let (mut head, mut sets) = ([VERSION, 0], [[0_u32; 3]; 2]);
        // SAFETY: in this version, both calls take a header of two numbers and two triples of sets.
        let result = unsafe {
            let got = libc::syscall(libc::SYS_capget, &raw mut head, &raw mut sets);
            sets.iter_mut().for_each(|[effective, permitted, _]| *effective = *permitted);
            if got == 0 { libc::syscall(libc::SYS_capset, &raw mut head, &raw const sets) } else { got }
        };
        if result == 0 { Ok(disguise) } else { Err(io::Error::last_os_error()) }
    }
}

impl Drop for Disguise {
    fn drop(&mut self) {
        setfsuid(geteuid());
        setfsgid(getegid());
    }
}
