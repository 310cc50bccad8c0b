//! Tells a real compiler or CMake from a program that only has such a name.

use std::{fs, io};

use engine_store::{Costless, Table};

use super::Uncached;
use super::fact::{Depth, Fact};
use super::world::World;

/// By a program's digest: whether it holds one of the [`MARKS`].
const MARKED: Table<bool> = Table::new("step-marked-1");

/// What the makers of the programs that engine knows leave in them, in a notice or a symbol's name.
const MARKS: &[&str] = &[
    "Free Software Foundation, Inc",
    "_ZN4llvm",
    "LLVM_",
    "llvm.org",
    "NVIDIA",
    "Intel(R)",
    "NASM",
    "yasm",
    "Kitware",
    "librustc_driver",
];

/// A file of machine code in a read-only tree.
pub(super) struct Binary {
    /// With its links followed.
    pub path: Vec<u8>,
    pub is_marked: bool,
}

/// What `path` leads to, if it is such a file.
pub(super) fn binary(world: &World, path: &[u8]) -> Result<Option<Binary>, Uncached> {
    let Some(path) = world.compiled_program(path)?.filter(|path| world.is_fixed(path)) else {
        return Ok(None);
    };
    let Fact::File { content: Some(digest), .. } = world.look(&path, Depth::Content)?.fact else {
        return Ok(None);
    };
    let mut known = world.marked.lock().unwrap();
    let is_marked = match known.get(&digest).copied().or_else(|| world.store.get(&MARKED, digest)) {
        Some(is_marked) => is_marked,
        None => {
            let bytes = fs::read(world.on_host(&path))?;
            let is_marked = MARKS.iter().any(|mark| memchr::memmem::find(&bytes, mark.as_bytes()).is_some());
            world.store.set(&MARKED, digest, &is_marked).or_do_without();
            is_marked
        }
    };
    known.insert(digest, is_marked);
    Ok(Some(Binary { path, is_marked }))
}

/// Whether it is a read-only script that vouches, in its second line, for acting as a compiler does.
pub(super) fn is_wrapper(world: &World, path: &[u8]) -> io::Result<bool> {
    if !path.starts_with(b"/") || !world.is_fixed(path) || world.is_toolchain(path) {
        return Ok(false);
    }
    let start = world.read(path, 256)?;
    Ok(start.starts_with(b"#!") && start.split(|byte| *byte == b'\n').nth(1) == Some(b"# engine: compiler"))
}
