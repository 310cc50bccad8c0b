//! Keeps a chroot off the machine's network. It reaches its own sockets on the loopback, and engine's proxy.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;

use engine_store::Costless;
use libc::*;

use super::{Question, Verdict};
use crate::sought::Attempts;
use crate::step::kernel::{Gift, pairs};

const NAME_SERVER: u16 = 53;
/// A socket's state in `/proc/net/tcp`.
const LISTENING: &str = "0A";

impl Question<'_> {
    #[expect(non_upper_case_globals, reason = "the names of system calls are the C library's")]
    pub(super) fn judge_network(&self) -> io::Result<Verdict> {
        // The address of a `msghdr` starts with the address and the length of a name.
        let in_message = |at: u64| io::Result::Ok(pairs(&self.thread.read(at, 16)?).next().unwrap_or((0, 0)));
        let [_, second, third, _, fifth, sixth] = self.arguments;
        let names = match self.number {
            SYS_socket if !self.chroot.network && ![AF_UNIX, AF_INET, AF_INET6].contains(&self.int(0)) => {
                return Ok(Verdict::refuse(EAFNOSUPPORT));
            }
            SYS_connect => vec![(second, third)],
            SYS_sendto => vec![(fifth, sixth)],
            SYS_sendmsg => vec![in_message(second)?],
            SYS_sendmmsg => {
                let places = (0..(third as u32).min(1024))
                    .map(|at| second + u64::from(at) * size_of::<mmsghdr>() as u64);
                places.map(in_message).collect::<io::Result<_>>()?
            }
            _ => Vec::new(),
        };
        for (address, length) in
            names.into_iter().filter(|(address, length)| *address != 0 && *length as u32 > 2)
        {
            match self.judge_name(&self.thread.read(address, (length as u32).min(128) as usize)?)? {
                Verdict::Pass => {}
                verdict => return Ok(verdict),
            }
        }
        Ok(Verdict::Pass)
    }

    /// `name` is a `sockaddr`.
    fn judge_name(&self, name: &[u8]) -> io::Result<Verdict> {
        let Some((family, rest)) = name.split_first_chunk() else { return Ok(Verdict::Pass) };
        let port = rest.first_chunk().map_or(0, |it| u16::from_be_bytes(*it));
        let host = match (i32::from(u16::from_ne_bytes(*family)), rest) {
            (AF_UNIX, [0, ..]) if !self.chroot.network => return self.judge_abstract(rest),
            (AF_INET, [_, _, rest @ ..]) => rest.first_chunk::<4>().map(|it| IpAddr::from(*it)),
            (AF_INET6, [_, _, _, _, _, _, rest @ ..]) => rest.first_chunk::<16>().map(|it| IpAddr::from(*it)),
            _ => None,
        };
        host.map_or(Ok(Verdict::Pass), |host| self.judge_address(SocketAddr::new(host.to_canonical(), port)))
    }

    fn judge_address(&self, to: SocketAddr) -> io::Result<Verdict> {
        let (is_local, Some(is_tcp)) = (to.ip().is_loopback() || to.ip().is_unspecified(), self.is_tcp()?)
        else {
            return Ok(Verdict::Pass);
        };
        if is_local
            && is_tcp
            && self.number == SYS_connect
            && let Some(stream) = self.chroot.connect(to.port())?
        {
            let (_, flags) = self.thread.descriptor_state(self.int(0))?;
            stream.set_nonblocking(flags & O_NONBLOCK != 0)?;
            self.counters.note(Attempts::default(), true);
            let file = File::from(OwnedFd::from(stream));
            return Ok(Verdict::Give(Gift {
                file,
                number: Some(self.int(0)),
                closes_on_exec: flags & O_CLOEXEC != 0,
            }));
        } else if self.chroot.network {
            return Ok(Verdict::Pass);
        }
        let (tables, port) =
            (if is_tcp { ["tcp", "tcp6"] } else { ["udp", "udp6"] }, format!(":{:04X}", to.port()));
        let is_meant =
            |row: &[&str]| row.len() > 9 && row[1].ends_with(&port) && (!is_tcp || row[3] == LISTENING);
        let is_served = is_local && self.owns_all(&tables, 9, is_meant)?;
        let is_outward = !is_served && (!is_local || to.port() == NAME_SERVER);
        let attempts =
            Attempts { outward: is_outward.into(), refused: (is_tcp && !is_served && !is_outward).into() };
        self.counters.note(attempts, is_served && is_tcp);
        Ok(if is_served {
            Verdict::Pass
        } else {
            Verdict::refuse(if is_local { ECONNREFUSED } else { ENETUNREACH })
        })
    }

    /// Such a name is no file, so the chroot does not hide it.
    fn judge_abstract(&self, name: &[u8]) -> io::Result<Verdict> {
        let shown = String::from_utf8_lossy(name).replace('\0', "@");
        let is_meant = |row: &[&str]| row.len() > 7 && row[7..].iter().copied().eq(shown.split_whitespace());
        // A connection that waits to be accepted has the name too, and no inode.
        let is_served = self.owns_all(&["unix"], 6, |row| is_meant(row) && row[6] != "0")?;
        Ok(if is_served { Verdict::Pass } else { Verdict::refuse(ECONNREFUSED) })
    }

    /// Whether these tables of `/proc/net` have such sockets, and all are the stage's. `column` has their inodes.
    fn owns_all(
        &self,
        tables: &[&str],
        column: usize,
        is_meant: impl Fn(&[&str]) -> bool,
    ) -> io::Result<bool> {
        let Some(own) = self.thread.opened(self.int(0))? else { return Ok(false) };
        let mut inodes = Vec::new();
        // A machine without IPv6 lacks some.
        for table in tables.iter().filter_map(|name| std::fs::read(format!("/proc/net/{name}")).or_miss()) {
            let text = String::from_utf8_lossy(&table);
            let rows =
                text.lines().map(|line| Vec::from_iter(line.split_whitespace())).filter(|row| is_meant(row));
            inodes.extend(rows.map(|row| (own.dev(), row[column].parse().or_miss().unwrap_or(0))));
        }
        for socket in &inodes {
            if !self.thread.holds(*socket)?
                && self.census.find(None, |it| Ok(matches!(it.holds(*socket), Ok(true))))?.is_empty()
            {
                return Ok(false);
            }
        }
        Ok(!inodes.is_empty())
    }

    /// Of the call's descriptor. `None` if that is no socket.
    fn is_tcp(&self) -> io::Result<Option<bool>> {
        let (path, mut name) =
            (CString::new(format!("/proc/{}/fd/{}", self.thread.0, self.int(0)))?, [0_u8; 32]);
        // SAFETY: both strings end in NUL, and the kernel writes no more than the buffer's length.
        let length = unsafe {
            getxattr(path.as_ptr(), c"system.sockprotoname".as_ptr(), name.as_mut_ptr().cast(), name.len())
        };
        match (length, io::Error::last_os_error()) {
            (0.., _) => Ok(Some(name.starts_with(b"TCP") || name.starts_with(b"MPTCP"))),
            (_, error) if matches!(error.raw_os_error(), Some(ENOENT | ENODATA | EOPNOTSUPP)) => Ok(None),
            (_, error) => Err(error),
        }
    }
}
