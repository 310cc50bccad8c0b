//! Stages that fail on a cluster, and clusters that fail.

use super::casd::Casd;
use crate::support::{Done, Project, is_sleeping, wait_for};

#[test]
fn a_failure_or_a_timeout_reads_as_it_does_here() {
    let project = Project::defined(
        r#"
        default = derivation("t", script = "echo one; echo two >&2; nonesuch")
        slow = derivation("slow", script = "echo begun; sleep 600", timeout = 1)
        "#,
    );
    let casd = Casd::executor(&project, &[]);
    let client = casd.client(&project, "client");
    let error = |done: Done| done.stderr[done.stderr.find("error:").unwrap()..].to_owned();
    let words = ["exit status 127", "host_tools(\"nonesuch\")"];
    assert_eq!(error(client.refused(1, &words)), error(project.refused(1, &words)));
    assert!(client.engine(&["log"]).stdout.starts_with("one\ntwo\n"));
    client.engine(&["realize", "slow"]).expect(1).saying(&["timed out after 1 s", "begun"]);
}

#[test]
fn a_failure_is_never_kept() {
    let project = Project::defined(r#"default = derivation("t", script = "date +%s%N; false")"#);
    let casd = Casd::executor(&project, &[]);
    let client = casd.client(&project, "client");
    let [first, second] = [(); 2].map(|()| {
        client.refused(1, &["exit status 1"]);
        client.engine(&["log"]).expect(0).stdout
    });
    assert_ne!(first, second);
}

#[test]
fn a_damaged_output_is_refused() {
    let project =
        Project::defined(r#"default = derivation("t", script = "echo $((6 * 7)) is right > $out/f")"#);
    let casd = Casd::executor(&project, &[]);
    casd.client(&project, "first").realize(&[]);
    project.with_variable("CASD", &casd.folder).sh(
        r#"for file in $(find "$CASD/cas/objects" -type f -size 12c | xargs grep -l '42 is right'); do
            chmod u+w $file; echo 43 is wrong > $file
        done"#,
    );
    casd.client(&project, "second").refused(1, &["stage `t`", "damaged"]);
}

#[test]
fn an_executor_that_dies_fails_the_stage() {
    let project = Project::defined(r#"default = derivation("t", script = "sleep 6.0917")"#);
    let casd = Casd::executor(&project, &[]);
    let (url, child) = (casd.url.clone(), casd.client(&project, "client").start(&["realize"]));
    wait_for(|| is_sleeping("6.0917"));
    drop(casd);
    Done::of(child).expect(1).saying(&[&url, "cannot build stage `t`", "refused"]);
}
