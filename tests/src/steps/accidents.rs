//! What befalls a run from outside never becomes a result.

use super::Trial;
use crate::support::{Done, is_sleeping, wait_for};

#[test]
fn a_step_whose_child_was_killed_is_not_kept() {
    let trial = Trial::new();
    trial.script(&[], "./gen");
    for signal in ["KILL", "SEGV", "TERM", "XCPU"] {
        trial.generator(&format!("sh -c 'kill -{signal} $$'; echo $? > $out/o"));
        trial.never_kept(&format!("killed by SIG{signal}"));
    }
    trial.generator("yes | head -n 1 > $out/o");
    trial.expect(1, 0);
    trial.expect(0, 1);
}

#[test]
fn a_stage_fails_if_a_process_is_killed_from_outside_though_its_script_goes_on() {
    let trial = Trial::new();
    trial.generator("if sleep $1; then echo yes; else echo no; fi > $out/o");
    for (flags, signal) in
        [("steps=true", libc::SIGKILL), ("steps=false", libc::SIGKILL), ("steps=true", libc::SIGTERM)]
    {
        let length = format!("60.{}{signal}", std::process::id());
        trial.script(&[], &format!("./gen {length}"));
        let engine = trial.start(&["realize", "--set", flags]);
        wait_for(|| is_sleeping(&length));
        let sleeper = crate::support::descendants(engine.id() as i32).pop().unwrap();
        // SAFETY: the call takes two numbers.
        assert_eq!(unsafe { libc::kill(sleeper, signal) }, 0);
        Done::of(engine).expect(1).saying(&["from outside", "run it again"]);
    }

    trial.script(
        &[],
        "sleep 60 & kill -9 $!; wait || true; timeout -s KILL 0.1 sleep 60 || true
        sh -c 'ulimit -t 1; while :; do :; done' || true; sleep 60 & touch $out/o",
    );
    trial.checked();
}

#[test]
fn a_full_disk_fails_the_stage_even_if_its_script_ignores_that() {
    let trial = Trial::new();
    trial.generator("seq 400000 || true");
    let script = r#"
        mkdir -p ../disk; mount -t tmpfs -o size=1G none ../disk; export ENGINE_STORE=$PWD/../disk/store
        echo 0 > s/size; "$ENGINE" realize --no-link --set steps=$STEPS >&2
        echo 20M > s/size
        mount -o remount,size=$(($(df -k --output=used ../disk | tail -1) + 22000))k ../disk
        "$ENGINE" realize --no-link --set steps=$STEPS 2>&1 && exit 1
        mount -o remount,size=1G ../disk
        wc -l < "$("$ENGINE" realize --no-link --set steps=$STEPS)/o""#;
    trial.script(&[], "head -c $(< size) /dev/zero > scratch; ./gen > $out/o; rm scratch");
    for steps in ["true", "false"] {
        let project = trial.with_variable("SCRIPT", script).with_variable("STEPS", steps);
        let said = project.sh(r#"unshare -Urm bash -ec "$SCRIPT""#);
        assert!(said.ends_with("\n400000") && said.contains("engine gc"), "{said}");
    }
}

#[test]
fn a_step_is_told_of_a_write_that_fails() {
    let trial = Trial::new();
    trial.generator("trap '' XFSZ; seq 100000");
    trial.script(&[], "(ulimit -f $(< limit); ./gen > o) || echo $? > $out/status; wc -c < o > $out/size");
    for (limit, size) in [("unlimited", "588895"), ("4", "4096"), ("unlimited", "588895")] {
        trial.write("s/limit", limit);
        assert_eq!(trial.checked().text("size"), size);
    }
}

#[test]
fn steps_that_print_to_one_file_keep_only_their_own_lines() {
    let trial = Trial::new();
    trial.generator("echo $1 a; sleep 0.05; echo $1 b");
    trial.script(&[], "for n in $(< names); do ./gen $n & done > log; wait; sort log > $out/log");
    for names in ["1 2 3", "1 2", "3", "1 2 3"] {
        trial.write("s/names", names);
        assert_eq!(trial.checked().text("log").lines().count(), names.len() + 1);
    }
}
