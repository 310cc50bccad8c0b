//! `engine doctor`.

use super::without_namespaces;
use crate::sharing::Team;
use crate::support::{Project, masks, seen};

#[test]
fn a_sound_machine_and_its_cache_pass() {
    let (team, _masks) = (Team::chain(), masks());
    insta::assert_snapshot!(seen(&team.writer(), &["doctor"]).replace(&team.cache, "CACHE"), @r#"
         ok  store: STORE, with SIZE free
         ok  sandbox: a script ran in its own namespaces
         ok  tracing: a step was recorded, and folders are listed in order
         ok  emulation: stages for aarch64 can run here
         ok  cache: CACHE took a file and gave it back
    exit 0
    "#);
}

#[test]
fn each_fault_comes_with_its_remedy() {
    let team = Team::chain();
    let has = |said: String, words: &[&str]| assert!(words.iter().all(|it| said.contains(it)), "{said}");
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let said = team.reader().engine(&["doctor", "--cache", &format!("http://{closed}")]).expect(1).stdout;
    has(said, &["ok  sandbox", "failed  cache: http://127.0.0.1"]);

    let project = Project::new();
    has(
        without_namespaces(&project, "engine doctor").expect(1).stdout,
        &["failed  sandbox", "max_user_namespaces", "--sandbox weak"],
    );
    has(
        without_namespaces(&project, "engine doctor --sandbox weak").expect(0).stdout,
        &["warning  sandbox", "weak sandbox: a script ran"],
    );
    has(
        project.sh(r#"strace -f -o /dev/null -e trace=none "$ENGINE" doctor"#),
        &["warning  tracing", "SYS_PTRACE"],
    );
    let noexec = r#"mkdir m; unshare -Urm sh -c 'mount -t tmpfs -o noexec none m; ENGINE_STORE=m "$ENGINE" doctor' || true"#;
    has(project.sh(noexec), &["failed  store", "noexec", "ENGINE_STORE"]);
    project.write("../config/engine/config.toml", "sandbox = 'none'");
    has(project.engine(&["doctor"]).expect(1).stdout, &["failed  settings", "config.toml"]);
}
