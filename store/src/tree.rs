//! One folder of a tree, and its encoding.
//!
//! The encoding is hashed, so it may never change, and must give one byte string for one folder on
//! any machine. It is `tree1\n`, then each entry in the byte order of the names:
//!
//! | kind | then | then |
//! | --- | --- | --- |
//! | `f` file, `x` executable file | name | size (8 bytes), digest (32 bytes) |
//! | `l` symbolic link | name | target |
//! | `d` folder | name | digest (32 bytes) |
//!
//! A name or target is its length (4 bytes), then its bytes. Numbers are little-endian.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::{Costless, Digest};

pub(crate) const MAGIC: &[u8] = b"tree1\n";
pub(crate) const MAX_DEPTH: usize = 256;
pub(crate) const MAX_ENTRIES: u64 = 4_000_000;
/// In bytes. Linux takes 4,095, and the store's own folders come in front.
pub(crate) const MAX_PATH: usize = 3072;

pub fn empty_folder() -> Digest {
    Digest::of(MAGIC)
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    File { digest: Digest, size: u64, executable: bool },
    Link(PathBuf),
    Folder(Digest),
}

/// A folder's entries. Sub-folders are named by digest, so equal folders are stored once.
pub type Tree = BTreeMap<OsString, Node>;

pub(crate) fn is_valid_name(name: &[u8]) -> bool {
    !matches!(name, b"" | b"." | b"..") && !name.iter().any(|byte| matches!(byte, b'/' | 0))
}

/// `entries` must come in the order of their names.
pub(crate) fn encode<'a>(entries: impl IntoIterator<Item = (&'a [u8], &'a Node)>) -> Vec<u8> {
    fn text(out: &mut Vec<u8>, bytes: &[u8]) {
        out.extend((bytes.len() as u32).to_le_bytes());
        out.extend(bytes);
    }
    let mut out = MAGIC.to_vec();
    for (name, node) in entries {
        out.push(match node {
            Node::File { executable: false, .. } => b'f',
            Node::File { executable: true, .. } => b'x',
            Node::Link(_) => b'l',
            Node::Folder(_) => b'd',
        });
        text(&mut out, name);
        match node {
            Node::File { digest, size, .. } => {
                out.extend(size.to_le_bytes());
                out.extend(digest.0);
            }
            Node::Link(target) => text(&mut out, target.as_os_str().as_bytes()),
            Node::Folder(digest) => out.extend(digest.0),
        }
    }
    out
}

/// Accepts exactly what [`encode`] writes for valid names, so a decoded tree cannot leave its folder.
pub fn decode(bytes: &[u8]) -> Option<Tree> {
    let mut input = Input(bytes.strip_prefix(MAGIC)?);
    let mut entries = Vec::new();
    let mut previous: &[u8] = b"";
    while let Some([kind]) = input.array() {
        let name = input.text().filter(|name| is_valid_name(name) && *name > previous)?;
        let node = match kind {
            b'f' | b'x' => Node::File {
                size: u64::from_le_bytes(input.array()?),
                digest: Digest(input.array()?),
                executable: kind == b'x',
            },
            b'l' => Node::Link(OsStr::from_bytes(input.text()?).into()),
            b'd' => Node::Folder(Digest(input.array()?)),
            _ => return None,
        };
        entries.push((OsStr::from_bytes(name).to_owned(), node));
        previous = name;
    }
    Some(entries.into_iter().collect())
}

struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().or_miss()
    }

    fn text(&mut self) -> Option<&'a [u8]> {
        let length = u32::from_le_bytes(self.array()?);
        self.0.split_off(..length as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_encoding_is_pinned() {
        let file = |executable| Node::File { digest: Digest([1; 32]), size: 258, executable };
        let (plain, program) = (file(false), file(true));
        let (link, folder) = (Node::Link("../t".into()), Node::Folder(Digest([2; 32])));
        let bytes = encode([(&b"a"[..], &plain), (b"b", &program), (b"c", &link), (b"dd", &folder)]);
        let expected = [
            &b"tree1\n"[..],
            b"f\x01\0\0\0a\x02\x01\0\0\0\0\0\0",
            &[1; 32],
            b"x\x01\0\0\0b\x02\x01\0\0\0\0\0\0",
            &[1; 32],
            b"l\x01\0\0\0c\x04\0\0\0../t",
            b"d\x02\0\0\0dd",
            &[2; 32],
        ];
        assert_eq!(bytes, expected.concat());
        assert_eq!(
            Digest::of(&bytes).to_string(),
            "10304c4c5a6bc0bdf4e78346d94264884dce629e93df502b5792ab6f671fb900"
        );
        assert_eq!(decode(&bytes).unwrap().into_values().collect::<Vec<_>>(), [plain, program, link, folder]);
    }

    #[test]
    fn only_canonical_trees_decode() {
        let link = Node::Link("t".into());
        for names in [&["b", "a"][..], &["a", "a"], &[".."], &["."], &[""], &["a/b"], &["a\0"]] {
            assert_eq!(decode(&encode(names.iter().map(|name| (name.as_bytes(), &link)))), None, "{names:?}");
        }
        let whole = encode([(&b"a"[..], &link)]);
        for length in MAGIC.len() + 1..whole.len() {
            assert_eq!(decode(&whole[..length]), None);
        }
    }
}
