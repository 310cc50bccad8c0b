//! The store through its public functions: round trips, damage, and several users at once.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use engine_store::{Digest, Error, Import, Node, Store, Table};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

#[derive(Clone, Debug, PartialEq)]
enum Entry {
    File(Vec<u8>, bool),
    Link(OsString),
    Folder(Folder),
}

type Folder = BTreeMap<OsString, Entry>;

fn any_folder() -> impl Strategy<Value = Folder> {
    let bytes = || prop::collection::vec(1_u8.., 1..6);
    let name = move || {
        bytes()
            .prop_filter("a name", |it| !it.contains(&b'/') && it != b"." && it != b"..")
            .prop_map(OsString::from_vec)
    };
    // Few distinct bytes make equal files likely, and the sizes lie on both sides of the large-file path.
    let content = (0_u8..3, prop::sample::select(vec![0, 1, 77, 131_071, 131_072, 300_000]))
        .prop_map(|(byte, size)| vec![byte; size]);
    let leaf = prop_oneof![
        (content, any::<bool>()).prop_map(|(content, executable)| Entry::File(content, executable)),
        bytes().prop_map(|target| Entry::Link(OsString::from_vec(target))),
    ];
    let entry = leaf.prop_recursive(3, 24, 5, move |inner| {
        prop::collection::btree_map(name(), inner, 0..5).prop_map(Entry::Folder)
    });
    prop::collection::btree_map(name(), entry, 0..6)
}

fn write(folder: &Folder, at: &Path) -> PathBuf {
    fs::create_dir(at).unwrap();
    for (name, entry) in folder {
        let path = at.join(name);
        match entry {
            Entry::File(content, executable) => {
                fs::write(&path, content).unwrap();
                fs::set_permissions(
                    &path,
                    fs::Permissions::from_mode(if *executable { 0o700 } else { 0o660 }),
                )
                .unwrap();
            }
            Entry::Link(target) => symlink(target, &path).unwrap(),
            Entry::Folder(inner) => drop(write(inner, &path)),
        }
    }
    at.to_owned()
}

fn read(at: &Path) -> Folder {
    let entry = |found: fs::DirEntry| {
        let (path, kind) = (found.path(), found.metadata().unwrap());
        let entry = match () {
            () if kind.is_dir() => Entry::Folder(read(&path)),
            () if kind.is_symlink() => Entry::Link(path.read_link().unwrap().into()),
            () => Entry::File(fs::read(&path).unwrap(), kind.mode() & 0o100 != 0),
        };
        (found.file_name(), entry)
    };
    fs::read_dir(at).unwrap().map(|found| entry(found.unwrap())).collect()
}

fn new_store() -> (tempfile::TempDir, Store) {
    let root = tempfile::tempdir().unwrap();
    let store = Store::open(&root.path().join("store")).unwrap();
    (root, store)
}

fn one_file(content: &[u8]) -> Folder {
    Folder::from([("f".into(), Entry::File(content.to_vec(), false))])
}

fn flip_a_byte(path: &Path) {
    let mut bytes = fs::read(path).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::set_permissions(path, fs::Permissions::from_mode(0o644)).unwrap();
    fs::write(path, bytes).unwrap();
}

proptest! {
    #![proptest_config(Config { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_tree_survives_import_and_checkout(folder in any_folder()) {
        let (root, store) = new_store();
        let source = write(&folder, &root.path().join("source"));
        let digest = store.import(&source, Import::default()).unwrap();
        let copy = store.scratch().unwrap();
        store.checkout(digest, copy.path()).unwrap();
        for laid_out in [copy.path(), &store.mountable(digest).unwrap(), &store.shown(digest).unwrap()] {
            prop_assert!(read(laid_out) == folder);
        }
        prop_assert_eq!(new_store().1.adopt(copy.path()).unwrap(), digest);
    }

    #[test]
    fn the_stat_cache_never_changes_a_digest(first in any_folder(), second in any_folder()) {
        let (root, store) = new_store();
        let source = root.path().join("source");
        let cached = Import { stat_cache: Some(Digest::of(b"name")), ..Import::default() };
        let before = store.import(&write(&first, &source), cached).unwrap();
        fs::remove_dir_all(&source).unwrap();
        let after = store.import(&write(&second, &source), cached).unwrap();
        prop_assert_eq!(after, store.import(&source, Import::default()).unwrap());
        prop_assert_eq!(before == after, first == second);
    }
}

