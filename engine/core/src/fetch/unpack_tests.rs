//! Archives that are odd, damaged or unsafe.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use tar::EntryType::{Char, Directory, GNULongName, Link, Regular, Symlink, XGlobalHeader, XHeader};

use super::*;

/// Each entry is a name, a kind, and the content or the link's target. Names go in unchecked.
fn tar(entries: &[(&str, EntryType, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, kind, text) in entries {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(*kind);
        header.set_mode(if text.starts_with("#!") { 0o4500 } else { 0o400 });
        let content = if matches!(kind, Link | Symlink) { "" } else { text };
        header.set_link_name_literal(if content.is_empty() { text } else { "" }).unwrap();
        header.set_size(content.len() as u64);
        header.set_cksum();
        builder.append(&header, content.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap()
}

/// A line for each file and link that came out, or the error.
fn listing(archive: &[u8], strip: usize) -> Result<Vec<String>, String> {
    let root = tempfile::tempdir().unwrap();
    let (file, out) = (root.path().join("archive"), root.path().join("out"));
    std::fs::write(&file, archive).unwrap();
    std::fs::create_dir(&out).unwrap();
    let result = unpack(&file, &out, strip, &Cancel::new().unwrap(), &|_| {});
    assert_eq!(root.path().read_dir().unwrap().count(), 2);
    assert!(std::fs::read(&file).unwrap() == archive);
    result.map_err(|error| format!("{error:#}"))?;
    let entries = walkdir::WalkDir::new(&out).sort_by_file_name().into_iter().map(Result::unwrap);
    let line = |entry: walkdir::DirEntry| {
        let name = entry.path().strip_prefix(&out).unwrap().display();
        let mode = entry.metadata().unwrap().permissions().mode() & 0o7777;
        match entry.path().read_link() {
            Ok(target) => format!("{name} -> {}", target.display()),
            Err(_) => format!("{name} {mode:o} {}", std::fs::read_to_string(entry.path()).unwrap()),
        }
    };
    Ok(entries.filter(|entry| !entry.file_type().is_dir()).map(line).collect())
}

#[test]
fn tar_keeps_what_a_tree_can_hold() {
    let long = "n".repeat(150);
    let archive = tar(&[
        ("pax_global_header", XGlobalHeader, "13 comment=x\n"),
        ("./", Directory, ""),
        ("./p/locked/", Directory, ""),
        ("./p/locked/tool", Regular, "#!"),
        ("p/copy", Link, "./p/locked/tool"),
        ("p/copy", Link, "p/copy"),
        ("p/link", Symlink, "../elsewhere"),
        ("p/link2", Link, "p/link"),
        ("p/twice", Symlink, "../archive"),
        ("p/twice", Regular, "last"),
        ("././@LongLink", GNULongName, &format!("p/{long}")),
        ("p/cut", Regular, "gnu"),
        ("attributes", XHeader, "13 path=p/é\n"),
        ("p/cut", Regular, "pax"),
        ("top", Regular, "dropped"),
    ]);
    let long = format!("{long} 644 gnu");
    let links = ["link -> ../elsewhere", "link2 -> ../elsewhere"];
    let expected =
        ["copy 755 #!", links[0], links[1], "locked/tool 755 #!", &long, "twice 644 last", "é 644 pax"];
    assert_eq!(listing(&archive, 1).unwrap(), expected);
}

#[test]
fn compressed_streams_may_be_joined() {
    type Compress = fn(&[u8]) -> Box<dyn Read + '_>;
    let compressors: [Compress; 4] = [
        |part| Box::new(flate2::read::GzEncoder::new(part, Default::default())),
        |part| Box::new(liblzma::read::XzEncoder::new(part, 0)),
        |part| Box::new(bzip2::read::BzEncoder::new(part, Default::default())),
        |part| Box::new(zstd::stream::read::Encoder::new(part, 1).unwrap()),
    ];
    let archive = tar(&[("BZh", Regular, "1"), ("b", Regular, "2")]);
    assert_eq!(listing(&archive, 0).unwrap(), ["BZh 644 1", "b 644 2"]);
    for compress in compressors {
        let mut joined = Vec::new();
        compress(&archive[..1024]).chain(compress(&archive[1024..])).read_to_end(&mut joined).unwrap();
        assert_eq!(listing(&joined, 0).unwrap(), ["BZh 644 1", "b 644 2"]);
    }
}

#[test]
fn unsafe_entries_are_named() {
    let cases: [(&[_], _); 9] = [
        (&[("a/../../stray", Regular, "x")], "`a/../../stray`: that path leaves"),
        (&[("/", Directory, "")], "`/`: that path leaves"),
        (&[("up", Symlink, ".."), ("up/stray", Regular, "x")], "`up/stray`: its path goes through"),
        (&[("a", Link, "../archive")], "`a`: it is a hard link to `../archive`: that path leaves"),
        (&[("up", Symlink, ".."), ("a", Link, "up/archive")], "no earlier file"),
        (&[("d/f", Regular, "x"), ("d", Symlink, "..")], "`d`: it is both"),
        (&[("f", Regular, "x"), ("f/g", Regular, "x")], "`f` is both"),
        (&[("null", Char, "")], "`null`: it is a device"),
        (&[("x", XHeader, "22 GNU.sparse.major=1\n"), ("holes", Regular, "x")], "`holes`: its map of holes"),
    ];
    for (entries, expected) in cases {
        let error = listing(&tar(entries), 0).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn damage_and_excess_are_errors() {
    let archive = tar(&[("p/file", Regular, "0123456789")]);
    let mut huge = tar::Header::from_byte_slice(&archive[..BLOCK]).clone();
    huge.set_size(65 << 30);
    huge.set_cksum();
    let long_name = tar(&[("././@LongLink", GNULongName, &"n".repeat(17 << 20)), ("a", Regular, "x")]);
    let cases: [(&[u8], _, _); 6] = [
        (&archive[..BLOCK + 4], 0, "ends 6 bytes early"),
        (&archive, 2, "leaves nothing of the archive: it has names such as `p/file`"),
        (huge.as_bytes(), 0, "limit of 64 GiB"),
        (&long_name, 0, "limit of 16 MiB"),
        (b"<html>", 0, "not a zip archive"),
        (&tar(&[]), 0, "empty"),
    ];
    for (bytes, strip, expected) in cases {
        let error = listing(bytes, strip).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn zip_keeps_modes_and_links_and_stays_inside() {
    let zip = |name: &str| {
        let mut writer = zip::ZipWriter::new(io::Cursor::new(Vec::new()));
        let options = zip::write::SimpleFileOptions::default();
        writer.add_symlink("p/link", "tool", options).unwrap();
        writer.start_file(name, options.unix_permissions(0o700)).unwrap();
        writer.write_all(b"#!").unwrap();
        writer.finish().unwrap().into_inner()
    };
    assert_eq!(listing(&zip("p\\tool"), 1).unwrap(), ["link -> tool", "tool 755 #!"]);
    assert!(listing(&zip("p/../../stray"), 1).unwrap_err().contains("stray`: that path leaves"));
}
