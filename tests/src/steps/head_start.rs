//! Ninja's first compiles are replayed before it starts, and it then does what it would have done after them.

use super::Trial;
use crate::support::Report;

const RULES: &str = "
flags = -O1
rule cc
  command = gcc $flags -MD -MF $out.d $
      -c $in -o ${out}
  depfile = $out.d
  deps = gcc
  description = compiling $in
rule run
  command = $line
";

const EDGES: &str = "
include rules.ninja
# A comment.
build ready: phony || .
build a.o: cc ./lib/../a.c || ready
build b.o: cc b.c
  unused = $flags -DWORD=$ 1
  flags = -O2
build spare.o: cc spare.c
build all.o: run a.o b.o
  line = ld -r a.o b.o -o all.o
default all.o
";

fn trial(script: &str) -> Trial {
    let trial = Trial::new();
    trial.write("s/rules.ninja", RULES);
    trial.write("s/build.ninja", EDGES);
    trial.write("s/a.h", "#define A 1\n");
    trial.write("s/a.c", "#include <stddef.h>\n#include \"a.h\"\nsize_t a = A;\n");
    trial.write("s/b.c", "int b;\n");
    trial.write("s/spare.c", "int spare;\n");
    trial.script(&["gcc", "ld", "ninja"], &format!("{script}; cp *.o $out"));
    trial
}

/// The files whose compiles ninja itself has started.
fn started(report: &Report) -> Vec<&str> {
    let mut files: Vec<_> =
        report.stderr.lines().filter_map(|it| Some(it.split_once("] compiling ")?.1)).collect();
    files.sort();
    files
}

#[test]
fn only_what_has_changed_gets_a_process() {
    let trial = trial("ninja");
    assert_eq!(started(&trial.expect(3, 0)), ["a.c", "b.c"]);
    assert_eq!(started(&trial.expect(0, 3)), [""; 0]);
    trial.write("s/a.h", "#define A 2\n");
    assert_eq!(started(&trial.expect(2, 1)), ["a.c"]);
    trial.write("s/build.ninja", &EDGES.replace("-O2", "-O3 -g"));
    assert_eq!(started(&trial.expect(2, 1)), ["b.c"]);
}

/// From the third build on, the compiles are taken from the record of the last head start.
#[test]
fn a_compile_of_the_last_head_start_is_checked_as_any_other() {
    let trial = trial("mkdir -p first; . ./settings; ninja");
    trial.write("s/build.ninja", &EDGES.replace("-O2", "-Ifirst -include stddef.h"));
    trial.write("s/a.c", "#include <stddef.h>\n#include \"a.h\"\nint a = A;\n");
    trial.write("s/settings", "");
    trial.expect(3, 0);
    let changes = [
        ("s/a.h", "#define A 2\n", &["a.c"][..]),
        ("s/first/stddef.h", "__attribute__((weak)) int shadow;\n", &["b.c"]),
        ("s/settings", "export CPATH=first", &["a.c", "b.c"]),
        ("s/settings", "export CPATH=first; umask 077", &["a.c", "b.c"]),
        ("s/b.o", "in the way", &["b.c"]),
    ];
    for (file, text, compiled) in changes {
        (0..2).for_each(|_| assert_eq!(started(&trial.build(&[])), [""; 0], "before {file}"));
        trial.write(file, text);
        assert_eq!(started(&trial.checked()), compiled, "{file}: {text}");
    }
}

