//! A script that runs here while its steps run on a cluster, and the steps of a stage that is sent whole.

use super::assert_same;
use super::casd::Casd;
use crate::support::{Done, Project, Report, is_sleeping, wait_for};

/// It changes its folders in every way before it compiles.
const DEFINITION: &str = r#"
    default = derivation("k", src = source("s"), tools = host_tools("cc", "make"), steps = ["gen.sh"], script = """
        rm first/v.h; rm -r was-a-folder; echo '#define W 3' > was-a-folder
        mkdir -m 700 made; ln -s ../second made/link; echo '#define T 4' > /tmp/t.h; chmod 600 /tmp/t.h
        ./gen.sh > made/g.h
        cd made
        make -j$JOBS -f ../Makefile VPATH=..
        cc a.o b.o c.o -o $out/program
        $out/program > $out/said
    """)
"#;

fn project() -> Project {
    let project = Project::defined(DEFINITION);
    project.write("s/Makefile", "CFLAGS = -g -Wall -I../first -Ilink -I. -I.. -I/tmp\nall: a.o b.o c.o\n");
    project.write("s/first/v.h", "#define V 1\n");
    project.write("s/second/v.h", "#define V 2\n");
    project.write("s/was-a-folder/file", "");
    project.write_program("s/gen.sh", "#!/bin/sh\necho '#define G 5'\n");
    let includes = "#include <v.h>\n#include <was-a-folder>\n#include <t.h>\n#include <g.h>\n";
    project.write("s/a.c", &format!("{includes}int a(void) {{ int unused; return V * W * T * G; }}\n"));
    project.write("s/b.c", "int b(void) { return 1; }\n");
    project.write(
        "s/c.c",
        "#include <stdio.h>\nint a(void), b(void);\nint main(void) { printf(\"%d\", a() + b()); }\n",
    );
    project
}

fn remote(report: &Report) -> u64 {
    report.field("steps")["k"]["remote"].as_u64().unwrap()
}

#[test]
fn steps_give_the_same_there() {
    let project = project();
    let casd = Casd::executor(&project, &[]);
    let client = casd.client(&project, "client").with_variable("ENGINE_REMOTE_STEPS", "1");
    let (here, there) = (project.realize(&[]), client.realize(&["-v"]));
    assert_eq!((there.built(), there.text("said")), (vec!["k".to_owned()], "121".to_owned()));
    assert_eq!((there.steps("k"), remote(&there)), ((5, 0), 5), "{}", there.stderr);
    assert_same(&here, &there);
    assert!(client.engine(&["log", "k"]).expect(0).stdout.contains("unused variable"));

    // They are ordinary steps.
    project.write("s/b.c", "int b(void) { return 2; }\n");
    let edited = client.realize(&["--no-executor"]);
    assert_eq!((edited.steps("k"), edited.text("said")), ((2, 3), "122".to_owned()));

    // One that fails there runs again here, for its message.
    project.write("s/Makefile", "all: new.o\n");
    project.write("s/new.c", "not C\n");
    client.refused(1, &["new.c:1", "error"]);
    project.engine(&["realize", "--remote-steps"]).expect(2).saying(&["no executor", "--executor"]);
}

#[test]
fn a_step_that_was_quick_stays_here() {
    let project = Project::defined(
        r#"default = derivation("k", src = source("s"), steps = ["quick", "slow"], script = "./quick; ./slow")"#,
    );
    project.write_program("s/quick", "#!/bin/sh\nread line < input\n");
    project.write_program("s/slow", "#!/bin/sh\nread line < input; sleep 0.3; echo $line > $out/f\n");
    let casd = Casd::executor(&project, &[]);
    let client = casd.client(&project, "client");
    // On a busy machine any step may be slow for once.
    let mut rounds = (0..10).map(|round| {
        project.write("s/input", &format!("{round}\n"));
        remote(&client.realize(&["--remote-steps"]))
    });
    assert_eq!(rounds.next(), Some(2));
    assert_eq!(rounds.find(|it| *it != 2), Some(1));
}

