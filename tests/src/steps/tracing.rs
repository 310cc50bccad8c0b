//! A program cannot tell that engine watches it, and may use ptrace itself.

use super::Trial;
use crate::support::{Done, binary, repository};

/// The program `gen` must print what it does outside: as a step, as none, and with steps off.
fn behaves_as_outside(trial: &Trial, tools: &[&str], command: &str) {
    let expected = trial.within("s").sh(command);
    assert!(!expected.is_empty());
    for steps in ["['gen']", "[]", "False"] {
        for sink in ["> $out/o", "| cat > $out/o"] {
            let script = format!("{{ {command}; }} {sink}");
            trial.define(&format!(
                "default = derivation('app', src = source('s'), tools = [host_tools(it) for it in {tools:?}],
                    steps = {steps}, timeout = 100, script = {script:?})"
            ));
            assert_eq!(
                trial.build(&["--rebuild", "app"]).text("o"),
                expected,
                "{script} with steps = {steps}"
            );
        }
    }
}

#[test]
fn signals_break_off_the_calls_that_they_do_outside_and_no_others() {
    let trial = Trial::new();
    trial.write("s/folder/a", "");
    trial.with_variable("FROM", repository()).sh(r#"cc "$FROM/tests/signals.c" -o s/gen"#);
    // The manual names this limit of aarch64.
    let ignored = if cfg!(target_arch = "aarch64") { "" } else { "ignored" };
    let command = format!("for trial in timer fifo child {ignored} stop; do ./gen $trial; done");
    behaves_as_outside(&trial, &[], &command);
}

#[test]
fn a_step_may_be_sanitized_traced_or_a_tracer() {
    let trial = Trial::new();
    trial.write("main.c", "#include <dirent.h>\nint puts(char *); int main(void) { return closedir(opendir(\".\")) + !puts(\"ok\"); }");
    trial.sh(
        "mkdir s; cc -w -fsanitize=address main.c -o s/checked; cc -w main.c -o s/plain; cp s/checked s/gen",
    );
    behaves_as_outside(&trial, &["cc"], "./gen");
    trial.generator("./checked; strace -fe trace=chdir ./plain 2>&1; strace -o /dev/null ls");
    behaves_as_outside(&trial, &["cc", "strace"], "./gen | grep -v serial");
    trial.sh("cp s/plain s/gen");
    behaves_as_outside(
        &trial,
        &["strace"],
        "cp /usr/bin/strace other; ./other -e trace=chdir ./gen 2>&1; rm other",
    );
}

#[test]
fn the_callers_personality_stays_outside() {
    let trial = Trial::new();
    trial
        .define("default = derivation('app', script = '{ uname -m; cat /proc/self/personality; } > $out/o')");
    let seen = trial.sh(r#"cat "$(setarch linux32 -R "$ENGINE" realize)/o""#);
    assert_eq!(seen, trial.sh("uname -m; echo 00000000"));
}

#[test]
fn a_program_with_a_leak_sanitizer_runs() {
    let trial = Trial::new();
    trial.write("s/main.c", "#include <stdlib.h>\nint main(int count) { return count > 1 && !malloc(7); }");
    trial.script(
        &["cc"],
        "cc -fsanitize=address main.c -o app; ./app
        ./app leak 2> said || grep -o 'detected memory leaks' said > $out/o",
    );
    assert_eq!(trial.expect(1, 0).text("o"), "detected memory leaks");
    trial.expect(0, 1);
}

#[test]
fn under_a_tracer_stages_build_without_steps_and_say_so_once() {
    let trial = Trial::new();
    trial.generator("echo made > $out/o");
    trial.define(
        r#"
        first = derivation(name = "first", src = source("s"), script = "./gen", steps = ["gen"])
        default = derivation(name = "app", src = source("s"), inputs = {"A": first}, script = "./gen", steps = ["gen"])
        "#,
    );
    let mut strace = trial.command("strace");
    strace.args(["-f", "-e", "trace=none", "-o", "/dev/null"]).arg(binary()).args(["realize", "--json"]);
    let report = Done::of(strace.spawn().expect("strace is needed")).expect(0).report();
    assert_eq!(report.text("o"), "made");
    assert_eq!((report.steps("first"), report.steps("app")), ((0, 0), (0, 0)));
    assert_eq!(report.stderr.matches("without steps").count(), 1, "{}", report.stderr);
}
