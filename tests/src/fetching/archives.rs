//! Unpacking what real archivers write.

use std::os::unix::fs::PermissionsExt;

use super::{project, sha256};
use crate::support::Project;

fn define(project: &Project, strip: usize) {
    let path = project.path("archive");
    let (url, hash) = (format!("file://{}", path.display()), sha256(std::fs::read(&path).unwrap()));
    project.define(&format!(r#"default = fetch("pkg", "{url}", "{hash}", unpack = True, strip = {strip})"#));
}

#[test]
fn every_kind_of_archive_gives_the_same_tree() {
    let project = project();
    project.write_program("pkg/bin/tool", "#!/bin/sh\n");
    project.write("pkg/lib/libk.so.1", "library");
    project.write(&format!("pkg/{}/café au lait", "long".repeat(40)), "text");
    project.sh("ln -s libk.so.1 pkg/lib/libk.so; ln pkg/lib/libk.so.1 pkg/lib/copy; mkdir pkg/empty; chmod a-w pkg/lib");
    let mut digests = Vec::new();
    for command in [
        "tar cf archive --format=gnu ./pkg",
        "tar cf archive --format=pax pkg",
        "tar czf archive pkg",
        "tar cJf archive pkg",
        "tar cjf archive pkg",
        "tar cf archive --zstd pkg",
        "zip -qry archive.zip pkg; mv archive.zip archive",
    ] {
        project.sh(command);
        define(&project, 1);
        let report = project.realize(&["--offline"]);
        assert_eq!(report.built(), ["pkg"], "{command}");
        project.with_variable("OUT", report.path()).sh(r#"diff -r --no-dereference pkg "$OUT/""#);
        let is_program =
            |file| report.path().join(file).metadata().unwrap().permissions().mode() & 0o100 != 0;
        assert!(is_program("bin/tool") && !is_program("lib/copy"), "{command}");
        digests.push(report.field("digest"));
    }
    digests.dedup();
    assert_eq!(digests.len(), 1);
}

#[test]
fn an_entry_that_leaves_its_folder_is_refused() {
    let project = project();
    project.write("stray", "x");
    project.sh(r#"mkdir target; ln -s "$PWD/target" link"#);
    for (command, words) in [
        ("tar cPf archive --transform 's,^,../../,' stray", ["`../../stray`", "leaves the folder"]),
        (r#"tar cPf archive --transform "s,^,$PWD/target/," stray"#, ["/target/stray`", "leaves the folder"]),
        (
            "tar cf archive --transform s,^stray,link/stray, link stray",
            ["`link/stray`", "through the symlink"],
        ),
    ] {
        project.sh(command);
        define(&project, 0);
        project.refused(1, &words).saying(&["engine.star:1"]);
        assert_eq!(project.sh("find .. -name stray"), "../project/stray");
    }
}

#[test]
fn what_cannot_be_unpacked_says_why() {
    let project = project();
    project.sh("echo text > file; gzip < file > archive");
    define(&project, 0);
    project.refused(1, &["cannot unpack archive", "leave out `unpack`"]);
    project.sh("tar cf archive file");
    define(&project, 1);
    project.refused(1, &["strip = 1 leaves nothing", "`file`"]);
}

#[test]
fn a_sparse_file_is_read_in_each_form() {
    let project = project();
    project.sh(
        "mkdir pkg; truncate -s 1M pkg/empty pkg/ends; printf end >> pkg/ends; echo after > pkg/plain
         for at in $(seq 0 99); do echo $at | dd of=pkg/$(printf 'long%.0s' {1..40}) bs=64K seek=$at conv=notrunc status=none; done",
    );
    for form in ["gnu", "pax --sparse-version=0.0", "pax --sparse-version=0.1", "pax --sparse-version=1.0"] {
        project.sh(&format!(
            "tar -cf archive --sparse --format={form} pkg; test $(stat -c %s archive) -lt 1000000"
        ));
        define(&project, 1);
        project.with_variable("OUT", project.realize(&[]).path()).sh(r#"diff -r pkg "$OUT/""#);
    }
}
