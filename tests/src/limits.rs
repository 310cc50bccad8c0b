//! Past each limit in `docs/reference/limits.md`, a quick and clear refusal, under a cap on memory and time.

use crate::support::{Done, Project, binary};

/// With 3 GiB of writable memory, and a minute of processor time.
fn capped(project: &Project) -> Done {
    let script = r#"ulimit -d 3145728; ulimit -t 60; exec "$0" realize"#;
    Done::of(project.command("bash").args(["-c", script]).arg(binary()).spawn().unwrap())
}

#[test]
fn a_definition_is_held_to_its_time_memory_and_depth() {
    let nested =
        |open: &str, close: &str| format!("x = {}1{}", open.repeat(1_000_000), close.repeat(1_000_000));
    let cases = [
        (
            "def f():\n  for a in range(1 << 30):\n    for b in range(1 << 30):\n      pass\nf()".to_owned(),
            "ran out of time",
        ),
        (
            "LONG = 'x' * 100000\nx = []\nfor n in range(1 << 30):\n  x.append(LONG + str(n))".to_owned(),
            "1 GiB",
        ),
        ("x = 'x' * 2000000000".to_owned(), "1 GiB"),
        ("x = [0] * 2000000000".to_owned(), "1 GiB"),
        ("def f():\n  x = 'x'\n  for _ in range(60):\n    x += x\nf()".to_owned(), "1 GiB"),
        ("def f(n):\n  return f(n + 1)\nf(0)".to_owned(), "call stack"),
        (nested("(", ")"), "nested"),
        (nested("-", ""), "nested"),
        (format!("x = 1{}", " + 1".repeat(1_000_000)), "nested"),
        (format!("# {}", "x".repeat(17 << 20)), "16 MiB"),
        // Of all stages, a stand-in is the quickest to define, so the limit on time does not come first.
        ("[_wait('s') for _ in range(100001)]".to_owned(), "100000 stages"),
    ];
    for (definition, word) in cases {
        let project = Project::new();
        project.write_bytes("engine.star", &definition);
        let done = capped(&project);
        assert!(
            done.status == Some(2) && done.stderr.contains(word) && done.stderr.contains("engine.star"),
            "{definition:.60}: {:?} {:.500}",
            done.status,
            done.stderr
        );
    }
}

#[test]
fn a_definition_that_gets_no_processor_spends_none_of_its_time() {
    let project = Project::defined(
        "print('begun')\n[[0 for _ in range(1000)] for _ in range(1000)]\ndefault = derivation('a', script = '')",
    );
    let script = r#"mkfifo said; "$0" realize 2>said & exec 3<said
        read -r <&3; kill -STOP $!; sleep 11; kill -CONT $!; cat <&3 >&2; wait $!"#;
    Done::of(project.command("bash").args(["-c", script]).arg(binary()).spawn().unwrap()).expect(0);
}

#[test]
fn a_tree_is_held_to_its_depth_and_the_length_of_its_paths() {
    for (name, count, word) in
        [("d".to_owned(), 260, "256 folders deep"), ("n".repeat(200), 30, "3072 bytes")]
    {
        let make = format!("for _ in $(seq {count}); do mkdir {name}; cd {name}; done; touch f");
        let project = Project::defined("default = derivation('a', src = source('s'), script = '')");
        project.sh(&format!("mkdir s; cd s; {make}"));
        capped(&project).expect(2).saying(&[word, "engine.star:1"]);
        project.define(&format!("default = derivation('a', script = 'cd $out; {make}')"));
        capped(&project).expect(1).saying(&[word, "$out"]);
    }
}

#[test]
fn a_tree_of_too_many_files_is_refused_before_any_is_written() {
    let project = Project::defined(
        "default = derivation('a', src = {str(n): source('s') for n in range(2100)}, script = '')",
    );
    project.sh("mkdir s; cd s; seq 2000 | xargs touch");
    capped(&project).expect(1).saying(&["more than 4000000 files", "engine.star:1"]);
}

#[test]
fn a_log_without_end_keeps_its_first_and_last_lines() {
    let project = Project::defined(
        "default = derivation('a', script = 'echo first; head -c 200M /dev/zero | tr \\'\\\\0\\' x; echo; echo last')",
    );
    capped(&project).expect(0);
    let log = project.engine(&["log", "--raw"]).stdout;
    assert!(log.starts_with("first\n") && log.ends_with("\nlast\n") && log.len() < 25 << 20);
}

#[test]
fn a_long_chain_of_stages_is_no_problem() {
    let project = Project::defined(
        r#"
        def chain():
            stage = derivation("s", script = "")
            for n in range(20000):
                stage = derivation("s%d" % n, inputs = {"IN": stage}, script = "")
            return stage
        default = chain()
        "#,
    );
    assert_eq!(project.engine(&["graph", "--format", "dot"]).expect(0).stdout.matches("->").count(), 20000);
}

#[test]
fn a_limit_on_addresses_gives_a_build_or_an_error_that_names_it() {
    let project = Project::defined(
        "default = derivation('a', src = source('s'), env = {'V': option('v', '')}, tools = host_tools('cc', 'make'),
            script = 'make -j$JOBS $(seq -f %g.o 24); cp *.o $out')",
    );
    project.sh("mkdir s; for n in $(seq 24); do echo \"int f$n;\" > s/$n.c; done");
    project.realize(&[]);
    for limit in [2_000_000, 400_000, 200_000, 130_000] {
        let script = format!(r#"ulimit -v {limit}; exec "$0" realize -j12 --set v={limit}"#);
        let done = Done::of(project.command("bash").args(["-c", &script]).arg(binary()).spawn().unwrap());
        let is_clear =
            limit < 2_000_000 && matches!(done.status, Some(1 | 2)) && done.stderr.contains("ulimit -v");
        assert!(done.status == Some(0) || is_clear, "{limit}: {:?} {}", done.status, done.stderr);
    }
}
