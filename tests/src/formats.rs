//! What a release has stored must open in every later one.
//!
//! Each folder of `tests/formats` was written by the engine of its day, and is never changed. A new
//! version of a format gets a new folder.

use crate::support::{Project, repository};

fn fixtures() -> Vec<Project> {
    let open = |entry: std::io::Result<std::fs::DirEntry>| {
        let project = Project::new();
        project.with_variable("FROM", entry.unwrap().path()).sh(r#"cp -R "$FROM/." .."#);
        project
    };
    let all: Vec<_> = repository().join("tests/formats").read_dir().unwrap().map(open).collect();
    assert!(!all.is_empty());
    all
}

#[test]
fn an_old_store_cache_and_lock_file_open_whole() {
    for project in fixtures() {
        project.engine(&["store", "check"]).expect(0);
        // Its address leads nowhere, so the file can come only from what was stored.
        let stored = project.realize(&["--offline"]);
        assert_eq!(
            (stored.having("reused"), stored.text("data.txt")),
            (vec!["data".into()], "stored by version 1".into())
        );
        assert!(project.engine(&["explain"]).expect(0).stdout.contains("data: built"));
        project.engine(&["gc"]).expect(0);
        assert_eq!(project.realize(&["--offline"]).having("reused"), ["data"]);

        let shared = project.with_store("empty").realize(&[
            "--offline",
            "--cache",
            "../cache",
            "--trust",
            project.read("../public-key").trim(),
        ]);
        assert_eq!(
            (shared.having("downloaded"), shared.text("data.txt")),
            (vec!["data".into()], stored.text("data.txt"))
        );

        let lock = project.read("engine.lock");
        project.engine(&["lock", "--locked", "--offline"]).expect(0);
        assert_eq!(project.read("engine.lock"), lock);
    }
}

#[test]
fn a_newer_store_or_lock_file_is_refused_untouched() {
    let project = fixtures().remove(0);
    project.sh("echo 'engine store 2' > ../store/format; sed -i 's/^version = 1/version = 3/' engine.lock");
    let state = || project.sh("find engine.lock ../store -printf '%p %s %C@\\n' | sort");
    let before = state();
    for command in [&["realize"][..], &["gc"], &["store", "check", "--repair"]] {
        project.engine(command).expect(2).saying(&["engine store 2", "upgrade engine"]);
    }
    project.with_store("other").engine(&["lock"]).expect(2).saying(&["version 3", "newer engine"]);
    assert_eq!(state(), before);
}