#[test]
fn a_cached_file_is_read_again_after_an_edit_that_keeps_its_size_and_time() {
    let (root, store) = new_store();
    let source = write(&one_file(b"old"), &root.path().join("source"));
    let cached = Import { stat_cache: Some(Digest::of(b"name")), ..Import::default() };
    std::thread::sleep(std::time::Duration::from_millis(50));
    store.import(&source, cached).unwrap();
    let time = source.join("f").metadata().unwrap().modified().unwrap();
    fs::write(source.join("f"), "new").unwrap();
    fs::File::open(source.join("f")).unwrap().set_modified(time).unwrap();
    assert_eq!(read(&store.shown(store.import(&source, cached).unwrap()).unwrap()), one_file(b"new"));
}

#[test]
fn a_damaged_blob_is_never_served_and_a_wary_import_restores_it() {
    for content in [vec![7; 10], vec![7; 200_000]] {
        let (root, store) = new_store();
        let source = write(&one_file(&content), &root.path().join("source"));
        let digest = store.import(&source, Import::default()).unwrap();
        let hex = Digest::of(&content).to_string();
        flip_a_byte(&store.root().join("blobs").join(&hex[..2]).join(&hex[2..]));
        assert!(!store.holds_tree(digest));
        assert!(matches!(store.mountable(digest), Err(Error::Damaged(_))));
        store.grow_wary();
        store.import(&source, Import::default()).unwrap();
        assert_eq!(read(&store.mountable(digest).unwrap()), one_file(&content));
    }
}

#[test]
fn an_edited_view_is_laid_out_again() {
    let (root, store) = new_store();
    let digest =
        store.import(&write(&one_file(b"good"), &root.path().join("source")), Import::default()).unwrap();
    let view = store.shown(digest).unwrap();
    let edits: [fn(&Path); 3] = [
        |view| flip_a_byte(&view.join("f")),
        |view| fs::write(view.join("stray"), "").unwrap(),
        |view| fs::remove_file(view.join("f")).unwrap(),
    ];
    for edit in edits {
        edit(&view);
        assert_eq!(read(&Store::open(store.root()).unwrap().shown(digest).unwrap()), one_file(b"good"));
    }
}

#[test]
fn a_damaged_record_is_a_miss() {
    const TABLE: Table<String> = Table::new("test-1");
    let ((_root, store), key) = (new_store(), Digest::of(b"key"));
    store.set(&TABLE, key, &"value".to_owned()).unwrap();
    assert_eq!(store.get(&TABLE, key).as_deref(), Some("value"));
    flip_a_byte(&store.root().join(format!("records/test-1/{key}")));
    assert_eq!(store.get(&TABLE, key), None);
}

#[test]
fn a_claim_has_one_holder() {
    let ((_root, store), key) = (new_store(), Digest::of(b"key"));
    let claim = store.try_claim(key).unwrap();
    assert!(claim.is_some() && store.try_claim(key).unwrap().is_none());
    assert!(store.try_claim(Digest::of(b"other")).unwrap().is_some());
    drop(claim);
    assert!(store.try_claim(key).unwrap().is_some());
}

#[test]
fn a_newer_store_and_a_foreign_folder_are_refused_untouched() {
    let root = tempfile::tempdir().unwrap();
    fs::write(root.path().join("notes.txt"), "mine").unwrap();
    assert!(matches!(Store::open(root.path()), Err(Error::NotAStore(_))));
    fs::write(root.path().join("format"), "engine store 2\n").unwrap();
    let before = read(root.path());
    assert!(matches!(Store::open(root.path()), Err(Error::Format { .. })));
    assert_eq!(read(root.path()), before);
}

#[test]
fn finding_follows_links_only_inside_the_tree() {
    let (_root, store) = new_store();
    let file = store.put_file(b"x", false).unwrap();
    let link = |name: &str, target: &str| store.nest(name.as_ref(), Node::Link(target.into())).unwrap();
    let parts =
        [link("a/up", "../d"), link("absolute", "/at/d/f"), link("out", "../d"), link("loop", "loop")];
    let root =
        store.merge(&[&parts[..], &[store.nest("d/f".as_ref(), file.clone()).unwrap()]].concat()).unwrap();
    let find = |path: &str, at: &str| store.find(root, path.as_ref(), Some(at.as_ref())).unwrap();
    assert_eq!([find("a/up/f", "/at"), find("absolute", "/at")], [Some(file.clone()), Some(file)]);
    assert_eq!(
        [find("absolute", "/else"), find("out/f", "/at"), find("loop", "/at"), find("d/f/g", "/at")],
        [const { None }; 4]
    );
    assert!(
        matches!(store.merge(&[root, link("d/f", "x")]), Err(Error::Conflict(path)) if path == Path::new("d/f"))
    );
}
