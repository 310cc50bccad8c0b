//! One job budget for all stages, and jobs that fit in memory.

use crate::support::{Project, Report};

/// Each recipe writes the time at its start and at its end.
const MAKEFILE: &str = "all: 1 2 3 4\n1 2 3 4:\n\t@echo $$(date +%s%N) 1 >> $$out/$@; sleep 0.3; echo $$(date +%s%N) -1 >> $$out/$@\n";

/// Three stages that each run the makefile.
fn three_makes(tools: &str, script: &str, more: &str) -> Project {
    let project = Project::defined(&format!(
        r#"
        tools = {tools}
        default = [derivation(name, {script:?}, src = source("s"), tools = tools, {more}) for name in ["a", "b", "c"]]
        "#
    ));
    project.write("s/Makefile", MAKEFILE);
    project
}

/// The most recipes that ran at one time.
fn peak(report: &Report) -> i64 {
    let mut events = Vec::new();
    for folder in report.json["outputs"].as_object().unwrap().values() {
        for name in 1..=4 {
            let text = std::fs::read_to_string(format!("{}/{name}", folder.as_str().unwrap())).unwrap();
            let pairs = text.lines().filter_map(|line| line.split_once(' '));
            events.extend(
                pairs.map(|(time, change)| (time.parse::<u64>().unwrap(), change.parse::<i64>().unwrap())),
            );
        }
    }
    events.sort();
    let running = events.iter().scan(0, |running, (_, change)| {
        *running += change;
        Some(*running)
    });
    running.max().unwrap()
}

#[test]
fn makes_with_their_own_job_counts_share_the_budget() {
    let project = three_makes(r#"host_tools("make")"#, "make -j$JOBS", "");
    assert!((2..=4).contains(&peak(&project.realize(&["-j4"]))));
    assert_eq!(peak(&project.with_store("one").realize(&["-j1"])), 1);
    assert!(peak(&project.with_store("alone").realize(&["-j4", "a"])) > 1, "one stage may use it all");
}

#[test]
fn a_make_inside_a_make_does_not_wait_for_ever() {
    let project = three_makes(r#"host_tools("make")"#, "make -j8 -f outer", "");
    project.write("s/outer", "all:\n\t$(MAKE)\n");
    assert!(peak(&project.realize(&["-j2"])) <= 2);
}

#[test]
fn a_new_make_takes_its_jobs_from_the_jobserver() {
    let project = three_makes(r#"pinned_tools("make", conda = ["make>=4.4"])"#, "make", "steps = False");
    assert!((2..=4).contains(&peak(&project.realize(&["-j4"]))));
    project.write("s/again", "");
    assert!(peak(&project.realize(&["-j4", "a"])) > 1, "plain `make` is parallel");
}

#[test]
fn stages_without_steps_get_a_share_in_their_variables() {
    let project = Project::defined(
        r#"
        script = "sleep 1; echo $JOBS $MAX_JOBS $CMAKE_BUILD_PARALLEL_LEVEL ${MAKEFLAGS-none} > $out/jobs"
        a = derivation("a", script, steps = False)
        b = derivation("b", script, steps = False)
        own = derivation("own", script, env = {"MAX_JOBS": "3"})
        "#,
    );
    project.realize(&["-j8", "a", "b"]);
    assert_eq!(project.read("result-a/jobs"), "4 4 4 none\n");
    assert_eq!(project.realize(&["-j8", "own"]).text("jobs"), "8 3 8 none");
}

#[test]
fn stages_that_do_not_fit_in_memory_together_take_turns() {
    let project = three_makes(r#"host_tools("make")"#, "make -j$JOBS", r#"memory_per_job = "999T""#);
    assert_eq!(peak(&project.realize(&["-j4"])), 1);
}

#[test]
fn a_stage_that_lacks_memory_names_the_setting() {
    let project = Project::defined(
        r#"
        killed = derivation("killed", "bash -c 'kill -9 $$'")
        refused = derivation("refused", "ulimit -v 50000; dd if=/dev/zero of=/dev/null bs=1G count=1")
        "#,
    );
    project.engine(&["realize", "killed"]).expect(1).saying(&["lack of memory", "`memory_per_job`"]);
    project.engine(&["realize", "refused"]).expect(1).saying(&["ran out of memory", "`memory_per_job`"]);
}
