//! Which files a source holds.

use crate::support::{NOTHING, Project};

/// A project whose stage lists all that `source` holds.
fn listing(source: &str) -> Project {
    Project::defined(&format!(
        r#"default = derivation(name = "list", src = {source}, script = "find . -mindepth 1 -printf '%P\\n' | sort | paste -sd' ' > $out/list")"#
    ))
}

#[test]
fn outside_git_all_is_taken_but_engines_own_files() {
    let mut project = listing("source()");
    project.store = project.path(".cache/engine");
    project.sh("mkdir -p empty results; touch engine.lock result-notes 'é $x'; ln -s nowhere dangling");
    assert_eq!(project.realize(&[]).text("list"), "dangling empty result-notes results é $x");
    assert_eq!(project.realize(&[]).built(), NOTHING);
}

#[test]
fn in_git_the_work_tree_counts_as_it_is_now() {
    let project = listing("source()");
    project.sh("mkdir d empty; printf '*.o\\n' > .gitignore; touch kept.o gone d/only; git init -q; git add -f kept.o");
    project.commit_all();
    project.sh("rm gone d/only; touch junk.o new.c");
    assert_eq!(project.realize(&[]).text("list"), ".gitignore kept.o new.c");
    project.write("junk.o", "more");
    assert_eq!(project.realize(&[]).built(), NOTHING);
}

#[test]
fn an_ignored_folder_is_taken_whole_when_it_is_named() {
    for path in ["vendor", "vendor/deep"] {
        let project = listing(&format!("source({path:?})"));
        project
            .sh("mkdir -p vendor/deep/empty; touch vendor/deep/a.o; printf 'vendor/\\n*.o\\n' > .gitignore");
        project.commit_all();
        assert!(project.realize(&[]).text("list").ends_with(if path == "vendor" {
            "deep/a.o deep/empty"
        } else {
            "a.o empty"
        }));
    }
}

#[test]
fn a_submodule_follows_its_own_rules_and_must_be_checked_out() {
    let project = listing(r#"{"all": source(include = ["lib"]), "sub": source("lib")}"#);
    project.write("../upstream/.gitignore", "*.o\n");
    project.within("../upstream").commit_all();
    project.sh("git init -q; git -c protocol.file.allow=always submodule -q add ../upstream lib");
    project.commit_all();
    project.sh("touch lib/new.c lib/junk.o");
    assert_eq!(
        project.realize(&[]).text("list"),
        "all all/lib all/lib/.gitignore all/lib/new.c sub sub/.gitignore sub/new.c"
    );
    project.sh("git submodule -q deinit -f lib");
    project.refused(2, &["lib is a git submodule that is not checked out", "git submodule update"]);
}

#[test]
fn patterns_choose_files_and_must_match() {
    let project = listing(r#"source("s", include = ["**/*.c", "docs"], exclude = ["old"])"#);
    project.sh("mkdir -p s/a s/b s/old s/docs; touch s/a/x.c s/b/x.h s/old/y.c s/docs/r.md");
    assert_eq!(project.realize(&[]).text("list"), "a a/x.c docs docs/r.md");
    project.sh("rm -r s/a s/docs");
    project.refused(2, &["matches nothing", "engine.star:1"]);
}

#[test]
fn a_named_pipe_is_refused_by_name() {
    let project = listing("source()");
    project.sh("mkfifo queue");
    project.refused(2, &["queue is a named pipe"]);
}

#[test]
fn git_info_follows_the_work_tree_and_ignores_result_links() {
    let project = Project::defined(
        r#"
        info = git_info()
        text = "%s %s %s %s" % (info.commit, info.timestamp, info.tag, info.dirty) if info else "none"
        default = derivation(name = "v", env = {"TEXT": text}, script = 'echo "$TEXT" > $out/text')
        "#,
    );
    assert_eq!(project.realize(&["--no-link"]).text("text"), "none");
    project.sh("git init -q");
    assert_eq!(project.realize(&["--no-link"]).text("text"), "none");
    project.commit_all();
    let head = project.sh("git log --format='%H %ct'");
    assert_eq!(project.realize(&[]).text("text"), format!("{head} None False"));
    assert_eq!(project.realize(&[]).built(), NOTHING);
    project.sh("git -c user.name=t -c user.email=t@example.org tag -am v1 v1; touch new");
    assert_eq!(project.realize(&[]).text("text"), format!("{head} v1 True"));
}

#[test]
fn a_submodule_copied_out_of_its_repository_is_taken_whole() {
    let project =
        Project::defined(r#"default = derivation("a", src = source("s"), script = "ls -A > $out/all")"#);
    project.write("s/.git", "gitdir: ../../.git/modules/s\n");
    project.write("s/kept", "");
    assert_eq!(project.realize(&[]).text("all"), "kept");
}
