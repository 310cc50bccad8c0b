//! The stack of a program that is about to start.
//!
//! From its pointer upwards it holds words: the number of arguments, their addresses and a zero, the
//! variables' addresses and a zero, and pairs of a type and a value up to the type zero. Then come the strings.

use std::io;

use super::Process;

const WORD: usize = 8;
/// Enough for most programs.
const CHUNK: usize = 16 << 10;

#[derive(Clone)]
pub struct Image {
    /// The path that was given to `exec`. For a script it is the script's, not its interpreter's.
    pub file: Vec<u8>,
    pub arguments: Vec<Vec<u8>>,
    pub variables: Vec<Vec<u8>>,
    pointer: u64,
    words: Vec<u64>,
}

impl Image {
    pub(super) fn read(process: &Process, pointer: u64) -> io::Result<Self> {
        let mut stack = Vec::new();
        loop {
            let more = process.read(pointer + stack.len() as u64, (CHUNK + stack.len()).min(1 << 20))?;
            stack.extend(more);
            if let Some(image) = Self::parse(pointer, &stack) {
                return Ok(image);
            }
        }
    }

    /// `None` if `stack` ends too early.
    fn parse(pointer: u64, stack: &[u8]) -> Option<Self> {
        let mut input = stack.as_chunks::<WORD>().0.iter().map(|word| u64::from_ne_bytes(*word));
        let string = |address: u64| {
            let rest = stack.get(address.checked_sub(pointer)? as usize..)?;
            Some(rest[..memchr::memchr(0, rest)?].to_vec())
        };
        let mut words = vec![input.next()?];
        let mut lists = [Vec::new(), Vec::new()];
        for list in &mut lists {
            loop {
                words.push(input.next()?);
                match words[words.len() - 1] {
                    0 => break,
                    address => list.push(string(address)?),
                }
            }
        }
        let mut file = None;
        loop {
            let pair = [input.next()?, input.next()?];
            words.extend(pair);
            match pair {
                [libc::AT_NULL, _] => break,
                [libc::AT_EXECFN, address] => file = string(address),
                _ => {}
            }
        }
        let [arguments, variables] = lists;
        Some(Self { file: file?, arguments, variables, pointer, words })
    }

    /// That of a shell which this program might start, but for the command line. It lies in no process.
    pub fn in_shell(&self) -> Self {
        let (file, variables) = (b"/bin/sh".to_vec(), self.variables.clone());
        Self { arguments: vec![file.clone(), b"-c".to_vec()], file, variables, pointer: 0, words: Vec::new() }
    }

    /// Where the arguments that were given to `exec` start. The kernel puts a script's interpreter before them.
    pub fn own_start(&self) -> usize {
        self.arguments.iter().take(3).rposition(|it| *it == self.file).unwrap_or(0)
    }

    /// `new` has an entry for each variable: `None` to drop it, or a text that is no longer than it.
    pub fn replace_variables(&self, process: &Process, new: &[Option<Vec<u8>>]) -> io::Result<()> {
        let (before, rest) = self.words.split_at(self.words[0] as usize + 2);
        let (addresses, after) = rest.split_at(self.variables.len());
        let mut words = before.to_vec();
        for ((address, old), new) in addresses.iter().zip(&self.variables).zip(new) {
            let Some(new) = new else { continue };
            if new.len() < old.len() {
                process.write(*address, &[new, &[0][..]].concat())?;
            }
            words.push(*address);
        }
        process.write(
            self.pointer,
            &words.iter().chain(after).flat_map(|word| word.to_ne_bytes()).collect::<Vec<_>>(),
        )
    }
}
