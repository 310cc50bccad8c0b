//! Whether a stage tried the network, by the counters of its own network namespace. They see a
//! program that hides the failure, and need no tracing.

use std::fs::File;
use std::io::Read;

use nix::unistd::Pid;

/// A connection with no route, and a question to a name server, which the C library expects on the loopback.
const SIGNS: [(&str, &str); 2] = [("Ip:", "OutNoRoutes"), ("Udp:", "NoPorts")];

/// The open file keeps the namespace after its last process has ended.
pub struct Counters(File);

impl Counters {
    pub fn open(init: Pid) -> Option<Self> {
        File::open(format!("/proc/{init}/net/snmp")).ok().map(Self)
    }

    pub fn show_an_attempt(mut self) -> bool {
        let mut text = String::with_capacity(4096);
        self.0.read_to_string(&mut text).is_ok() && shows_an_attempt(&text)
    }
}

/// Each protocol has a line of names and a line of numbers.
fn shows_an_attempt(text: &str) -> bool {
    SIGNS.iter().any(|(protocol, counter)| {
        let mut lines = text.lines().filter(|line| line.starts_with(protocol)).map(str::split_whitespace);
        let (Some(names), Some(numbers)) = (lines.next(), lines.next()) else { return false };
        names.zip(numbers).any(|(name, number)| name == *counter && number != "0")
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_two_counters_count() {
        let text = |routes| format!("Ip: InReceives OutNoRoutes\nIp: 7 {routes}\nUdp: NoPorts\nUdp: 0\n");
        assert!(super::shows_an_attempt(&text(1)) && !super::shows_an_attempt(&text(0)));
    }
}
