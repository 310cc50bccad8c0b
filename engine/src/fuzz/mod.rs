//! The parsers that are fuzzed. `scripts/fuzz` guides their input by coverage, and `mutation` tries them in CI.
//!
//! An input that once broke a parser stays among its samples, each of which is a test.

use engine_store::{Digest, Node, Store, Tree, decode_folder};

use crate::builtin::{fetch, wheel};
use crate::{cache, elf, net, step, toolchain, verify};

#[cfg(test)]
mod mutation;

type Check = Box<dyn Fn(&[u8]) + Send + Sync>;
type Named = (&'static str, fn() -> Target);

pub const TARGETS: &[Named] = &[
    ("addresses", net::address::fuzz),
    ("archives", fetch::unpack::fuzz),
    ("cache-entries", cache::entry::fuzz),
    ("compared-files", verify::inside::fuzz),
    ("elf", elf::fuzz),
    ("folders", folders),
    ("git-addresses", fetch::remote::fuzz),
    ("index-pages", fetch::index::fuzz),
    ("lock-files", toolchain::pinned::lock::fuzz),
    ("netrc", net::netrc::fuzz),
    ("pip-settings", net::pip::fuzz),
    ("requirement-files", wheel::requirement_file::fuzz),
    ("steps", step::stored::fuzz),
];

pub struct Target {
    pub seeds: Vec<Vec<u8>>,
    /// It panics if the parser does, or if the parser breaks one of its rules.
    pub check: Check,
}

impl Target {
    pub(crate) fn bytes(seeds: &[impl AsRef<[u8]>], check: impl Fn(&[u8]) + Send + Sync + 'static) -> Self {
        Self { seeds: seeds.iter().map(|seed| seed.as_ref().to_vec()).collect(), check: Box::new(check) }
    }

    pub(crate) fn texts(seeds: &[&str], check: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self::bytes(seeds, move |input| check(&String::from_utf8_lossy(input)))
    }
}

fn folders() -> Target {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    let nodes =
        [store.put_file(b"a", true).unwrap(), Node::Link("../t".into()), Node::Folder(Digest::of(b""))];
    let seed =
        store.put_tree(Tree::from_iter(["a", "b.c", "é"].map(Into::into).into_iter().zip(nodes))).unwrap();
    Target::bytes(&[store.read(seed).unwrap()], move |input| {
        let _lives_as_long_as_the_store = &folder;
        // A folder has one encoding.
        assert!(decode_folder(input).is_none_or(|tree| store.put_tree(tree).unwrap() == Digest::of(input)));
    })
}
