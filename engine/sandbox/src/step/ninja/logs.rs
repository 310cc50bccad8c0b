//! The two files in which ninja notes what it has built. If it does not take one of their entries, it runs that command.

use std::borrow::Cow;
use std::collections::HashMap;

use memchr::memmem;

use super::manifest::canonical;

pub const NAMES: [&str; 2] = [".ninja_log", ".ninja_deps"];
/// So many fit into one record.
const MOST_HEADERS: usize = 100_000;

/// That of `.ninja_log`.
#[derive(Clone, Copy)]
pub struct Version(u8);

impl Version {
    /// That which this program writes, if it is a known release of ninja.
    pub fn of(program: &[u8]) -> Option<Self> {
        memmem::find(program, b"# ninja log v%d\n")?;
        let mut releases = memmem::find_iter(program, b"\x001.1").filter_map(|at| match program[at + 4..] {
            [digit @ b'0'..=b'9', b'.', b'0'..=b'9', b'\0' | b'.', ..] => Some(digit),
            _ => None,
        });
        match (releases.next()?, releases.next()) {
            (b'0' | b'1', None) => Some(Self(5)),
            (b'2', None) => Some(Self(6)),
            (b'3', None) => Some(Self(7)),
            _ => None,
        }
    }

    fn hash(self, command: &str) -> u64 {
        match self.0 {
            7 => rapidhash::v1::rapidhash_v1(command.as_bytes()),
            _ => murmur2::murmur64a(command.as_bytes(), 0xdeca_fbad_deca_fbad),
        }
    }
}

pub struct Logs {
    version: Version,
    /// In the order of [`NAMES`].
    pub files: [Vec<u8>; 2],
    numbers: HashMap<String, u32>,
}

impl Logs {
    pub fn new(version: Version) -> Self {
        let files = [format!("# ninja log v{}\n", version.0).into(), b"# ninjadeps\n\x04\0\0\0".into()];
        Self { version, files, numbers: HashMap::new() }
    }

    /// `time` is the output's, in nanoseconds.
    pub fn add(&mut self, command: &str, output: &str, time: i64, headers: &[&str]) {
        let hash = self.version.hash(command);
        self.files[0].extend(format!("0\t0\t{time}\t{output}\t{hash:x}\n").bytes());
        let size = 4 * (3 + headers.len() as u32);
        let mut words = vec![1 << 31 | size, self.number(output), time as u32, (time >> 32) as u32];
        words.extend(headers.iter().map(|it| self.number(it)));
        self.files[1].extend(words.into_iter().flat_map(u32::to_le_bytes));
    }

    fn number(&mut self, path: &str) -> u32 {
        if let Some(number) = self.numbers.get(path) {
            return *number;
        }
        let (number, padded) = (self.numbers.len() as u32, path.len().next_multiple_of(4));
        let (size, check) = ((padded as u32 + 4).to_le_bytes(), (!number).to_le_bytes());
        self.files[1].extend([&size, path.as_bytes(), &[0; 3][..padded - path.len()], &check].concat());
        self.numbers.insert(path.to_owned(), number);
        number
    }
}

/// The files that a compiler lists for this output, if it has written one rule and had to escape nothing.
pub fn headers<'a>(depfile: &'a str, output: &str) -> Option<Vec<Cow<'a, str>>> {
    let (target, rest) = depfile.trim_end().split_once(':')?;
    let words = rest.split("\\\n").flat_map(|line| line.split(' ')).filter(|it| !it.is_empty());
    let path = |word: &'a str| {
        let is_plain = |it: u8| it.is_ascii_alphanumeric() || !it.is_ascii() || b"/._-+,=@~".contains(&it);
        word.bytes().all(is_plain).then(|| canonical(word))
    };
    let all: Vec<_> = words.map(path).collect::<Option<_>>()?;
    (path(target.trim_end())? == output && all.len() <= MOST_HEADERS).then_some(all)
}
