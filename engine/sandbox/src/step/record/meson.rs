//! Whether Meson's code may ask for a file's size, which ends `Exception::Sizes`.

use std::io;

use memchr::memmem;

use super::cmake::is_in_word;
use crate::step::path::base_name;
use crate::step::world::World;

/// For a file that Meson is about to read. Its language cannot put a method's name together.
pub(super) fn asks_for_sizes(world: &World, path: &[u8]) -> io::Result<bool> {
    if base_name(path) != b"meson.build" {
        return Ok(false);
    }
    let code = world.read(path, u64::MAX)?;
    Ok(memmem::find_iter(&code, b"size").any(|at| {
        !code[..at].last().is_some_and(is_in_word)
            && matches!(code[at + 4..].trim_ascii_start(), [b'(' | b'#' | b'\\', ..])
    }))
}
