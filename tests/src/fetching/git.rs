//! `fetch_git`, on real repositories.

use super::servers::{Server, answer, file};
use super::{LOGIN, interrupt, project};
use crate::support::Project;

/// Makes `repos/top`, with `repos/sub` as a submodule. Gives a commit that is no longer the newest.
fn repositories(project: &Project) -> String {
    let script = r#"
        commit() { git add -A; git -c user.name=test -c user.email=test@example.org commit -qm test; }
        mkdir -p repos/sub repos/top; cd repos/sub; git init -q
        echo pinned > file; commit
        cd ../top; git init -q
        printf 'one\n$Id$\n' > 'café notes'; echo '#!/bin/sh' > tool; chmod +x tool; ln -s tool link
        echo 'caf* text eol=crlf ident filter=shout export-ignore' > .gitattributes
        git -c protocol.file.allow=always submodule -q add ../sub deps/sub; commit; git rev-parse HEAD
        echo later > later; commit
        cd ../sub; echo later > file; commit"#;
    project.sh(script)
}

fn define(project: &Project, url: &str, commit: &str, more: &str) {
    project.define(&format!(r#"default = fetch_git("repo", url = "{url}", commit = "{commit}", {more})"#));
}

#[test]
fn the_files_are_the_commits_whatever_the_users_settings() {
    let project = project();
    let commit = repositories(&project);
    project.write_program("hooks/reference-transaction", "#!/bin/sh\nexit 1\n");
    // With protocol 0, the server refuses a commit that no ref names.
    let hooks = project.path("hooks");
    let settings =
        "[protocol]\nversion = 0\n[filter \"shout\"]\nsmudge = tr a-z A-Z\n[core]\nautocrlf = true";
    project.write("gitconfig", &format!("{settings}\nhooksPath = {}\n", hooks.display()));
    define(&project, project.path("repos/top").to_str().unwrap(), &commit, "");

    let report = project.realize(&["--offline"]);
    assert_eq!(report.names(), [".gitattributes", ".gitmodules", "café notes", "deps", "link", "tool"]);
    assert_eq!(report.text("café notes"), "one\n$Id$");
    assert_eq!(report.text("deps/sub/file"), "pinned");
    assert_eq!(project.sh("cd result; test -x tool; readlink link; ls -A deps/sub"), "tool\nfile");

    let odd = project.with_store("second").with_variable("GIT_CONFIG_GLOBAL", project.path("gitconfig"));
    let odd = odd.with_variable("GIT_OBJECT_DIRECTORY", project.path("absent"));
    assert_eq!(odd.realize(&[]).field("digest"), report.field("digest"));
}

#[test]
fn submodules_can_be_left_out() {
    let project = project();
    let commit = repositories(&project);
    project.sh("rm -rf repos/sub");
    let url = format!("file://{}", project.path("repos/top").display());
    define(&project, &url, &commit, "");
    project.refused(1, &["submodule `deps/sub`"]);
    define(&project, &url, &commit, "submodules = False");
    assert_eq!(project.realize(&[]).path().join("deps/sub").read_dir().unwrap().count(), 0);
}

#[test]
fn a_plain_web_server_with_a_login_and_a_bad_moment_will_do() {
    let project = project();
    let commit = repositories(&project);
    project.sh("for it in top sub; do git clone -q --bare repos/$it www/$it; git -C www/$it update-server-info; done");
    let www = project.path("www");
    let server = Server::new(move |request| match request.header("authorization") {
        _ if request.path.starts_with("/top/info/refs") && request.repeats == 0 => answer(503, "", ""),
        Some(LOGIN) => file(&www, request),
        _ => answer(401, "WWW-Authenticate: Basic realm=\"test\"\r\n", ""),
    });
    define(&project, &format!("http://bob:sesame@{}/sub", server.host), &commit, "");
    assert!(!project.refused(1, &["Authentication failed"]).stderr.contains("sesame"));
    define(&project, &format!("http://ann:sesame@{}/top", server.host), &commit, "");
    project.engine(&["realize", "--offline"]).expect(1).saying(&["--offline"]);
    assert_eq!(project.realize(&[]).text("deps/sub/file"), "pinned");
    assert_eq!(project.sh(r#"grep -rl sesame "$ENGINE_STORE" || true"#), "");
}

#[test]
fn the_commit_must_be_a_full_id_that_exists() {
    let project = project();
    repositories(&project);
    let url = project.path("repos/top").display().to_string();
    define(&project, &url, "main", "");
    project.refused(2, &["full commit id", "git ls-remote", "engine.star:1"]);
    define(&project, &url, &"1".repeat(40), "");
    project.refused(1, &["no such commit"]);
}

#[test]
fn ctrl_c_ends_git() {
    let (project, server) = (project(), Server::stalling(|_| Vec::new()));
    define(&project, &format!("{}/top", server.address), &"1".repeat(40), "");
    interrupt(&project, &server);
}
