//! Steps start only when their memory is free, and a long stage tells how far it is.
//!
//! Files stand in for the control group here, since a real one needs root. `containers::memory` has a real one.

use std::process::Child;

use crate::sharing::Team;
use crate::support::{Done, Project, descendants, is_sleeping, wait_for};

/// Each step holds its megabytes while it sleeps. The log shows when it starts and ends.
const DEFINITION: &str = r#"
    default = derivation("k", src = source("s"), tools = host_tools("python3"), steps = ["hold.py"], memory_per_job = option("each", "") or None,
        script = 'while read -r words; do python3 hold.py $words < /dev/null & sleep 0.3; done < list; wait; touch $out/done')
"#;
const HOLD: &str = r#"
    import os, sys
    megabytes, seconds, name = sys.argv[1:]
    open("input").read()
    print("start", name, flush=True)
    held = b"x" * (int(megabytes) << 20)
    os.system(f"sleep {seconds}")
    print("end", name)
"#;

fn project(list: &str) -> Project {
    let project = Project::defined(DEFINITION);
    project.write("s/hold.py", HOLD);
    project.write("s/list", list);
    project.write("s/input", "");
    project
}

/// It has so many megabytes free, whatever its steps use.
fn start_in_group(project: &Project, megabytes: u64, flags: &[&str]) -> Child {
    for (file, text) in [("memory.max", megabytes << 20), ("memory/memory.limit_in_bytes", megabytes << 20)] {
        project.write(&format!("../group/{file}"), &text.to_string());
    }
    count_kills(project, 0);
    let mut command = project.command("bwrap");
    command
        .args(["--dev-bind", "/", "/", "--bind", "../group", "/sys/fs/cgroup"])
        .arg(crate::support::binary());
    command.args(["realize", "--json", "-j4"]).args(flags).spawn().unwrap()
}

fn count_kills(project: &Project, count: u32) {
    for file in ["memory.events", "memory/memory.oom_control"] {
        project.write(&format!("../group/{file}"), &format!("oom_kill {count}\n"));
    }
}

fn log(project: &Project) -> String {
    project.engine(&["log", "k"]).expect(0).stdout.replace('\n', ", ")
}

#[test]
fn steps_wait_for_room_and_the_longest_goes_first() {
    let team = Team::new(project("100 3 a\n100 0.1 short\n100 2 long\n"));
    team.push();
    // What the steps cost comes from the cache.
    let reader = team.reader();
    reader.write("s/input", "changed");
    assert_eq!(Done::of(start_in_group(&reader, 60, &[])).expect(0).report().steps("k"), (3, 0));
    assert_eq!(log(&reader), "start a, end a, start long, end long, start short, end short, ");

    // A step that nothing is known of would not fit.
    reader.write("s/input", "again");
    Done::of(start_in_group(&reader, 400, &[])).expect(0);
    assert!(log(&reader).ends_with("end a, ") || log(&reader).ends_with("end long, "), "{}", log(&reader));
    assert!(!log(&reader).starts_with("start a, end a"), "{}", log(&reader));
}

#[test]
fn with_no_history_a_step_waits_unless_the_stage_has_its_own_figure() {
    let project = project("1 3 a\n1 0 b\n");
    Done::of(start_in_group(&project, 600, &[])).expect(0);
    assert_eq!(log(&project), "start a, end a, start b, end b, ");
    let other = project.with_store("other");
    Done::of(start_in_group(&other, 600, &["--set", "each=100M"])).expect(0);
    assert!(other.engine(&["log", "k", "--set", "each=100M"]).expect(0).stdout.ends_with("end a\n"));
}

#[test]
fn a_step_that_is_killed_for_memory_runs_again_unless_it_was_alone() {
    let kill = |project: &Project, child: &Child, seconds: &str| {
        wait_for(|| is_sleeping(seconds));
        count_kills(project, 1);
        let line = |id: &i32| std::fs::read_to_string(format!("/proc/{id}/cmdline")).unwrap_or_default();
        let is_victim = |id: &i32| line(id).contains("hold.py\0") && line(id).contains(seconds);
        let victim = descendants(child.id() as i32).into_iter().find(is_victim).unwrap();
        project.sh(&format!("kill -KILL {victim}"));
    };
    let crowded = project("1 3.0071 first\n1 3.0072 second\n");
    let child = start_in_group(&crowded, 1200, &[]);
    kill(&crowded, &child, "3.0072");
    let report = Done::of(child).expect(0).saying(&["lack of memory", "starts again"]).report();
    assert_eq!(
        (report.steps("k"), log(&crowded)),
        ((3, 1), "start first, end first, start second, end second, ".into())
    );

    let alone = project("1 3.0073 only\n");
    let child = start_in_group(&alone, 1200, &[]);
    kill(&alone, &child, "3.0073");
    assert!(!Done::of(child).expect(1).saying(&["SIGKILL", "memory"]).stderr.contains("starts again"));
}

#[test]
fn when_the_memory_fills_the_last_step_makes_room() {
    let project = project("100 4.0074 first\n100 4.0075 second\n");
    let child = start_in_group(&project, 1200, &[]);
    wait_for(|| is_sleeping("4.0074") && is_sleeping("4.0075"));
    for file in ["memory.current", "memory/memory.usage_in_bytes"] {
        project.write(&format!("../group/{file}"), &(1199 << 20).to_string());
    }
    assert_eq!(Done::of(child).expect(0).saying(&["starts again"]).report().steps("k"), (3, 1));
    assert_eq!(log(&project), "start first, end first, start second, end second, ");
}

#[test]
fn a_log_tells_how_far_a_long_stage_is() {
    let project = project("1 0 a\n1 15 b\n");
    assert!(project.realize(&[]).stderr.contains("1 step done, 1 running\n"));
    project.write("s/input", "changed");
    let told = project.realize(&[]).stderr;
    assert!(told.contains("1 of 2 steps done, 1 running, about ") && told.contains("seconds left"), "{told}");
}
