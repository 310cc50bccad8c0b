//! Probes: their answers, what is an error instead, and when they run.

use crate::support::{NOTHING, Project};

/// A project whose default stage holds the value of `seen`, which `text` must set.
fn asking(text: &str) -> Project {
    let project = Project::new();
    ask(&project, text);
    project
}

fn ask(project: &Project, text: &str) {
    let lines: Vec<_> = text.lines().map(str::trim_start).collect();
    project.define(&format!(
        "cc = [host_tools('cc')]\nEMPTY = 'int main(void) {{ return 0; }}'\n{}\n\
         default = derivation('seen', env = {{'SEEN': str(seen)}}, script = 'echo \"$SEEN\" > $out/seen')",
        lines.join("\n")
    ));
}

#[test]
fn compiling_linking_and_running_are_told_apart() {
    let project = asking(
        r##"UNDEFINED = "int missing(void); int main(void) { return missing(); }"
        FAILS = '#include <stdio.h>\nint main(void) { printf("out"); fputs("err", stderr); return 3; }'
        compiled = probe("compiled", UNDEFINED, link = False, tools = cc)
        linked = probe("linked", UNDEFINED, tools = cc)
        built = probe("built", FAILS, tools = cc)
        ran = probe("ran", FAILS, run = True, tools = cc)
        crashed = probe("crashed", "#include <stdlib.h>\nint main(void) { abort(); }", run = True, tools = cc)
        cxx = probe("cxx", "template <class T> T f(T);", language = "c++", link = False, tools = host_tools("c++"))
        seen = [compiled.ok, linked.ok, "missing" in linked.log, built.ok, ran.ok, ran.stdout, "err" in ran.log]
        seen += [crashed.ok, cxx.ok, bool(linked), bool(built)]"##,
    );
    let first = project.realize(&[]);
    assert_eq!(
        first.text("seen"),
        r#"[True, False, True, True, False, "out", True, False, True, False, True]"#
    );
    assert_eq!(project.realize(&[]).built(), NOTHING);
    // A linker's message names a temporary file, and a shell's report of a crash a process.
    assert_eq!(project.with_store("other").realize(&["-j1"]).field("digest"), first.field("digest"));
}

#[test]
fn code_and_flags_stay_text() {
    let project = asking(
        r##"CODE = '#include <stdio.h>\n#include <é.h>\nint main(void) { printf("%s {} `x` \'$HOME %d", TEXT, N); }\r\nEOF'
        flags = ['-DTEXT="a  $(b) $out *"', "-I$HEADERS", "-DEND="]
        text = probe("text", CODE.replace("EOF", "END"), flags = flags, run = True, inputs = {"HEADERS": source("h")}, tools = cc)
        words = probe("words", "#error cc1: out of memory\nKilled", tools = cc)
        seen = "%s|%s" % (text.stdout, words.ok)"##,
    );
    project.write("h/é.h", "#define N 7\n");
    assert_eq!(project.realize(&[]).text("seen"), "a  $(b) $out * {} `x` '$HOME 7|False");
}

#[test]
fn a_fault_of_the_machine_is_an_error_and_is_not_kept() {
    let project = Project::new();
    // Each script stands in for one part of the real compiler, or limits it.
    project.write_program("killed/as", "#!/bin/sh\nkill -9 $$\n");
    project.write_program("small/cc", "#!/bin/bash\nulimit -v 20000\nexec gcc \"$@\"\n");
    for (arguments, words) in [
        ("EMPTY", "host_tools(\"cc\")"),
        ("EMPTY, tools = cc, flags = ['-wrapper', 'no-such-helper']", "no answer"),
        ("EMPTY, tools = cc, flags = '-B$AS/', inputs = {'AS': source('killed')}", "no answer"),
        ("EMPTY, tools = cc, env = {'CC': '/inputs/S/cc'}, inputs = {'S': source('small')}", "no answer"),
        ("EMPTY, tools = cc, link = False, flags = ['-MD', '-MF', '/dev/full']", "No space left"),
        ("'#include <signal.h>\\nint main(void) { raise(SIGKILL); }', run = True, tools = cc", "killed"),
        ("'int main(void) { for (;;); }', run = True, timeout = 1, tools = cc", "timed out"),
    ] {
        for read in ["seen = it.ok", "seen = 1 if it else 0"] {
            ask(&project, &format!("it = probe('it', {arguments})\n{read}"));
            project.refused(1, &["stage `it`", "engine.star:3", words]);
        }
    }
}

