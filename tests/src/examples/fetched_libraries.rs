//! `examples/fetched-libraries`.

use crate::fetching::servers::Daemon;
use crate::support::Project;

#[test]
fn a_new_version_is_pinned_afresh_and_is_an_error_under_locked() {
    let project = Project::example("fetched-libraries");
    let server = Daemon::start(&project.with_variable("TMPDIR", project.root()), "exec ./publish $PORT");
    let site = format!("--set=site=http://{}", server.host);
    project.realize(&[&site]);
    assert_eq!(project.sh("result/bin/app"), "greeting 1.0, answer 1.0");
    project.sh("echo '// edited' >> app/main.c");
    assert_eq!(project.realize(&[&site, "--locked", "--offline"]).steps("app").0, 1);

    for (old, new, said) in [
        ("greeting-1.0", "greeting-2.0", "greeting 2.0, answer 1.0"),
        ("v1.0", "v2.0", "greeting 2.0, answer 2.0"),
    ] {
        project.sh(&format!("sed -i s/{old}/{new}/ app/CMakeLists.txt"));
        project.engine(&["realize", &site, "--locked"]).expect(2).saying(&["engine.lock has no pin", new]);
        project.realize(&[&site]);
        assert_eq!(project.sh("result/bin/app"), said);
        assert!(project.read("engine.lock").contains(new));
    }
    assert_eq!(
        project.with_store("other").realize(&[&site, "--locked"]).field("digest"),
        project.realize(&[&site]).field("digest")
    );
}
