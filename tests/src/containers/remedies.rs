//! Each kind of container: what `engine doctor` says in it, and that the remedy which it names works.

use super::{IMAGE, OPEN, inside};
use crate::support::{Done, Project, binary};

const CHROOT: &[&str] = &["ok  sandbox: a script ran in a chroot", "ok  tracing"];
const NAMESPACES: &[&str] = &["ok  sandbox: a script ran in its own namespaces", "ok  tracing"];
const DOCTOR: &str = "ENGINE_STORE=/tmp/store engine doctor";

#[track_caller]
fn says(done: Done, words: &[&str]) {
    assert!(words.iter().all(|it| done.stdout.contains(it)), "{words:?}: {}{}", done.stdout, done.stderr);
}

#[test]
#[ignore = "needs Docker; scripts/containers runs it"]
fn in_docker() {
    let (project, unfiltered) = (Project::new(), "--security-opt seccomp=unconfined");
    let cases: [(String, &[&str]); 9] = [
        (String::new(), CHROOT),
        (OPEN.into(), NAMESPACES),
        (unfiltered.into(), &["in a chroot, since engine cannot mount /proc"]),
        (
            "--user 1000".into(),
            &["failed  sandbox", "a seccomp profile denies user namespaces", "does not run as root", OPEN],
        ),
        (format!("--user 1000 {unfiltered}"), &["failed  sandbox", "hides parts of its /proc", OPEN]),
        (format!("--user 1000 {OPEN}"), NAMESPACES),
        ("--cap-drop SYS_CHROOT".into(), &["failed  sandbox", "root lacks CAP_SYS_CHROOT"]),
        ("--read-only --tmpfs /tmp".into(), &["failed  store", "noexec"]),
        ("--read-only --tmpfs /tmp:exec".into(), CHROOT),
    ];
    for (flags, words) in cases {
        says(inside(&project, &flags, DOCTOR), words);
    }
    says(inside(&project, "--read-only", DOCTOR), &["failed", "Read-only file system", "ENGINE_STORE"]);
}

#[test]
#[ignore = "needs Docker; scripts/containers runs it"]
fn in_docker_build() {
    let project = Project::defined(
        r#"default = derivation("k", src = source("s"), tools = host_tools("cc"), script = "cc -c a.c; cc -c b.c; cp *.o $out")"#,
    );
    project.write("s/a.c", "int a;");
    project.write("s/b.c", "int b;");
    std::fs::copy(binary(), project.path("engine")).unwrap();
    // The second run finds the store in a lower layer.
    let steps = "COPY . /work\nWORKDIR /work\nRUN ./engine doctor && ./engine realize 2>&1\nRUN echo 'int c;' > s/b.c && ./engine realize 2>&1";
    project.write("Dockerfile", &format!("FROM {IMAGE}\n{steps}\n"));
    let said = project.sh(
        "docker build --network none --no-cache -t engine-test-built . 2>&1; docker rmi engine-test-built",
    );
    assert!(said.contains(CHROOT[0]) && said.contains("1 step run, 1 reused"), "{said}");
}
