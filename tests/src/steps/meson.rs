//! Meson's set-up is one step.

use super::Trial;

fn trial(more: &str) -> Trial {
    let trial = Trial::new();
    let lines = [
        "project('app', 'c')",
        "cc = meson.get_compiler('c')",
        "found = configuration_data()",
        "found.set('MAYBE', cc.check_header('maybe.h', include_directories: include_directories('.')))",
        "found.set('NONESUCH', cc.has_function('nonesuch'))",
        more,
        "configure_file(output: 'found', configuration: found, install_dir: '.')",
        "shared_library('app', 'a.c', 'b.c', install: true, install_dir: '.')\n",
    ];
    trial.write("s/meson.build", &lines.join("\n"));
    trial.write("s/a.c", "int a;\n");
    trial.write("s/b.c", "int b;\n");
    trial.script(&["cc", "meson", "ninja"], "meson setup /tmp/b --prefix $out; meson install -C /tmp/b");
    trial
}

#[test]
fn it_is_replayed_until_something_that_it_saw_changes() {
    let trial = trial("");
    assert!(trial.expect(4, 0).text("found").contains("#undef MAYBE"));
    trial.write("s/a.c", "int longer;\n");
    let report = trial.expect(2, 2);
    assert!(!report.stderr.contains("b.c.o"), "ninja has had no head start: {}", report.stderr);
    trial.write("s/maybe.h", "");
    assert!(trial.expect(1, 3).text("found").contains("#define MAYBE"));
    trial.engine(&["verify"]).expect(0);
}

#[test]
fn a_size_counts_if_the_project_may_ask_for_one() {
    let trial = trial("found.set('SIZE', import('fs').size ('a.c'))");
    assert!(trial.expect(4, 0).text("found").contains("SIZE 7"));
    trial.write("s/a.c", "int longer;\n");
    assert!(trial.expect(3, 1).text("found").contains("SIZE 12"));
}
