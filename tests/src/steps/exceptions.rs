//! Each test tries to break one row of the table in `engine/sandbox/src/step/exceptions.rs`, or to get it applied to a
//! program that only has the name.

use super::Trial;

/// The stage gets the programs in the folder `tool` as a tree of its own, first on `PATH`.
fn with_tools(trial: &Trial, name: &str, script: &str) {
    trial.define(&format!(
        r#"default = derivation({name:?}, src = source("s"), tools = [source("tool"), host_tools("cc")], script = {script:?})"#
    ));
}

#[test]
fn a_script_is_no_step_whatever_its_name() {
    let trial = Trial::new();
    for name in ["cc", "gen-cpp", "run-cmake", "cmake", "x86_64-linux-gnu-gcc", "run-cython"] {
        for folder in ["s", "tool/bin"] {
            trial.write_program(&format!("{folder}/{name}"), "#!/bin/sh\necho $out >> $out/o\n");
        }
        with_tools(&trial, "app", &format!("./{name}; {name}"));
        let report = trial.build(&[]);
        assert_eq!(
            (report.steps("app"), report.text("o")),
            ((0, 0), "/engine/app\n/engine/app".into()),
            "{name}"
        );
    }
}

#[test]
fn machine_code_that_only_has_a_compilers_name_gets_no_exception() {
    let trial = Trial::new();
    trial.write(
        "tool.c",
        r#"
        #include <stdio.h>
        #include <stdlib.h>
        #include <sys/stat.h>
        int main(void) { struct stat f; return stat("f", &f) || !printf("%s %ld", getenv("out"), f.st_size); }
        "#,
    );
    trial.sh("mkdir -p tool/bin; for name in clang cmake; do cc tool.c -o tool/bin/$name; done");
    for program in ["clang", "cmake"] {
        for (name, text) in [("a", "1"), ("a", "22"), ("b", "22")] {
            trial.write("s/f", text);
            with_tools(&trial, name, &format!("{program} > /tmp/o; cp /tmp/o $out"));
            assert_eq!(trial.realize(&[]).text("o"), format!("/engine/{name} {}", text.len()), "{program}");
        }
    }
}

#[test]
fn out() {
    let trial = Trial::new();
    trial.write("s/a.c", "int a;\n");
    trial.write_program("s/wrap", "#!/bin/sh\necho \"[$out]\" > seen\nexec \"$@\"\n");
    trial.write_program("s/own/as", "#!/bin/sh\necho \"[$out]\" > seen\nexec as \"$@\"\n");
    trial.write_program(
        "tool/bin/my-cc",
        "#!/bin/sh\n# engine: compiler\necho \"[$out]\" > seen\nexec cc \"$@\"\n",
    );
    for (command, sees_out) in [
        ("cc", false),
        ("my-cc", false),
        ("cc -wrapper ./wrap", true),
        ("cc -Bown/", true),
        ("COMPILER_PATH=own cc", true),
    ] {
        let reports = ["a", "b"].map(|name| {
            with_tools(&trial, name, &format!("echo [] > seen; {command} -c a.c; cp seen $out"));
            trial.realize(&[])
        });
        let expected = if sees_out { ("[/engine/b]", (1, 0)) } else { ("[]", (0, 1)) };
        assert_eq!((&*reports[1].text("seen"), reports[1].steps("b")), expected, "{command}");
    }
}

#[test]
fn spare_descriptors() {
    let trial = Trial::new();
    trial.write("s/a.c", "int a;\n");
    trial.script(&["cc"], "exec 5>> log 6>&1 7< a.c; cc -c a.c -o $out/a.o");
    trial.expect(1, 0);
    trial.expect(0, 1);
    trial.script(&["cc"], "cc -c -xc /dev/fd/7 -o $out/a.o 7< a.c");
    trial.never_kept("inherited descriptor 7");
    trial.write_program("s/own/as", "#!/bin/sh\ncat <&7 > seen\nexec as \"$@\"\n");
    trial.write_program("s/last/as", "#!/bin/sh\ncat <&7 > seen\n");
    for command in ["cc -Bown/", "COMPILER_PATH=own cc", "PATH=/build/last:$PATH cc"] {
        trial.script(&["cc"], &format!("{command} -c a.c 7< word; cp seen $out"));
        for word in ["one", "two"] {
            trial.write("s/word", word);
            assert_eq!(trial.build(&[]).text("seen"), word, "{command}");
        }
    }
}

#[test]
fn ages() {
    let trial = Trial::new();
    trial.write("s/a.c", "#pragma GCC dependency \"b.h\"\nint a;\n");
    trial.write_program("s/own/as", "#!/bin/bash\ntest 1 -nt 2; echo $? > o\n");
    for script in [
        "touch $v; sleep 0.02; touch $((3 - v)); cc -Bown/ -c -xc /dev/null",
        "cp a.c 1; touch 2; sleep 1.1; touch $v; mv 1 b.c; mv 2 b.h; cc -c b.c 2> o",
        "echo old > 1; ar rcU x.a 1; touch -d @$((v == 1 ? 5 : 4000000000)) 1; ar ruvU x.a 1 > o",
    ] {
        trial.script(&["cc"], &format!("v=$(< version); {script}; cp o $out"));
        let texts = ["1", "2"].map(|version| {
            trial.write("s/version", version);
            trial.checked().text("o")
        });
        assert_ne!(texts[0], texts[1], "the case shows nothing");
    }
}