#[test]
fn a_step_that_saw_something_else_there_runs_here() {
    let project = Project::defined(
        r#"default = derivation("k", src = source("s"), tools = host_tools("cc"), script = """
            # A file that has its old size and time is not sent.
            touch -r a.c /tmp/time; sed -i s/1/2/ a.c; touch -r /tmp/time a.c
            cc a.c -o $out/program; $out/program > $out/said
        """)"#,
    );
    project.write("s/a.c", "#include <stdio.h>\nint main(void) { puts(\"1\"); }\n");
    let casd = Casd::executor(&project, &[]);
    let report = casd.client(&project, "client").realize(&["--remote-steps", "-v"]);
    assert_eq!((report.text("said"), remote(&report)), ("2".to_owned(), 0));
    assert!(report.stderr.contains("saw something else"), "{}", report.stderr);
}

/// `count` steps at once, each of which sleeps for these digits and its own number.
fn sleepers(count: usize, seconds: &str) -> Project {
    let project = Project::defined(&format!(
        r#"default = derivation("k", src = source("s"), tools = host_tools("xargs"), steps = ["nap"],
            script = "seq {count} | xargs -P $JOBS -n 1 ./nap")"#
    ));
    project.write_program("s/nap", &format!("#!/bin/sh\nsleep {seconds}$1; echo $1 > $out/$1\n"));
    project
}

#[test]
fn more_steps_run_at_once_than_this_machine_has_jobs() {
    let project = sleepers(3, "918.");
    let casd = Casd::executor(&project, &[]);
    let child = casd.client(&project, "client").start(&["realize", "-j1", "--remote-steps"]);
    let running = || ["918.1", "918.2", "918.3"].map(is_sleeping);
    wait_for(|| running() == [true; 3]);
    project.sh(&format!("kill -INT {}", child.id()));
    Done::of(child).expect(130);
    wait_for(|| running() == [false; 3]);
}

#[test]
fn a_cluster_that_is_lost_costs_a_local_run() {
    let project = sleepers(2, "2.0091");
    let casd = Casd::executor(&project, &[]);
    let child = casd.client(&project, "client").start(&["realize", "--json", "--remote-steps"]);
    wait_for(|| is_sleeping("2.00911"));
    drop(casd);
    let report = Done::of(child).expect(0).saying(&["steps run here for a while"]).report();
    assert_eq!((report.names(), report.steps("k")), (vec!["1".to_owned(), "2".to_owned()], (2, 0)));
}

#[test]
fn a_step_leaves_a_full_queue_for_a_free_slot_here() {
    let project = sleepers(1, "0.");
    let casd = Casd::executor(&project, &[]);
    let busy = project.within("../busy");
    busy.define(r#"default = [derivation("s%d" % n, script = "sleep 919.%d" % n) for n in range(4)]"#);
    let child = casd.client(&busy, "other").start(&["realize"]);
    wait_for(|| ["919.0", "919.1", "919.2", "919.3"].map(is_sleeping) == [true; 4]);
    // This server does not say that an action is queued, so engine waits for ten times its `timeout`.
    project.write("../config/engine/config.toml", "[executor]\ntimeout = 2\nsteps = true\n");
    let report = casd.client(&project, "client").realize(&["-v"]);
    project.sh(&format!("kill -INT {}", child.id()));
    Done::of(child).expect(130);
    assert_eq!((report.text("1"), remote(&report)), ("1".to_owned(), 0));
    assert!(
        report.stderr.contains("queue is long") && !report.stderr.contains("warning"),
        "{}",
        report.stderr
    );
}

#[test]
fn a_stage_that_is_sent_whole_reuses_steps() {
    let project = project();
    let casd = Casd::executor(&project, &[]);
    let client = casd.client(&project, "client");
    assert_eq!(client.realize(&[]).steps("k"), (5, 0));
    for (number, flags) in [(2, &[][..]), (3, &["--no-executor"]), (4, &[])] {
        project.write("s/b.c", &format!("int b(void) {{ return {number}; }}\n"));
        let edited = client.realize(flags);
        assert_eq!((edited.steps("k"), edited.text("said")), ((2, 3), format!("12{number}")));
    }
    assert_eq!(client.realize(&["--rebuild", "k"]).steps("k"), (5, 0));
}

#[test]
fn a_worker_that_has_a_folder_keeps_trees_and_no_steps() {
    let project = project();
    let kept = project.path("../kept");
    std::fs::create_dir(&kept).unwrap();
    let casd = Casd::executor(
        &project,
        &[&format!("--runner-arg=--bind-mount={}:/var/cache/engine", kept.display())],
    );
    let build = |store: &str| {
        let report = casd.client(&project, store).realize(&["--remote-steps", "-v"]);
        assert_eq!((report.text("said"), remote(&report)), ("121".to_owned(), 5), "{}", report.stderr);
    };
    let views = || project.sh("stat -c '%n %i %z' ../kept/mounts/*");
    build("first");
    let before = views();
    build("second");
    assert_eq!(views(), before);
    assert_eq!(casd.client(&project, "whole").realize(&[]).steps("k"), (5, 0));

    // The client has learnt to leave the toolchain out, and now must send it after all.
    project.sh("chmod -R u+w ../kept; rm -r ../kept/*; echo >> s/b.c");
    assert_eq!(casd.client(&project, "whole").realize(&[]).having("remote"), ["k"]);
    project.sh("chmod -R u+w ../kept; rm -r ../kept/mounts; find ../kept -type f -size +1M -exec truncate -s 9 {} +; echo >> s/b.c");
    assert_eq!(casd.client(&project, "whole").realize(&[]).text("said"), "121");
}
