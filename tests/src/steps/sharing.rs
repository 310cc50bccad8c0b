//! No finished step is wasted: not by another job limit, stage or version, nor by a failure.

use super::Trial;
use crate::support::{Done, is_sleeping, wait_for};

const COMPILE: &str = "for c in *.c; do cc -c $c -o $out/$c.o; done";

fn two_files() -> Trial {
    let trial = Trial::new();
    trial.write("s/a.c", "int a = 1;");
    trial.write("s/b.c", "int b = 1;");
    trial
}

#[test]
fn job_limits_and_stages_share_steps() {
    let trial = two_files();
    trial.write("s/Makefile", "all: a.o b.o\n");
    let script = "make -j$JOBS; cp *.o $out";
    trial.script(&["cc", "make"], script);
    assert_eq!(trial.build(&["-j1"]).steps("app"), (2, 0));
    let parallel = trial.build(&["-j2"]);
    assert_eq!(parallel.steps("app"), (0, 2), "{}", parallel.stderr);
    trial.assert_same(&parallel, &trial.reference());

    trial.define(&trial.read("engine.star").replace(r#""app""#, r#""twin""#));
    let twin = trial.realize(&[]);
    assert_eq!(twin.steps("twin"), (0, 2));
    assert_eq!(twin.field("digest")["twin"], parallel.field("digest")["app"]);
}

#[test]
fn going_back_replays_everything() {
    let trial = two_files();
    trial.script(&["cc"], COMPILE);
    trial.expect(2, 0);
    for version in 2..22 {
        // Each version reads a header of its own, and so has another list of inputs.
        trial.write(&format!("s/{version}.h"), &format!("int a = {version};"));
        trial.write("s/a.c", &format!("#include \"{version}.h\""));
        assert_eq!(trial.build(&[]).steps("app"), (1, 1));
    }
    for text in ["int a = 1;", "#include \"2.h\""] {
        trial.write("s/a.c", text);
        trial.expect(0, 2);
    }
}

#[test]
fn steps_before_a_failure_or_an_interrupt_are_kept() {
    let trial = two_files();
    trial.write("s/c.c", "no C at all");
    trial.script(&["cc"], COMPILE);
    trial.refused(1, &["no C at all"]);
    trial.write("s/c.c", "int c;");
    trial.expect(1, 2);

    trial.write("s/a.c", "int a = 2;");
    trial.generator("echo half > $out/half; sleep $(< /build/pause); echo whole >> $out/half");
    trial.write("s/pause", "903.1");
    trial.script(&["cc"], &format!("{COMPILE}; ./gen"));
    let child = trial.start(&["realize"]);
    wait_for(|| is_sleeping("903.1"));
    // SAFETY: the call takes two numbers, and the child has not been reaped.
    unsafe { libc::kill(child.id() as i32, libc::SIGINT) };
    Done::of(child).expect(130);
    wait_for(|| !is_sleeping("903.1"));
    trial.write("s/pause", "0");
    trial.expect(1, 3);
}

#[test]
fn a_damaged_step_is_a_miss() {
    let trial = Trial::new();
    trial.generator("echo made-$((6 * 7)) > f; echo said-$((6 * 7))");
    trial.script(&[], "./gen > g; cat f g > $out/o");
    trial.expect(1, 0);
    let blob = |text: &str| {
        format!(
            r#"$(find "$ENGINE_STORE/blobs" -type f -size -2 | xargs grep -lx {text} | xargs wc -l | awk '$1 == 1 {{print $2}}')"#
        )
    };
    for damage in [
        format!("f={}; chmod u+w $f; echo made-43 > $f", blob("made-42")),
        format!("f={}; chmod u+w $f; : > $f", blob("said-42")),
        format!("rm {}", blob("made-42")),
        r#"for f in "$ENGINE_STORE"/records/step-1/*; do chmod u+w $f; echo junk > $f; done"#.into(),
    ] {
        println!("{damage}");
        trial.sh(&damage);
        trial.expect(1, 0);
        trial.expect(0, 1);
    }
}
