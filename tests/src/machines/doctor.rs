//! `engine doctor`.

use super::without_namespaces;
use crate::sharing::Team;
use crate::support::{Project, masks, seen};

const LISTENER: &str = r#"
    #include <fcntl.h>
    #include <linux/filter.h>
    #include <linux/seccomp.h>
    #include <sys/prctl.h>
    #include <sys/syscall.h>
    #include <unistd.h>
    int main(int count, char **words) {
        struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
        int flag = SECCOMP_FILTER_FLAG_NEW_LISTENER;
        fcntl(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flag, &(struct sock_fprog){1, &allow}), F_SETFD, 0);
        return execv(words[1], words + 1);
    }
"#;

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
    // As under WSL2, a program around engine has the one seccomp listener.
    project.write("listener.c", LISTENER);
    let said = project.sh(r#"cc listener.c -o listener; ./listener "$ENGINE" doctor"#);
    assert!(!said.contains("PTRACE"), "{said}");
    has(said, &["warning  tracing", "networkingMode=NAT"]);
    let noexec = r#"mkdir m; unshare -Urm sh -c 'mount -t tmpfs -o noexec none m; ENGINE_STORE=m "$ENGINE" doctor' || true"#;
    has(project.sh(noexec), &["failed  store", "noexec", "ENGINE_STORE"]);
    project.write("../config/engine/config.toml", "sandbox = 'none'");
    has(project.engine(&["doctor"]).expect(1).stdout, &["failed  settings", "config.toml"]);
}
