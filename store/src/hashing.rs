//! Hashes files: as they are copied, or on several threads.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use blake3::Hasher;
use blake3::hazmat::{
    ChainingValue, HasherExt, Mode, left_subtree_len, merge_subtrees_non_root, merge_subtrees_root,
};

use crate::{Costless, Digest};

/// One thread hashes this much. A power of two, as BLAKE3's subtrees are.
const PIECE: u64 = 8 << 20;

thread_local! {
    /// Small enough to stay in the processor's cache between the read and the hash.
    static BUFFER: std::cell::RefCell<Vec<u8>> = vec![0; 128 << 10].into();
}

/// Copies `from` to `to`, and gives the digest of what passed.
pub(crate) fn pour(mut from: impl Read, mut to: impl Write) -> io::Result<Digest> {
    BUFFER.with_borrow_mut(|buffer| {
        let mut hasher = Hasher::new();
        loop {
            match from.read(buffer) {
                Ok(0) => return Ok(hasher.finalize().into()),
                Ok(count) => {
                    hasher.update(&buffer[..count]);
                    to.write_all(&buffer[..count])?;
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    })
}

/// The digest of the file's first `size` bytes. It is not mapped, since one that shrank would kill the process.
pub(crate) fn hash(file: &File, size: u64) -> io::Result<Digest> {
    if size <= PIECE {
        return Ok(piece(file, 0, size)?.finalize().into());
    }
    let [left, right] = halves(file, 0, size)?;
    Ok(merge_subtrees_root(&left, &right, Mode::Hash).into())
}

pub(crate) fn hash_whole(file: &File) -> io::Result<Digest> {
    hash(file, file.metadata()?.len())
}

/// Whether the file is there and has these bytes.
pub(crate) fn holds(path: &Path, digest: Digest) -> bool {
    File::open(path).and_then(|file| hash_whole(&file)).or_miss() == Some(digest)
}

fn halves(file: &File, start: u64, size: u64) -> io::Result<[ChainingValue; 2]> {
    let subtree = |start, size| match size {
        ..=PIECE => piece(file, start, size).map(|it| it.finalize_non_root()),
        _ => {
            halves(file, start, size).map(|[left, right]| merge_subtrees_non_root(&left, &right, Mode::Hash))
        }
    };
    let split = left_subtree_len(size);
    let (left, right) = rayon::join(|| subtree(start, split), || subtree(start + split, size - split));
    Ok([left?, right?])
}

fn piece(file: &File, start: u64, size: u64) -> io::Result<Hasher> {
    BUFFER.with_borrow_mut(|buffer| {
        let (mut hasher, step) = (Hasher::new(), buffer.len());
        hasher.set_input_offset(start);
        for at in (start..start + size).step_by(step) {
            let part = &mut buffer[..(start + size - at).min(step as u64) as usize];
            file.read_exact_at(part, at)?;
            hasher.update(part);
        }
        Ok(hasher)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_give_the_digest_of_the_whole() {
        let bytes: Vec<_> = (0..3 * PIECE + 1025).map(|at| (at % 251) as u8).collect();
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&bytes).unwrap();
        for size in [0, 1, PIECE, PIECE + 1, 2 * PIECE, 3 * PIECE, bytes.len() as u64] {
            assert_eq!(hash(&file, size).unwrap(), Digest::of(&bytes[..size as usize]), "{size}");
        }
    }
}
