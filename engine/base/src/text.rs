//! Text as people save it, and text that goes into a script.

use std::path::Path;

use anyhow::{Context, Result, bail};
use configparser::ini::{Ini, IniDefault};
use encoding_rs::UTF_8;
use regex_lite::Regex;

use crate::problem;

/// The one place where a file's bytes become text. Also says whether they were taken for UTF-8.
fn unicode(bytes: &[u8]) -> (String, bool) {
    let (text, encoding, _) = UTF_8.decode(bytes);
    // Some programs add a mark at each save. A lone CR ends a line too, as in Python.
    (text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"), encoding == UTF_8)
}

/// From UTF-8, or the UTF-16 that PowerShell writes: no byte order mark, and `\n` line ends. `name` is for the error.
pub fn decode(bytes: &[u8], name: &Path) -> Result<String> {
    match unicode(bytes) {
        (text, true) => require_utf8(bytes, name).map(|()| text),
        (text, false) => Ok(text),
    }
}

/// As [`decode`], with U+FFFD for what is no text.
pub fn lossy(bytes: &[u8]) -> String {
    unicode(bytes).0
}

pub fn require_utf8(bytes: &[u8], name: &Path) -> Result<()> {
    let Err(error) = str::from_utf8(bytes) else { return Ok(()) };
    let line = line_at(bytes, error.valid_up_to());
    bail!(
        problem!("{}:{line} is not UTF-8 text", name.display()).hint("save the file with the UTF-8 encoding")
    )
}

/// The names and values in a section of an INI file. A line that is no setting is a name with no value.
pub type Section = Vec<(String, Option<String>)>;

/// What comes before the first title has an empty one. If `continues`, a deeper line adds to the value above it.
pub fn ini(text: &str, delimiters: &[char], continues: bool) -> Vec<(String, Section)> {
    let mut dialect = IniDefault::default();
    (dialect.default_section, dialect.delimiters) = (String::new(), delimiters.to_vec());
    (dialect.case_sensitive, dialect.multiline, dialect.enable_inline_comments) = (true, continues, false);
    // The library would stop at a line with no name or no `]`, and take `[::1]` in a list for a title.
    let odd = Regex::new(r"(?m)^([ \t]*)([=:]|\[[^\]\n]*$)|^([ \t]+)(\[[0-9a-fA-F]*:)").expect("it is valid");
    let sections = Ini::new_from_defaults(dialect).read(odd.replace_all(text, "$1$3\0$2$4").into());
    let plain = |text: String| text.replace('\0', "");
    let setting = |(name, value): (_, Option<_>)| (plain(name), value.map(plain));
    sections
        .into_iter()
        .flatten()
        .map(|(title, all)| (title, all.into_iter().map(setting).collect()))
        .collect()
}

/// The number of the line that holds the byte at `offset`.
pub fn line_at(text: impl AsRef<[u8]>, offset: usize) -> usize {
    1 + text.as_ref().iter().take(offset).filter(|byte| **byte == b'\n').count()
}

/// A hint for a syntax error at `offset`, if its line holds a space that only looks like a plain one.
pub fn odd_space(text: &str, offset: usize) -> Option<String> {
    let is_odd = |c: &char| (c.is_whitespace() && !c.is_ascii()) || matches!(c, '\u{200b}' | '\u{feff}');
    let odd = text.lines().nth(line_at(text, offset) - 1)?.chars().find(is_odd)?;
    Some(format!("the line holds U+{:04X}, a special space as in pasted text; type a plain one", odd as u32))
}

pub fn read(path: &Path) -> Result<String> {
    decode(&std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?, path)
}

/// One word of a shell script that stands for exactly `text`.
pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// The first few, and how many more there are.
pub fn some_of(names: &[String]) -> String {
    const MOST: usize = 5;
    let more = names.len().checked_sub(MOST + 1).map(|more| format!(" and {} more", more + 1));
    names[..names.len().min(MOST)].join(", ") + &more.unwrap_or_default()
}

/// A list of changes ends here: looking further would only change a number in a message.
pub const ENOUGH: usize = 100;

/// `a`, `a and b`, or `a and 3 more`.
pub fn and_more(names: &[String]) -> Option<String> {
    Some(match names {
        [] => return None,
        [only] => only.clone(),
        [first, second] => format!("{first} and {second}"),
        [first, ..] if names.len() >= ENOUGH => format!("{first} and many more"),
        [first, rest @ ..] => format!("{first} and {} more", rest.len()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_encoding_with_a_mark_is_read() {
        let text = "\u{feff}\u{feff}é\r\nb\rc";
        let wide = |unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect::<Vec<_>>();
        for bytes in [text.into(), wide(u16::to_le_bytes), wide(u16::to_be_bytes)] {
            assert_eq!(decode(&bytes, "f".as_ref()).unwrap(), "é\nb\nc");
        }
        assert_eq!(decode(b"a\n\xe9", "f".as_ref()).unwrap_err().to_string(), "f:2 is not UTF-8 text");
        assert_eq!(lossy(b"a\n\xe9"), "a\n\u{fffd}");
    }

    #[test]
    fn no_line_spoils_an_ini_file() {
        let sections = ini("[1:a]\n= x\n[open\nHosts = a#b\n  [::1]:80\nlast = ;\n", &['='], true);
        let values =
            [("", Some("x")), ("[open", None), ("Hosts", Some("a#b\n[::1]:80")), ("last", Some(";"))];
        let values = values.map(|(name, value)| (name.to_owned(), value.map(str::to_owned)));
        assert_eq!(sections, [("1:a".to_owned(), values.into())]);
    }
}
