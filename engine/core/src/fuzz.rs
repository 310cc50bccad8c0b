//! The parsers of this crate that are fuzzed.

use engine_base::fuzz::{Named, Target};
use engine_store::{Digest, Node, Store, Tree, decode_folder};

pub const TARGETS: &[Named] = &[
    ("addresses", crate::net::address::fuzz),
    ("archives", crate::fetch::unpack::fuzz),
    ("cache-entries", crate::cache::entry::fuzz),
    ("compared-files", crate::inspect::verify::inside::fuzz),
    ("folders", folders),
    ("git-addresses", crate::fetch::remote::fuzz),
    ("image-layers", crate::tools::pinned::image::fuzz),
    ("lock-files", crate::tools::pinned::lock::fuzz),
    ("netrc", crate::net::netrc::fuzz),
];

#[cfg(test)]
#[path = "../../fuzz/mutation.rs"]
mod mutation;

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