#[test]
fn tied_times() {
    let trial = Trial::new();
    trial.write(
        "s/build.ninja",
        "
        rule make
          command = echo 'int a;' > $out
        rule cc
          command = /usr/bin/cc -c $in -o $out
        build a.c: make
        build a.o: cc a.c
        ",
    );
    let script = "ninja; ninja > $out/again; echo 'int b;' > b.c; cc -c b.c; [ b.o -nt b.c ]";
    trial.script(&["/usr/bin/cc", "ninja"], script);
    trial.expect(2, 0);
    for _ in 0..5 {
        assert_eq!(trial.build(&[]).text("again"), "ninja: no work to do.");
    }
}

#[test]
fn machine_size() {
    let trial = Trial::new();
    trial.generator("grep -c ^processor /proc/cpuinfo > $out/o");
    trial.script(&[], "./gen");
    trial.never_kept("/proc/cpuinfo");

    trial.write("s/a.c", "int a;\n");
    trial.write_program("s/own/as", "#!/bin/sh\ngrep MemTotal /proc/meminfo > $out/o\n");
    trial.script(&["cc"], "cc -Bown/ -c a.c");
    trial.never_kept("/proc/meminfo");
}

#[test]
fn sizes() {
    let trial = Trial::new();
    for body in [
        "configure_file(f o COPYONLY)",
        "configure_file(f o)",
        "file(COPY f DESTINATION /tmp/b)\nfile(RENAME /tmp/b/f /tmp/b/o)",
        "file(READ f text)\nfile(WRITE /tmp/b/o \"${text}\")",
        "set(mode SI)\nfile(${mode}ZE /build/f n)\nfile(WRITE /tmp/b/o ${n})",
        "execute_process(COMMAND stat -c %s /build/f OUTPUT_FILE /tmp/b/o)",
        "execute_process(COMMAND ${CMAKE_COMMAND} -E cat /build/f OUTPUT_FILE /tmp/b/o)",
        "file(WRITE /tmp/b/o 1)\nconfigure_file(f o COPYONLY)",
    ] {
        trial.lists(body);
        let texts = ["", "1", "22", ""].map(|text| {
            trial.write("s/f", text);
            trial.checked().text("o")
        });
        assert!(texts[0] != texts[1] && texts[1] != texts[2], "{body} shows nothing");
    }
}

#[test]
fn process_list() {
    let trial = Trial::new();
    trial.lists("execute_process(COMMAND absent)\nfile(WRITE /tmp/b/o 1)");
    trial.expect(1, 0);
    trial.expect(0, 1);
    trial.lists("execute_process(COMMAND ls /proc OUTPUT_QUIET)\nfile(WRITE /tmp/b/o 1)");
    trial.never_kept("/proc");
    trial.generator("ls /proc > /dev/null; touch $out/o");
    trial.script(&[], "./gen");
    trial.never_kept("/proc");
}

#[test]
fn host_information() {
    let trial = Trial::new();
    let harmless = "cmake_host_system_information(RESULT n QUERY OS_RELEASE)\nfile(WRITE /tmp/b/o 1)";
    trial.lists(harmless);
    trial.expect(1, 0);
    assert!(!trial.expect(0, 1).stderr.contains("another CPU"));
    for (body, is_tied) in [
        ("cmake_host_system_information(RESULT n QUERY NUMBER_OF_LOGICAL_CORES)", false),
        ("cmake_host_system_information(RESULT n QUERY HAS_SSE2)", true),
        ("set(key HAS_SSE2)\ncmake_host_system_information(RESULT n QUERY ${key})", true),
        ("file(READ /proc/cpuinfo n)", true),
        ("file(READ /proc/cpuinfo n)\nfile(READ /proc/meminfo n)", true),
        ("file(READ /proc/meminfo n)", false),
        ("execute_process(COMMAND cat /proc/cpuinfo OUTPUT_QUIET)", true),
    ] {
        for first in [harmless, "file(WRITE /tmp/b/o 1)"] {
            trial.lists(&format!("{first}\n{body}"));
            trial.never_kept("/proc/cpuinfo");
            assert_eq!(trial.build(&[]).stderr.contains("another CPU"), is_tied, "{first}\n{body}");
        }
    }
}

#[test]
fn own_times() {
    let trial = Trial::new();
    trial.generator("touch a; stat -c %Y a > b");
    trial.script(&[], "./gen; [ $(< b) = $(stat -c %Y a) ]; touch $out/o");
    trial.never_kept("holds the time of /build/");

    // Ninja's log has the times of the recorded run.
    trial.lists(
        "add_custom_command(OUTPUT o COMMAND cp /build/f o DEPENDS f)\nadd_custom_target(t ALL DEPENDS o)",
    );
    trial.script(&["cmake", "ninja"], "cmake -GNinja -S . -B /tmp/b; ninja -C /tmp/b; cp /tmp/b/o $out");
    for (text, counts) in [("1", (1, 0)), ("2", (0, 1))] {
        trial.write("s/f", text);
        assert_eq!(trial.expect(counts.0, counts.1).text("o"), text);
    }
}

