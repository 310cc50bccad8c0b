//! CMake calls `stat` on each source to learn that it is a file. If that counted as seeing its size,
//! nearly every edit would run the configure step again. Only `file(SIZE)` shows a size to a project.

use crate::step::world::World;

/// Whether any of the files that CMake read may hold a call of `file(SIZE …)`.
pub(super) fn asks_for_sizes(world: &World, files: &[Vec<u8>]) -> bool {
    let files: std::collections::BTreeSet<_> = files.iter().collect();
    // What it has since removed, it had written itself from the text of the others.
    let is_code = |path: &&Vec<u8>| world.read(path, 4).is_ok_and(|start| start != b"\x7fELF");
    files.into_iter().filter(is_code).any(|path| world.read(path, 64 << 20).is_ok_and(|code| may_ask(&code)))
}

fn may_ask(code: &[u8]) -> bool {
    let lower = code.to_ascii_lowercase();
    let calls = |command: &'static str| {
        let lower = &lower;
        memchr::memmem::find_iter(lower, command).filter_map(move |at| {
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
    let words = || code.split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_');
    calls("file").any(|arguments| arguments.starts_with(b"SIZE") || is_hidden(arguments))
        || (calls("cmake_language").next().is_some() && words().any(|word| word == b"SIZE"))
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
        ] {
            assert!(super::may_ask(code.as_bytes()), "{code}");
        }
        for code in
            ["file(READ a SIZE)", "configure_file(${a} b)", "check_type_size(int SIZE)", "a file (or two)"]
        {
            assert!(!super::may_ask(code.as_bytes()), "{code}");
        }
    }
}
