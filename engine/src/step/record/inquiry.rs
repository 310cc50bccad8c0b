//! What CMake's code asks about the machine, for `Exception::HostInformation`.

use std::collections::HashSet;

use memchr::memmem;

use super::ledger::Ledger;
use super::paths::{self, End};
use crate::step::Uncached;
use crate::step::exceptions::Kind;
use crate::step::fact::Fact;
use crate::step::kernel::Process;
use crate::step::world::World;

const COMMAND: &[u8] = b"cmake_host_system_information";
/// The command opens each once, when it is first called.
const FILES: [&[u8]; 2] = [b"/proc/cpuinfo", b"/proc/meminfo"];

/// The starts of the command's keys whose answers do not come from those files, and of those that give amounts.
const OTHER_KEYS: &[&str] =
    &["OS_", "DISTRIB_", "HOSTNAME", "FQDN", "IS_64BIT", "VS_", "MSYSTEM_", "WINDOWS_"];
const AMOUNT_KEYS: &[&str] = &["NUMBER_OF_", "TOTAL_", "AVAILABLE_"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Asked {
    Nothing,
    /// How many processors, or how much memory.
    Amounts,
    Processor,
}

/// The paths that CMake itself has opened.
#[derive(Default)]
pub(super) struct Inquiry(HashSet<Vec<u8>>);

impl Inquiry {
    /// Notes a path. Gives whether the command may be what opens it, which [`Self::conclude`] then judges.
    pub fn defers(&mut self, path: &[u8]) -> bool {
        self.0.insert(path.to_vec()) && FILES.contains(&path)
    }

    pub fn conclude(&self, world: &World, root: Process) -> Result<Asked, Uncached> {
        let mut asked = match FILES.map(|path| self.0.contains(path)) {
            [false, false] => return Ok(Asked::Nothing),
            [false, true] => return Ok(Asked::Amounts),
            [true, false] => return Ok(Asked::Processor),
            [true, true] => None,
        };
        let mut ledger = Ledger::new(world, Kind::Other);
        let is_code = |path: &&Vec<u8>| {
            !path.starts_with(b"/dev/")
                && (!path.starts_with(b"/proc/") || path.starts_with(b"/proc/self/cwd/"))
        };
        for path in self.0.iter().filter(is_code) {
            if let End::At(path, Fact::File { .. }) = paths::resolve(&mut ledger, root, path, true)?
                && world.read(&path, 4)? != b"\x7fELF"
            {
                asked = asked.max(asked_in(&world.read(&path, 64 << 20)?));
            }
        }
        // With no call, the code has read the files itself.
        Ok(asked.unwrap_or(Asked::Processor))
    }
}

/// The most that a call of the command in this code asks for. A key that is no plain word could be any.
fn asked_in(code: &[u8]) -> Option<Asked> {
    let of_key = |key: &[u8]| {
        let is_among = |starts: &[&str]| starts.iter().any(|start| key.starts_with(start.as_bytes()));
        match key {
            _ if !key.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_') => Asked::Processor,
            _ if is_among(OTHER_KEYS) => Asked::Nothing,
            _ if is_among(AMOUNT_KEYS) => Asked::Amounts,
            _ => Asked::Processor,
        }
    };
    let lower = code.to_ascii_lowercase();
    let calls = memmem::find_iter(&lower, COMMAND).map(|at| &code[at + COMMAND.len()..]);
    // Documentation names it in back quotes.
    let calls = calls.filter(|rest| !rest.starts_with(b"`") && !rest.starts_with(b"()"));
    let of_call = |rest: &[u8]| {
        let words = rest.split(|byte| *byte == b')').next().unwrap_or(rest).split(u8::is_ascii_whitespace);
        let mut keys =
            words.filter(|word| !word.is_empty()).skip_while(|word| *word != b"QUERY").skip(1).peekable();
        match keys.peek() {
            Some(&b"WINDOWS_REGISTRY") => Asked::Nothing,
            _ => keys.map(of_key).max().unwrap_or(Asked::Processor),
        }
    };
    calls.map(of_call).max()
}

#[cfg(test)]
mod tests {
    use super::Asked::{Amounts, Nothing, Processor};

    #[test]
    fn a_call_asks_for_the_most_that_any_of_its_keys_could() {
        for (rest, asked) in [
            ("` is a command", None),
            ("(RESULT a QUERY OS_RELEASE)", Some(Nothing)),
            ("(RESULT a\n QUERY WINDOWS_REGISTRY \"${key}\" VALUE v)", Some(Nothing)),
            (" (RESULT a QUERY OS_NAME NUMBER_OF_LOGICAL_CORES)", Some(Amounts)),
            ("(RESULT a QUERY HOSTNAME HAS_SSE2)", Some(Processor)),
            ("(RESULT a QUERY OS_${more})", Some(Processor)),
            ("(${ARGN})", Some(Processor)),
        ] {
            assert_eq!(
                super::asked_in(format!("CMAKE_host_system_information{rest}").as_bytes()),
                asked,
                "{rest}"
            );
        }
    }
}
