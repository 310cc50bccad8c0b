//! Whether CMake's code may ask for a file's size, which ends `Exception::Sizes`.

use std::io;

use memchr::memmem;

use crate::step::world::World;

const MOST_READ: u64 = 64 << 20;

/// For a file that CMake is about to read.
pub(super) fn asks_for_sizes(world: &World, path: &[u8]) -> io::Result<bool> {
    if world.read(path, 4)? == b"\x7fELF" {
        return Ok(false);
    }
    let (code, is_module) =
        (world.read(path, MOST_READ)?, world.is_fixed(path) && memmem::find(path, b"/Modules/").is_some());
    Ok(code.len() as u64 == MOST_READ || may_ask(&code, is_module))
}

/// Code can put a call together and then evaluate it. CMake's own modules name what they call.
pub(super) fn may_ask(code: &[u8], is_module: bool) -> bool {
    let lower = code.to_ascii_lowercase();
    let calls = |command: &'static str| {
        let lower = &lower;
        memmem::find_iter(lower, command).filter_map(move |at| {
            let is_word =
                lower[..at].last().is_none_or(|before| !before.is_ascii_alphanumeric() && *before != b'_');
            Some(
                code[at + command.len()..]
                    .trim_ascii_start()
                    .strip_prefix(b"(")
                    .filter(|_| is_word)?
                    .trim_ascii_start(),
            )
        })
    };
    // A first argument that is no plain word could turn out to be anything.
    let is_hidden = |arguments: &[u8]| {
        let word = arguments
            .iter()
            .take_while(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || **byte == b'_')
            .count();
        arguments.get(word).is_some_and(|next| b"\"$[#;".contains(next))
    };
    let evaluates = |arguments: &[u8]| {
        is_hidden(arguments)
            || ["EVAL", "CALL", "DEFER"].iter().any(|it| arguments.starts_with(it.as_bytes()))
    };
    let words = || code.split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_');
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