#[test]
fn the_first_read_runs_the_others_too_but_their_errors_wait() {
    let probes = "first = probe('first', EMPTY, tools = cc)
        second = probe('second', 'no', tools = cc)
        broken = probe('broken', EMPTY)
        toolless = probe('toolless', EMPTY, tools = host_tools('no-such-compiler'))
        blocked = probe('blocked', EMPTY, tools = cc, inputs = {'X': derivation('heavy', script = 'false')})
        seen = first.ok";
    let project = asking(probes);
    let report = project.realize(&["-j2"]);
    assert_eq!(report.built(), ["first", "second", "seen"]);
    assert_eq!(report.having("skipped"), ["broken"]);
    assert!(!report.stderr.contains("error"), "{}", report.stderr);

    ask(&project, &format!("{probes} and broken.ok"));
    project.with_store("other").refused(1, &["stage `broken` failed"]);
    ask(&project, &format!("{probes} and toolless.ok"));
    project.refused(2, &["no-such-compiler"]);
}

#[test]
fn probes_overlap() {
    let project = asking(
        "waiting = [probe_result(derivation(name, script = 'sleep 120')) for name in ['a', 'b']]
        seen = [it.ok for it in waiting]",
    );
    let mut child = project.start(&["realize", "-j2"]);
    let lines = std::io::BufRead::lines(std::io::BufReader::new(child.stderr.take().unwrap()));
    let started = lines.map(Result::unwrap).filter(|line| line.contains("building")).take(2).count();
    let is_running = child.try_wait().unwrap().is_none();
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!((started, is_running), (2, true));
}

#[test]
fn the_first_flag_set_that_works_is_chosen() {
    let project = asking(
        "CODE = '#if N < 2\\n#error\\n#endif'
        seen = [first_flags('n', ['-fno-such-flag', ['-DN=1'], ['-DN=2', '-O1'], '-DN=3'], CODE, link = False, tools = cc)]
        seen += [first_flags('linker', ['-fuse-ld=mold'], tools = cc)]",
    );
    let report = project.realize(&[]);
    assert_eq!(report.text("seen"), r#"[["-DN=2", "-O1"], None]"#);
    assert_eq!(report.built(), ["linker-1", "n-1", "n-2", "n-3", "n-4", "seen"]);
}

#[test]
fn bad_arguments_are_refused() {
    let project = Project::new();
    for (arguments, words) in [
        ("language = 'rust'", "\"cuda\""),
        ("run = True, link = False", "needs a linked program"),
        ("flags = [source('.')]", "`inputs`"),
        ("script = 'true'", "probe_result"),
        ("libaries = ['m']", "libraries"),
    ] {
        ask(&project, &format!("seen = probe('it', EMPTY, {arguments})"));
        project.refused(2, &["engine.star:3", words]);
    }
}

#[test]
fn a_shared_library_is_loaded_with_all_its_symbols() {
    let project = asking(
        r#"OPEN = "int missing(void); int f(void) { return missing(); }"
        both = cc + [host_tools("python3")]
        linked = probe("linked", OPEN, shared = True, tools = cc)
        open = probe("open", OPEN, shared = True, run = True, tools = both)
        whole = probe("whole", "int n; int f(void) { return n; }", shared = True, run = True, tools = both)
        seen = [linked.ok, open.ok, "undefined symbol: missing" in open.log, whole.ok]"#,
    );
    assert_eq!(project.realize(&[]).text("seen"), "[True, False, True, True]");
    ask(&project, "seen = probe('alone', 'int n;', shared = True, run = True, tools = cc).ok");
    project.refused(1, &["must hold a python3"]);
}

#[test]
fn required_flags_say_why_each_candidate_failed() {
    let project = asking("seen = first_flags('f', ['-fno-such', []], required = True, tools = cc)");
    assert_eq!(project.realize(&[]).text("seen"), "[]");
    ask(&project, "seen = first_flags('f', ['-lone', '-ltwo'], required = True, tools = cc)");
    project.refused(2, &["candidates of `f`", "with -lone:", "cannot find -ltwo", "engine.star:3"]);
}