#[test]
fn job_flags_and_counts() {
    let trial = Trial::new();
    trial.generator("echo \"$MAKEFLAGS\" $JOBS > $out/o");
    trial.write("s/Makefile", "all:\n\t./gen\n");
    trial.script(&["make"], "JOBS=x make -j$JOBS A=$(< word)");
    trial.write("s/word", "1");
    assert_eq!(trial.build(&["-j2"]).text("o"), "-- A=1 x");
    assert_eq!(trial.build(&["-j3"]).steps("app"), (0, 1));
    trial.write("s/word", "-j2");
    assert_eq!(trial.build(&["-j2"]).text("o"), "-- A=-j2 x");

    trial.script(&[], "MAKEFLAGS= JOBS=$(< word) ./gen");
    for word in ["7", "8"] {
        trial.write("s/word", word);
        assert_eq!(trial.build(&["-j2"]).text("o"), word);
    }
}

#[test]
fn kernel_files() {
    let trial = Trial::new();
    trial.script(&[], "./gen; touch $out/o");
    trial.generator("cat /proc/filesystems /proc/self/status > /dev/null");
    trial.expect(1, 0);
    trial.expect(0, 1);
    for path in
        ["version", "loadavg", "sys/kernel/random/uuid", "self/environ", "self/../uptime", "1/cmdline"]
    {
        trial.generator(&format!("cat /proc/{path} > /dev/null || true"));
        trial.never_kept(&format!("/proc/{path}"));
    }
}

#[test]
fn unread_variables() {
    let trial = Trial::new();
    trial.write("s/a.c", "#include <it.h>\nconst char *a = __DATE__;\nint b = IT;\n");
    trial.write("s/one/it.h", "#define IT 1\n");
    trial.write("s/two/it.h", "#define IT 2\n");
    let compile = |variables: &str| {
        trial.script(&["cc"], &format!("CPATH=one {variables} cc -c a.c; cp a.o $out"));
        let report = trial.build(&[]);
        (report.steps("app").0, std::fs::read(report.path().join("a.o")).unwrap())
    };
    let (_, first) = compile("BUILD_NUMBER=1");
    for variables in ["BUILD_NUMBER=2", "", "PIPELINE_TOKEN=a"] {
        assert_eq!(compile(variables), (0, first.clone()), "{variables}");
    }
    // The driver names neither; only the compiler proper does.
    for variables in ["CPATH=two", "SOURCE_DATE_EPOCH=999999999"] {
        let (runs, object) = compile(variables);
        assert!(runs == 1 && object != first, "{variables}");
    }
    assert_eq!(compile("LD_SOMETHING=1").0, 1);

    // This compile reads /dev/urandom, which has no end.
    for (number, counts) in [(1, (1, 0)), (2, (0, 1))] {
        trial.script(&["cc"], &format!("CPATH=one BUILD_NUMBER={number} cc -flto -c a.c; touch $out/done"));
        assert_eq!(trial.build(&[]).steps("app"), counts);
    }

    // A script can read a variable without naming it.
    trial.write_program(
        "tool/bin/my-cc",
        "#!/bin/sh\n# engine: compiler\nenv | grep ^BUILD_ > seen\nexec cc \"$@\"\n",
    );
    for number in 1..3 {
        with_tools(&trial, "app", &format!("CPATH=one BUILD_NUMBER={number} my-cc -c a.c; cp seen $out"));
        assert_eq!(trial.realize(&[]).text("seen"), format!("BUILD_NUMBER={number}"));
    }
}

#[test]
fn failures() {
    let trial = Trial::new();
    let probe = "if cc -c probe.c 2> said; then echo yes; else echo no $?; fi > $out/o; cat said >> $out/o";
    trial.write("s/probe.c", "#include \"maybe.h\"\n");
    // A stage that fails may have failed for it.
    trial.script(&["cc"], &format!("{probe}; false"));
    trial.refused(1, &[]);
    trial.script(&["cc"], probe);
    trial.expect(1, 0);
    assert!(trial.expect(0, 1).text("o").starts_with("no 1\nprobe.c:1:10: fatal error"));
    trial.write("s/maybe.h", "");
    assert_eq!(trial.expect(1, 0).text("o"), "yes");
    trial.sh("rm s/maybe.h");
    trial.expect(0, 1);

    // With these, it may be the machine that is at fault.
    trial.write("s/probe.c", "#error out of memory\n");
    trial.never_kept("status 1");
    trial.write("s/probe.c", "wrong\n");
    trial.script(&["cc"], "cc -c probe.c 2> /dev/null || true");
    trial.never_kept("status 1");
    trial.generator("echo no >&2; exit 1");
    trial.script(&[], "./gen || true");
    trial.never_kept("status 1");
}
