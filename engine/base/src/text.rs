//! Text as people save it, and text that goes into a script.

use std::path::Path;

use anyhow::{Context, Result};

use crate::problem;

/// UTF-8 with no byte order mark and with `\n` line ends. `name` is for the error.
pub fn decode(bytes: &[u8], name: &Path) -> Result<String> {
    let text = std::str::from_utf8(bytes).map_err(|error| {
        let line = 1 + bytes[..error.valid_up_to()].iter().filter(|byte| **byte == b'\n').count();
        problem!("{}:{line} is not UTF-8 text", name.display()).hint("save the file with the UTF-8 encoding")
    })?;
    // A lone CR ends a line too, as in Python; otherwise a comment would swallow what follows it.
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// A hint for a syntax error at `offset`, if its line holds a space that only looks like a plain one.
pub fn odd_space(text: &str, offset: usize) -> Option<String> {
    let number = text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
    let is_odd = |c: &char| (c.is_whitespace() && !c.is_ascii()) || matches!(c, '\u{200b}' | '\u{feff}');
    let odd = text.lines().nth(number)?.chars().find(is_odd)?;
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
