//! Finds where two files differ, inside wheels, archives, compressed files and ELF sections.

use std::collections::BTreeMap;
use std::io::{Cursor, Read};

use liblzma::read::XzDecoder;
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

use super::cause::{Cause, Circumstances, first_difference, text_at};
use super::{Difference, LARGEST, MOST_FILES};

const DEEPEST: usize = 8;
/// These only repeat that something else differs.
const ECHOES: [&str; 3] = [".dist-info/RECORD", ".note.gnu.build-id", ".gnu_debuglink"];

pub(super) struct Comparison<'a> {
    circumstances: &'a Circumstances,
    pub found: Vec<Difference>,
}

/// A file in an archive, or a section.
#[derive(Default)]
struct Member {
    name: String,
    time: String,
    /// Its mode and owner.
    rights: String,
    bytes: Vec<u8>,
}

/// `room` is what is left of the memory that one archive may take.
fn read(from: impl Read, room: &mut u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    *room = room.checked_sub(from.take(*room + 1).read_to_end(&mut bytes).ok()? as u64)?;
    Some(bytes)
}

/// The one member of a compressed file.
fn unnamed(from: impl Read) -> Option<Member> {
    Some(Member { bytes: read(from, &mut { LARGEST })?, ..Member::default() })
}

fn members(bytes: &[u8]) -> Option<Vec<Member>> {
    let (mut all, room) = (Vec::new(), &mut { LARGEST });
    match bytes {
        [b'P', b'K', 3, 4, ..] => {
            let mut archive = zip::ZipArchive::new(Cursor::new(bytes)).ok()?;
            for at in 0..archive.len() {
                let file = archive.by_index(at).ok()?;
                let name = String::from_utf8_lossy(file.name_raw()).into_owned();
                let time = file.last_modified().map(|it| it.to_string()).unwrap_or_default();
                let rights = format!("mode {:o}", file.unix_mode().unwrap_or(0));
                all.push(Member { name, time, rights, bytes: read(file, room)? });
            }
        }
        [0x1f, 0x8b, _, _, a, b, c, d, ..] => {
            let time = u32::from_le_bytes([*a, *b, *c, *d]).to_string();
            all.push(Member { time, ..unnamed(flate2::read::MultiGzDecoder::new(bytes))? });
        }
        [0xfd, b'7', b'z', b'X', b'Z', ..] => all.push(unnamed(XzDecoder::new_multi_decoder(bytes))?),
        [b'B', b'Z', b'h', ..] => all.push(unnamed(bzip2::read::MultiBzDecoder::new(bytes))?),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => all.push(unnamed(zstd::Decoder::new(bytes).ok()?)?),
        // A `.pyc` file that is checked by its source's time.
        [_, _, b'\r', b'\n', 0, 0, 0, 0, a, b, c, d, rest @ ..] => {
            let time = u32::from_le_bytes([*a, *b, *c, *d]).to_string();
            all.push(Member { time, bytes: rest.to_vec(), ..Member::default() });
        }
        [b'!', b'<', b'a', b'r', b'c', b'h', b'>', ..] => {
            for member in object::read::archive::ArchiveFile::parse(bytes).ok()?.members() {
                let member = member.ok()?;
                let name = String::from_utf8_lossy(member.name()).into_owned();
                let time = member.date().unwrap_or(0).to_string();
                let rights =
                    format!("mode {:o}, owner {}", member.mode().unwrap_or(0), member.uid().unwrap_or(0));
                all.push(Member { name, time, rights, bytes: member.data(bytes).ok()?.to_vec() });
            }
        }
        [0x7f, b'E', b'L', b'F', ..] => {
            for section in object::File::parse(bytes).ok()?.sections() {
                let name = section.name().ok()?.to_owned();
                all.push(Member { name, bytes: read(section.data().ok()?, room)?, ..Member::default() });
            }
        }
        _ if bytes.get(257..262) == Some(b"ustar") => {
            for entry in tar::Archive::new(bytes).entries().ok()? {
                let entry = entry.ok()?;
                let header = entry.header();
                let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
                let time = header.mtime().unwrap_or(0).to_string();
                let rights =
                    format!("mode {:o}, owner {}", header.mode().unwrap_or(0), header.uid().unwrap_or(0));
                all.push(Member { name, time, rights, bytes: read(entry, room)? });
            }
        }
        _ => return None,
    }
    Some(all)
}

/// The names of an ELF file's functions and variables, in the order in which they lie.
fn symbols(bytes: &[u8]) -> Option<Vec<&str>> {
    let file = object::File::parse(bytes).ok()?;
    let all = if file.symbol_table().is_some() { file.symbols() } else { file.dynamic_symbols() };
    let own = all.filter(|it| it.is_definition() && matches!(it.kind(), SymbolKind::Text | SymbolKind::Data));
    let mut placed: Vec<_> =
        own.filter_map(|it| Some((it.section_index()?.0, it.address(), it.name().ok()?))).collect();
    placed.sort_unstable();
    Some(placed.into_iter().map(|(.., name)| name).collect())
}

/// If the two hold the same names in another order: the first place at which they differ.
fn reordered(lists: [Vec<&str>; 2]) -> Option<String> {
    let (one, other) = lists[0].iter().zip(&lists[1]).find(|(one, other)| one != other)?;
    let detail = format!("{one} and {other} come in another order");
    let [one, other] = lists.map(|mut it| {
        it.sort_unstable();
        it
    });
    (one == other).then_some(detail)
}

fn within(path: &[String], name: &str) -> Vec<String> {
    path.iter().cloned().chain((!name.is_empty()).then(|| name.to_owned())).collect()
}

