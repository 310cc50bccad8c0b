//! Steps that reach a cache before their stage has a result.

use super::Team;
use crate::support::{Project, is_sleeping, wait_for};

/// It compiles `a.c` and `b.c`, runs `between`, and compiles `c.c`.
fn team(between: &str) -> Team {
    let script = format!("cc -c a.c; cc -c b.c; {between}; cc -c c.c; cp *.o $out");
    let stage = format!(
        "default = derivation('t', src = source('s'), tools = host_tools('cc'), script = '{script}')"
    );
    let team = Team::new(Project::defined(&stage));
    for name in ["a", "b", "c"] {
        team.write(&format!("s/{name}.c"), &format!("int {name} = 1;\n"));
    }
    team
}

#[test]
fn after_a_kill_another_machine_goes_on_from_there() {
    // Only the first run is told to use one job.
    let team = team("[ $JOBS != 1 ] || sleep 919.1");
    let mut child = team.writer().start(&["realize", "--push", "-j1"]);
    wait_for(|| is_sleeping("919.1"));
    wait_for(|| team.reader().realize(&["-j2"]).steps("t") == (1, 2));
    child.kill().unwrap();
    child.wait().unwrap();

    let resumed = team.reader().realize(&["-j2"]);
    assert_eq!(resumed.steps("t"), (1, 2));
    assert_eq!(resumed.field("digest"), team.with_store("empty").realize(&["-j2"]).field("digest"));
    let stranger = team.engine(&["key", "generate", "../stranger"]).stdout;
    assert_eq!(team.reader().with_variable("ENGINE_TRUST", stranger).realize(&["-j2"]).steps("t"), (3, 0));
}

#[test]
fn the_steps_of_failed_runs_serve_after_an_edit() {
    let team = team("test -e ready");
    team.writer().engine(&["realize", "--push"]).expect(1);
    team.write("s/b.c", "int b = 2;\n");
    team.writer().with_store("second").engine(&["realize", "--push"]).expect(1);

    team.write("s/ready", "");
    let mended = team.reader().realize(&[]);
    assert_eq!(mended.steps("t"), (1, 2));
    assert_eq!(mended.field("digest"), team.with_store("empty").realize(&[]).field("digest"));

    team.with_variable("CACHE", &team.cache).sh(r#"rm -r "$CACHE"/v1/objects"#);
    assert_eq!(team.reader().realize(&[]).steps("t"), (3, 0));
}
