//! What CMake's code asks about the machine, for `Exception::HostInformation`.

use std::collections::HashSet;

use memchr::memmem;

use super::cmake;
use super::ledger::Ledger;
use super::paths::{self, End};
use crate::step::Uncached;
use crate::step::exceptions::Kind;
use crate::step::fact::Fact;
use crate::step::kernel::Process;
use crate::step::path::below;
use crate::step::world::World;

const COMMAND: &str = "cmake_host_system_information";
const PROCESSOR: &[u8] = b"/proc/cpuinfo";
const MEMORY: &[u8] = b"/proc/meminfo";

/// The starts of the command's keys whose answers do not come from those files, and of those that give amounts.
const OTHER_KEYS: &[&str] =
    &["OS_", "DISTRIB_", "HOSTNAME", "FQDN", "IS_64BIT", "VS_", "MSYSTEM_", "WINDOWS_"];
const AMOUNT_KEYS: &[&str] = &["NUMBER_OF_", "TOTAL_", "AVAILABLE_"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Asked {
    #[default]
    Nothing,
    /// How many processors, or how much memory.
    Amounts,
    Processor,
}

/// What CMake itself has opened. Its survey of the machine opens [`PROCESSOR`] and then [`MEMORY`].
#[derive(Default)]
pub(super) struct Inquiry {
    files: HashSet<Vec<u8>>,
    has_looked: bool,
    /// One of those two, if no file has been opened since.
    last: Option<&'static [u8]>,
    /// By opens that were no part of a survey.
    asked: Asked,
}

impl Inquiry {
    /// Notes a path. Gives whether it may belong to a survey, which [`Self::conclude`] then judges.
    pub fn defers(&mut self, path: &[u8]) -> bool {
        let now = [PROCESSOR, MEMORY].into_iter().find(|it| *it == path);
        let is_kernels = ["/proc", "/sys", "/dev"].iter().any(|top| below(path, top.as_ref()).is_some());
        if now.is_none() && is_kernels && !path.starts_with(b"/proc/self/cwd/") {
            // A survey ends with `getloadavg`, which an older C library answers from this file.
            return path == b"/proc/loadavg" && self.last == Some(MEMORY);
        }
        self.asked = self.asked.max(match (std::mem::replace(&mut self.last, now), now) {
            (Some(PROCESSOR), None | Some(PROCESSOR)) => Asked::Processor,
            (None, Some(MEMORY)) => Asked::Amounts,
            _ => Asked::Nothing,
        });
        self.files.extend(now.is_none().then(|| path.to_vec()));
        self.has_looked |= now.is_some();
        now.is_some()
    }

    pub fn conclude(&self, world: &World, root: Process) -> Result<Asked, Uncached> {
        let mut asked = if self.last == Some(PROCESSOR) { Asked::Processor } else { self.asked };
        let mut ledger = Ledger::new(world, Kind::Other);
        for path in self.files.iter().filter(|_| self.has_looked) {
            if let End::At(path, Fact::File { .. }) = paths::resolve(&mut ledger, root, path, true)? {
                let code = cmake::code_in(world, &path)?;
                // Code that reads the files itself could pass for a survey.
                let by_hand = match [PROCESSOR, MEMORY].map(|name| memmem::find(&code, name).is_some()) {
                    [true, true] => Asked::Processor,
                    [false, true] => Asked::Amounts,
                    _ => Asked::Nothing,
                };
                asked = asked.max(by_hand).max(asked_in(&code));
            }
        }
        Ok(asked)
    }
}

/// The most that a call of the command in this code asks for. A key that is no plain word could be any.
fn asked_in(code: &[u8]) -> Asked {
    let of_key = |key: &[u8]| {
        let is_among = |starts: &[&str]| starts.iter().any(|start| key.starts_with(start.as_bytes()));
        match key {
            _ if !key.iter().all(cmake::is_in_word) => Asked::Processor,
            _ if is_among(OTHER_KEYS) => Asked::Nothing,
            _ if is_among(AMOUNT_KEYS) => Asked::Amounts,
            _ => Asked::Processor,
        }
    };
    let calls = cmake::mentions(code, COMMAND).into_iter().map(|(_, rest)| rest);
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
    calls.map(of_call).max().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::Asked::{Amounts, Nothing, Processor};

    #[test]
    fn a_call_asks_for_the_most_that_any_of_its_keys_could() {
        for (rest, asked) in [
            ("` is a command", Nothing),
            ("(RESULT a QUERY OS_RELEASE)", Nothing),
            ("(RESULT a\n QUERY WINDOWS_REGISTRY \"${key}\" VALUE v)", Nothing),
            (" (RESULT a QUERY OS_NAME NUMBER_OF_LOGICAL_CORES)", Amounts),
            ("(RESULT a QUERY HOSTNAME HAS_SSE2)", Processor),
            ("(RESULT a QUERY OS_${more})", Processor),
            ("(${ARGN})", Processor),
        ] {
            assert_eq!(
                super::asked_in(format!("CMAKE_host_system_information{rest}").as_bytes()),
                asked,
                "{rest}"
            );
        }
    }
}
