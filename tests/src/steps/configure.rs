//! A script that Autoconf has written is one step.

use super::Trial;

fn trial(more: &str) -> Trial {
    let trial = Trial::new();
    let checks = "AC_PROG_CC\nAC_CHECK_HEADERS([maybe.h])\nAC_CHECK_FUNCS([puts nonesuch])";
    trial.write(
        "s/configure.ac",
        &format!("AC_INIT([a], [1])\n{checks}\n{more}\nAC_CONFIG_FILES([found])\nAC_OUTPUT\n"),
    );
    trial.write("s/found.in", "@DEFS@\n");
    trial.write("s/a.c", "int a;\n");
    trial.sh("cd s; autoconf; rm -r autom4te.cache");
    // As in an unpacked archive, the folder has a date of its own.
    trial.script(&["cc"], "touch -d @1000000000 .; ./configure CPPFLAGS=-I.; cc -c a.c; cp found a.o $out");
    trial
}

#[test]
fn it_is_replayed_until_something_that_it_saw_changes() {
    let trial = trial("");
    assert!(!trial.expect(2, 0).text("found").contains("MAYBE"));
    trial.write("s/a.c", "int longer;\n");
    trial.expect(1, 1);
    trial.write("s/maybe.h", "");
    assert!(trial.expect(1, 1).text("found").contains("HAVE_MAYBE_H=1"));
    trial.write("s/maybe.h", "#error no\n");
    assert!(!trial.expect(1, 1).text("found").contains("MAYBE"));
}

#[test]
fn one_that_cannot_be_kept_leaves_its_test_compiles_to_be_steps() {
    let trial = trial("cat /proc/uptime");
    assert!(trial.build(&[]).stderr.contains("the step `configure CPPFLAGS=-I.` is not kept"));
    let (run, _) = trial.build(&[]).steps("app");
    assert!(run > 15, "{run}");
    assert_eq!(trial.checked().steps("app").0, 0);
}

#[test]
fn another_script_of_that_name_is_no_step() {
    let trial = Trial::new();
    trial.write_program("s/configure", "#!/bin/sh\necho a > $out/a\n");
    trial.script(&[], "./configure");
    trial.expect(0, 0);
}