#[test]
fn a_compile_of_the_last_head_start_may_be_lost_or_replaced() {
    let trial = trial("ninja");
    trial.write("s/b.c", "char b[] = \"made at \" __TIME__;\n");
    trial.script(&["gcc", "ld", "ninja"], "unset SOURCE_DATE_EPOCH; ninja; cp *.o $out");
    let object = |flags: &[&str]| std::fs::read(trial.build(flags).path().join("b.o")).unwrap();
    let first = object(&[]);
    assert!(object(&[]) == first && object(&[]) == first);
    std::thread::sleep(std::time::Duration::from_secs(1));
    let second = object(&["--rebuild", "app"]);
    assert!(second != first && object(&[]) == second);
    trial.sh(r#"grep -rl "made at [0-9]" "$ENGINE_STORE/blobs" | xargs rm"#);
    assert_eq!(started(&trial.build(&[])), ["b.c"]);
}

#[test]
fn each_release_of_ninja_takes_the_logs() {
    for release in ["1.10", "1.12", "1.13"] {
        let trial = trial("ninja");
        trial.define(&format!(
            "tools = [host_tools('gcc', 'ld'), pinned_tools('ninja', conda = ['ninja={release}'])]\n\
             default = derivation('app', src = source('s'), tools = tools, script = 'ninja; ninja; cp *.o $out')"
        ));
        trial.build(&[]);
        let report = trial.build(&[]);
        assert_eq!((started(&report), report.steps("app")), (vec![], (0, 3)), "{release}");
    }
}

#[test]
fn a_compile_that_is_not_asked_for_is_not_replayed() {
    let trial = trial("ninja $(cat targets)");
    trial.write("s/targets", "spare.o all.o");
    trial.expect(4, 0);
    trial.write("s/targets", "");
    assert!(!trial.expect(0, 3).path().join("spare.o").exists());
    trial.write("s/targets", "-n spare.o");
    trial.write("s/dry.o", "");
    assert!(!trial.expect(0, 0).path().join("spare.o").exists());
}

#[test]
fn a_later_ninja_knows_the_headers() {
    let trial = trial("ninja; sleep 0.02; echo '#define A 3' > a.h; ninja");
    trial.checked();
    assert_eq!(started(&trial.checked()), ["a.c"]);
}

#[test]
fn a_compile_that_prints_or_waits_or_whose_ninja_is_read_is_left_to_ninja() {
    let trial = trial("ninja");
    trial.write("s/b.c", "#warning mind this\n");
    trial.write("s/build.ninja", &(EDGES.replace("|| .", "made") + "build made: run\n  line = touch made\n"));
    trial.expect(3, 0);
    let report = trial.expect(0, 3);
    assert_eq!(started(&report), ["a.c", "b.c"]);
    assert!(report.stderr.contains("mind this"));

    let trial = self::trial("ninja -j1 > $out/said");
    trial.expect(3, 0);
    assert!(trial.expect(0, 3).text("said").contains("compiling a.c"));
}

#[test]
fn a_header_that_is_written_behind_ninjas_back_makes_the_stage_run_again() {
    let trial = trial("ninja -j1");
    let first = "build first: run\n  line = cp new.h a.h\n";
    trial.write("s/build.ninja", &EDGES.replace("# A comment.\n", first).replace("run a.o", "run first a.o"));
    trial.write("s/new.h", "#define A 1\n");
    // This stores a compile that sees the header as it is at the start.
    trial.script(&["gcc", "ld", "ninja"], "ninja a.o");
    trial.expect(1, 0);
    trial.script(&["gcc", "ld", "ninja"], "ninja -j1; cp *.o $out");
    trial.write("s/new.h", "#define A 2\n");
    assert!(trial.checked().stderr.contains("it runs again, and ninja gets no head start"));
    assert!(!trial.checked().stderr.contains("it runs again"));
}

#[test]
fn so_do_new_build_files_and_a_failure_that_the_script_ignores() {
    let renewed = "build build.ninja: run always\n  line = cp next build.ninja; touch always\n  generator = 1\n\
        build always: phony\n";
    for (more, script) in
        [(renewed, "ninja"), ("default lost\nbuild lost: cc lost.c\n", "ninja || touch x.o")]
    {
        let trial = trial(script);
        trial.expect(3, 0);
        trial.write("s/build.ninja", &[EDGES, more].concat());
        trial.write("s/next", &EDGES.replace("default all.o", "default b.o"));
        let report = trial.checked();
        assert!(report.stderr.contains("it runs again"), "{}", report.stderr);
        assert!(!report.path().join("a.o").exists());
    }
}

#[test]
fn so_does_an_object_that_an_earlier_command_removes() {
    let trial = trial("ninja -j1");
    let first = "build first: run\n  line = rm -f *.o\n";
    trial.write(
        "s/build.ninja",
        &EDGES.replace("# A comment.\n", first).replace("default all.o", "default first a.o"),
    );
    trial.checked();
    let report = trial.checked();
    assert!(
        report.stderr.contains("it runs again") && report.path().join("a.o").exists(),
        "{}",
        report.stderr
    );
}

#[test]
fn a_compile_that_misses_a_folder_which_ninja_will_make_is_left_to_ninja() {
    let trial = trial("ninja");
    let later = "build made/x.h: run all.o\n  line = touch made/x.h\ndefault made/x.h\n";
    trial.write("s/build.ninja", &(EDGES.replace("-O2", "-Imade") + later));
    trial.expect(3, 0);
    let report = trial.expect(0, 3);
    assert_eq!((started(&report), report.stderr.contains("it runs again")), (vec!["b.c"], false));
}
