//! Answers that other servers give. nginx stands in for them, in front of buildbox-casd.

use super::casd::Casd;
use super::proxy::Proxy;
use crate::sharing::Team;
use crate::support::{Done, Project, is_sleeping, wait_for};

/// casd, but for one method. Gives its address too.
fn but_for(project: &Project, casd: &Casd, method: &str, instead: &str) -> (Proxy, String) {
    let server = format!("location / {{ grpc_pass {}; }} location ~ /{method}$ {{ {instead} }}", casd.url);
    let proxy = Proxy::start(&project.within("../proxy"), "", &server);
    let url = format!("grpc://127.0.0.1:{}", proxy.port);
    (proxy, url)
}

fn refusal(code: u8, message: &str) -> String {
    format!(
        "default_type application/grpc; add_header grpc-status {code}; add_header grpc-message '{message}'; return 200;"
    )
}

#[test]
fn a_push_that_is_taken_and_not_kept_fails() {
    let team = Team::chain();
    let casd = Casd::cache(&team, &[]);
    let elsewhere = Casd::cache(&team, &[]);
    let (_proxy, url) = but_for(&team, &casd, "UpdateActionResult", &format!("grpc_pass {};", elsewhere.url));
    team.engine(&["push", "--cache", &url, "--key", "../secret"])
        .expect(1)
        .saying(&["did not keep it", "read-only"]);
}

#[test]
fn a_refused_action_gets_the_hint_for_its_cause() {
    let project = Project::defined("default = derivation('t', script = 'true', timeout = 3600)");
    let casd = Casd::executor(&project, &[]);
    for (code, message, hint) in [
        (3, "the timeout is above the limit", "lower the stage's `timeout`"),
        (3, "no executor has this architecture", "`--platform`"),
        (9, "no workers serve that queue", "`--platform`"),
    ] {
        let (_proxy, url) = but_for(&project, &casd, "Execute", &refusal(code, message));
        let done = project.engine(&["realize", "--executor", &url]).expect(1).saying(&[message, hint]);
        assert!(!done.stderr.contains("check the instance name"), "{}", done.stderr);
    }
}

#[test]
fn a_stage_that_is_not_cancelled_is_named() {
    let project = Project::defined("default = derivation('t', script = 'sleep 9.0919')");
    let casd = Casd::executor(&project, &[]);
    let (_proxy, url) = but_for(&project, &casd, "CancelOperation", &refusal(12, "not implemented"));
    let child = project.start(&["realize", "--executor", &url]);
    wait_for(|| is_sleeping("9.0919"));
    project.sh(&format!("kill -INT {}", child.id()));
    Done::of(child).expect(130).saying(&["did not cancel stage `t`"]);
}
