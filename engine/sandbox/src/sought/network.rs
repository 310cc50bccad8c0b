//! Whether a stage tried the network, by the counters of its own network namespace. They see a
//! program that hides the failure, and need no tracing. In a chroot, the supervisor counts.

use std::fs::File;
use std::os::unix::fs::FileExt;

use std::sync::Mutex;

use nix::unistd::Pid;

#[derive(Default)]
pub struct Counters {
    /// The open file keeps the namespace after its last process has ended.
    kernel: Option<File>,
    /// With whether the stage has reached a server of its own.
    own: Mutex<(Attempts, bool)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Attempts {
    /// Connections with no route, and questions to a name server, which the C library expects on the loopback.
    pub outward: u64,
    /// Connections that the loopback refused. They do not count once the stage has a server of its own.
    pub refused: u64,
}

impl Counters {
    pub(crate) fn of_namespace(init: Pid) -> Self {
        Self { kernel: File::open(format!("/proc/{init}/net/snmp")).ok(), ..Self::default() }
    }

    pub(crate) fn note(&self, more: Attempts, is_served: bool) {
        let (all, has_server) = &mut *self.own.lock().unwrap();
        *has_server |= is_served;
        all.outward += more.outward;
        all.refused = if *has_server { 0 } else { all.refused + more.refused };
    }

    pub fn attempts(&self) -> Attempts {
        let Some(file) = &self.kernel else { return self.own.lock().unwrap().0 };
        let mut bytes = [0; 4096];
        let count = file.read_at(&mut bytes, 0).unwrap_or(0);
        attempts_in(&String::from_utf8_lossy(&bytes[..count]))
    }
}

impl Attempts {
    pub fn all(self) -> u64 {
        self.outward + self.refused
    }
}

/// Each protocol has a line of names and a line of numbers.
fn attempts_in(text: &str) -> Attempts {
    let count = |protocol: &str, counter: &str| {
        let mut lines = text.lines().filter(|line| line.starts_with(protocol)).map(str::split_whitespace);
        let found = lines.next().zip(lines.next()).and_then(|(names, numbers)| {
            names.zip(numbers).find(|(name, _)| *name == counter)?.1.parse().ok()
        });
        found.unwrap_or(0)
    };
    Attempts {
        outward: count("Ip:", "OutNoRoutes") + count("Udp:", "NoPorts"),
        refused: if count("Tcp:", "PassiveOpens") == 0 { count("Tcp:", "AttemptFails") } else { 0 },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stage_may_wait_for_its_own_server() {
        let text = |opens| {
            format!(
                "Ip: InReceives OutNoRoutes\nIp: 7 1\nTcp: PassiveOpens AttemptFails\nTcp: {opens} 4\nUdp: NoPorts\nUdp: 2\n"
            )
        };
        assert_eq!(attempts_in(&text(0)), Attempts { outward: 3, refused: 4 });
        assert_eq!(attempts_in(&text(1)), Attempts { outward: 3, refused: 0 });
    }
}
