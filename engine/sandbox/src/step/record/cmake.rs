//! Reading CMake's code, and whether it may ask for a file's size, which ends `Exception::Sizes`.

use std::io;

use memchr::memmem;

use crate::step::world::World;

const MOST_READ: u64 = 64 << 20;

/// Of a file that CMake opens. A program has none.
pub(super) fn code_in(world: &World, path: &[u8]) -> io::Result<Vec<u8>> {
    if world.read(path, 4)? == b"\x7fELF" { Ok(Vec::new()) } else { world.read(path, MOST_READ) }
}

/// The code before and after each mention of a command, in any case.
pub(super) fn mentions<'a>(code: &'a [u8], command: &str) -> Vec<(&'a [u8], &'a [u8])> {
    let around = |at| (&code[..at], &code[at + command.len()..]);
    memmem::find_iter(&code.to_ascii_lowercase(), command).map(around).collect()
}

/// For a file that CMake is about to read.
pub(super) fn asks_for_sizes(world: &World, path: &[u8]) -> io::Result<bool> {
    let code = code_in(world, path)?;
    let is_module = world.is_fixed(path) && memmem::find(path, b"/Modules/").is_some();
    Ok(code.len() as u64 == MOST_READ || may_ask(&code, is_module))
}

pub(super) fn is_in_word(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_'
}

/// Code can put a call together and then evaluate it. CMake's own modules name what they call.
pub(super) fn may_ask(code: &[u8], is_module: bool) -> bool {
    let calls = |command| {
        let whole =
            mentions(code, command).into_iter().filter(|(before, _)| !before.last().is_some_and(is_in_word));
        whole.filter_map(|(_, rest)| Some(rest.trim_ascii_start().strip_prefix(b"(")?.trim_ascii_start()))
    };
    // A first argument that is no plain word could turn out to be anything.
    let is_hidden = |arguments: &[u8]| {
        let next = arguments.iter().find(|byte| !is_in_word(byte) || byte.is_ascii_lowercase());
        next.is_some_and(|next| b"\"$[#;".contains(next))
    };
    let evaluates = |arguments: &[u8]| {
        is_hidden(arguments)
            || ["EVAL", "CALL", "DEFER"].iter().any(|it| arguments.starts_with(it.as_bytes()))
    };
    let words = || code.split(|byte| !is_in_word(byte));
    calls("file").any(|arguments| arguments.starts_with(b"SIZE") || is_hidden(arguments))
        || (calls("cmake_language").any(evaluates) && (!is_module || words().any(|word| word == b"SIZE")))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_call_is_found_however_it_is_written() {
        for code in [
            "file(SIZE a n)",
            "x()\nFILE (\n SIZE a n)",
            "file(${mode} a n)",
            "file(\"SIZE\" a n)",
            "cmake_language(CALL file SIZE a n)",
            "cmake_language(EVAL CODE ${text})",
        ] {
            assert!(super::may_ask(code.as_bytes(), false), "{code}");
        }
        for code in
            ["file(READ a SIZE)", "configure_file(${a} b)", "check_type_size(int SIZE)", "a file (or two)"]
        {
            assert!(!super::may_ask(code.as_bytes(), false), "{code}");
        }
    }
}
