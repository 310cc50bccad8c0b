//! Steps need ptrace, which others may want too.

use super::Trial;
use crate::support::{Done, binary};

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