impl<'a> Comparison<'a> {
    pub fn new(circumstances: &'a Circumstances) -> Self {
        Self { circumstances, found: Vec::new() }
    }

    fn add(&mut self, path: Vec<String>, detail: String, cause: Option<Cause>) {
        if self.found.len() < MOST_FILES {
            self.found.push(Difference { path, detail, cause });
        }
    }

    pub fn texts(&mut self, path: Vec<String>, [one, other]: [&str; 2], has_cause: bool) {
        let cause = self.circumstances.cause([one.as_bytes(), other.as_bytes()]).filter(|_| has_cause);
        self.add(path, format!("{one}, then {other}"), cause);
    }

    /// Names that only the first has, and names that only the second has.
    pub fn strays(&mut self, path: &[String], [first, second]: [Vec<String>; 2]) {
        for (one, other) in first.iter().zip(&second) {
            let detail = format!("only the first has it, and only the second has {other}");
            let cause = self.circumstances.cause([one.as_bytes(), other.as_bytes()]);
            self.add(within(path, one), detail, cause);
        }
        for name in first.iter().skip(second.len()) {
            self.add(within(path, name), "only the first has it".to_owned(), None);
        }
        for name in second.iter().skip(first.len()) {
            self.add(within(path, name), "only the second has it".to_owned(), None);
        }
    }

    pub fn files(&mut self, path: Vec<String>, both: [&[u8]; 2]) {
        if both[0] == both[1] || self.found.len() >= MOST_FILES {
            return;
        }
        // Another order of the linker's inputs moves everything, so no section would tell.
        if let [Some(one), Some(other)] = both.map(symbols)
            && let Some(detail) = reordered([one, other])
        {
            return self.add(path, format!("{detail}, as when the linker's inputs do"), Some(Cause::Order));
        }
        let before = self.found.len();
        if path.len() < DEEPEST
            && let [Some(one), Some(other)] = both.map(members)
        {
            self.archives(&path, [one, other]);
        }
        if self.found.len() == before {
            let at = first_difference(both);
            let detail = match both.map(|it| text_at(it, at)) {
                [one, other]
                    if one != other && one.len().max(other.len()) > 3
                        || both.iter().all(|it| it.len() < 80 && it.is_ascii()) =>
                {
                    format!("{one:?}, then {other:?}")
                }
                _ if both[0].len() == both[1].len() => format!("other bytes from offset {at}"),
                _ => format!("{} bytes, then {}; they differ from offset {at}", both[0].len(), both[1].len()),
            };
            let is_id = path.last().is_some_and(|it| it == ECHOES[1]);
            self.add(path, detail, if is_id { Some(Cause::Random) } else { self.circumstances.cause(both) });
        }
    }

    fn archives(&mut self, path: &[String], both: [Vec<Member>; 2]) {
        let before = self.found.len();
        if let Some(detail) = reordered(both.each_ref().map(|all| all.iter().map(|it| &*it.name).collect())) {
            self.add(path.to_vec(), detail, Some(Cause::Order));
        }
        // Several members may have one name.
        let [one, other] = both.each_ref().map(|all| {
            let mut counts = BTreeMap::<&str, usize>::new();
            let numbered = all
                .iter()
                .map(|it| ((&*it.name, *counts.entry(&it.name).and_modify(|it| *it += 1).or_default()), it));
            numbered.collect::<BTreeMap<_, _>>()
        });
        let only = |these: &BTreeMap<(&str, usize), &Member>, those: &BTreeMap<(&str, usize), &Member>| {
            these.keys().filter(|it| !those.contains_key(it)).map(|it| it.0.to_owned()).collect()
        };
        self.strays(path, [only(&one, &other), only(&other, &one)]);
        let pairs: Vec<_> = one.iter().filter_map(|(name, one)| Some((*one, *other.get(name)?))).collect();
        if let Some((one, other)) = pairs.iter().find(|(one, other)| one.time != other.time) {
            let detail = format!("it is dated {}, then {}", one.time, other.time);
            self.add(within(path, &one.name), detail, Some(Cause::Time));
        }
        if let Some((one, other)) = pairs.iter().find(|(one, other)| one.rights != other.rights) {
            self.texts(within(path, &one.name), [&one.rights, &other.rights], false);
        }
        for is_echo in [false, true] {
            let is_first = self.found.len() == before;
            for (one, other) in pairs.iter().filter(|(it, _)| {
                ECHOES.iter().any(|end| it.name.ends_with(end)) == is_echo && (!is_echo || is_first)
            }) {
                self.files(within(path, &one.name), [&one.bytes, &other.bytes]);
            }
        }
    }
}

#[cfg(any(test, fuzzing))]
pub fn fuzz() -> engine_base::fuzz::Target {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    zip.start_file("a", zip::write::SimpleFileOptions::default()).unwrap();
    let ar = format!("!<arch>\n{:16}{:12}{:6}{:6}{:8}{:10}`\nab", "a/", "1", "0", "0", "644", "2");
    let seeds = [
        zip.finish().unwrap().into_inner(),
        ar.into(),
        "é 12:00:01 /tmp/a".into(),
        b"\xa7\r\r\n\0\0\0\0abcdef".into(),
    ];
    let circumstances = Circumstances { jobs: [1, 2], stores: ["/a".into(), "/b".into()] };
    engine_base::fuzz::Target::bytes(&seeds.clone(), move |input| {
        for seed in &seeds {
            let mut comparison = Comparison::new(&circumstances);
            comparison.files(Vec::new(), [seed, input]);
            assert_eq!(comparison.found.is_empty(), seed == input);
        }
    })
}
