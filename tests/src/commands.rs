//! The command line: names, flags, links, and what the user sees.

use crate::support::{Done, NOTHING, Project, is_sleeping, masks, seen, wait_for};

fn pair() -> Project {
    let project = Project::defined(
        r#"
        word = option("word", "hi", env = "WORD", help = "What to say")
        first = derivation(name = "one", env = {"WORD": word}, script = "echo saying; echo $WORD > $out/f")
        default = derivation(name = "two", inputs = {"ONE": first}, script = "mkdir $out/d; cp $ONE/f $out/d")
        both = {"a": first, "b": default}
        "#,
    );
    project.write("sub/keep", "");
    project
}

#[test]
fn a_run_says_what_it_did_and_why() {
    let (project, _masks) = (pair(), masks());
    insta::assert_snapshot!(seen(&project, &["realize", "-v"]), @r#"
     building  one
    one> saying
        built  one TIME
     building  two
        built  two TIME
         done  critical path TIME: one TIME, two TIME
    STORE/outputs/HASH
    exit 0
    "#);
    insta::assert_snapshot!(seen(&project, &["realize", "--dry-run", "--set", "word=ho"]), @r#"
     to build  one          $WORD changed
    may build  two
    exit 0
    "#);
    insta::assert_snapshot!(seen(&project, &["realize"]), @r#"
       reused  one
       reused  two
    STORE/outputs/HASH
    exit 0
    "#);
    insta::assert_snapshot!(seen(&project, &["list"]), @r#"
    Stages:
      one  derivation  engine.star:2
      two  derivation  engine.star:3
    Variables:
      first    one
      default  two
      both     one, two
    Options:
      word=hi  $WORD  What to say
    exit 0
    "#);
    insta::assert_snapshot!(seen(&project, &["log", "one"]), @r#"
    saying
    exit 0
    "#);
    insta::assert_snapshot!(seen(&project, &["realize", "frist"]), @r#"
    error: PROJECT/engine.star has no stage `frist`
    hint: did you mean `first`?
    hint: `engine list` shows the stages
    exit 2
    "#);
}

#[test]
fn a_failure_shows_its_log_its_line_and_a_hint() {
    let project =
        Project::defined("\n\ndefault = derivation(name = \"kernels\", script = \"echo start\\nnvcc k.cu\")");
    let _masks = masks();
    insta::assert_snapshot!(seen(&project, &["realize"]), @r#"
     building  kernels
       failed  kernels TIME
    error: stage `kernels` failed with exit status 127
      --> engine.star:2
       | start
       | /inputs/.script: line 2: nvcc: command not found
    hint: `nvcc` is not among this stage's tools; put cuda_tools() in `tools`
    hint: `engine log kernels` shows the whole log; `engine shell kernels` opens its sandbox
    exit 1
    "#);
    assert!(project.engine(&["log"]).expect(0).stdout.starts_with("start\n"));
}

#[test]
fn show_gives_the_key_that_realize_uses() {
    let project = pair();
    let show = || project.engine(&["show"]).expect(0).report().json;
    assert!(show()["key"].is_null() && show()["arguments"]["inputs"]["ONE"] == "stage `one`");
    let report = project.realize(&[]);
    assert_eq!(show()["key"], report.field("key")["two"]);
    assert_eq!(show()["ingredients"]["tree"]["/engine/one"], report.field("digest")["one"]);
}

#[test]
fn every_way_to_name_a_stage() {
    let project = pair();
    project.realize(&[]);
    let above = project.within("..");
    for (place, def, name) in [
        (&project.within("sub"), "first", "one"),
        (&project, "one", "one"),
        (&project, ".", "two"),
        (&above, "project", "two"),
        (&above, "project:first", "one"),
        (&above, "project/engine.star", "two"),
        (&above, "project/engine.star:one", "one"),
    ] {
        let report = place.realize(&[def, "--no-link"]);
        assert!(report.json["outputs"][name].is_string() && report.built().is_empty(), "{def}");
    }
    above.refused(2, &["there is no engine.star"]);
    project.engine(&["realize", "word"]).expect(2).saying(&["of type string"]);
}

#[test]
fn links_and_copies_replace_nothing_of_the_users() {
    let project = pair();
    project.write("result", "mine");
    project.write("dist/two/d/old", "kept");
    project.engine(&["realize"]).expect(0).saying(&["not engine's link"]);
    project.realize(&["both", "--out", "dist"]);
    project.realize(&["both", "--out", "dist", "--set", "word=ho"]);
    assert_eq!(
        project.sh("cat result result-one/f result-two/d/f dist/one/f dist/two/d/*"),
        "mineho\nho\nho\nho\nkept"
    );
    assert_eq!(project.sh("find dist ! -perm -u+w"), "");
}

#[test]
fn a_copy_into_the_store_is_refused() {
    let project = pair();
    project.realize(&[]);
    project.engine(&["realize", "--out", "result"]).expect(2).saying(&["leads into the store"]);
    assert_eq!(project.read("result/d/f"), "hi\n");
}

#[test]
fn the_hint_for_a_log_names_another_definition_file() {
    let project = Project::new();
    project.write("t.star", r#"default = derivation(name = "x", script = "echo why; false")"#);
    project.engine(&["realize", "t.star"]).expect(1).saying(&["t.star:x"]);
    assert_eq!(project.engine(&["log", "t.star:x"]).expect(0).stdout, "why\n");
}

#[test]
fn a_tree_in_a_script_is_refused() {
    let project = Project::defined(r#"default = derivation(name = "x", script = "cat %s" % source())"#);
    project.refused(2, &["a tree is not a path", "inputs"]);
}

#[test]
fn a_dry_run_builds_and_links_nothing() {
    let project = pair();
    assert_eq!(project.realize(&["--dry-run"]).having("skipped"), ["one", "two"]);
    assert!(!project.path("result").exists());
    assert_eq!(project.realize(&[]).built(), ["one", "two"]);
}

#[test]
fn keep_going_builds_what_a_failure_does_not_reach() {
    let project = Project::defined(
        r#"
        bad = derivation(name = "bad", script = "exit 3")
        default = [derivation(name = "after", inputs = {"BAD": bad}, script = "true"), derivation(name = "good", script = "true")]
        "#,
    );
    let stopped = project.engine(&["realize", "--json", "-j1"]).expect(1).report();
    assert_eq!(stopped.built(), NOTHING);
    let report = project.engine(&["realize", "--json", "-j1", "--keep-going"]).expect(1).report();
    assert_eq!(
        [report.having("failed"), report.having("skipped"), report.built()],
        [["bad"], ["after"], ["good"]]
    );
    assert!(report.path().is_dir() && project.path("result-good").exists());
}

#[test]
fn independent_stages_run_at_once() {
    let project = Project::defined(
        r#"default = [derivation(name = n, script = "sleep 903." + n) for n in ["1", "2"]]"#,
    );
    let mut child = project.start(&["realize", "-j2"]);
    wait_for(|| is_sleeping("903.1") && is_sleeping("903.2"));
    child.kill().unwrap();
    assert_eq!(Done::of(child).status, None);
}

#[test]
fn json_is_printed_for_a_bad_definition_too() {
    let report = Project::defined("default = nope").engine(&["realize", "--json"]).expect(2).report();
    assert!(
        report.json["error"].as_str().unwrap().contains("nope")
            && report.json["stages"] == serde_json::json!([])
    );
}

#[test]
fn jobs_come_from_the_flag_the_variable_or_the_configuration() {
    let project = Project::defined(
        r#"default = derivation(name = "j", script = "echo $JOBS > $out/j", memory_per_job = option("memory", "1K"))"#,
    );
    project.write_bytes("../config/engine/config.toml", "\u{feff}jobs = 5\r\n");
    assert_eq!(project.with_store("a").realize(&[]).text("j"), "5");
    assert_eq!(project.with_store("b").with_variable("ENGINE_JOBS", "6").realize(&[]).text("j"), "6");
    assert_eq!(project.with_store("c").with_variable("ENGINE_JOBS", "6").realize(&["-j7"]).text("j"), "7");
    assert_eq!(project.with_store("d").realize(&["--set", "memory=999T"]).text("j"), "1");
    project.write("../config/engine/config.toml", "job = 5");
    project.refused(2, &["config.toml", "line 1", "`jobs`"]);
    project.write("../config/engine/config.toml", "jobs =\u{a0}5");
    project.refused(2, &["config.toml", "U+00A0"]);
    project.write("../config/engine/config.toml", "store = ''");
    project.refused(2, &["config.toml", "`store` is empty"]);
}

#[test]
fn a_terminal_gets_live_progress_and_colour_unless_no_color_is_set() {
    let project =
        Project::defined(r#"default = derivation(name = "slow", script = "echo working; sleep 0.5")"#);
    let on_terminal = |project: &Project| {
        project.with_variable("TERM", "xterm").sh(r#"script -qec '"$ENGINE" realize' /dev/null"#)
    };
    let (coloured, plain) =
        (on_terminal(&project), on_terminal(&project.with_store("b").with_variable("NO_COLOR", "1")));
    assert!(coloured.contains("working") && coloured.contains("\x1b[32m"), "{coloured:?}");
    assert!(plain.contains("working") && !plain.contains("\x1b[0m"), "{plain:?}");
    assert!(!project.with_store("c").engine(&["realize"]).stderr.contains(['\x1b', '\r']));
}

#[test]
fn the_binary_is_position_independent() {
    let header = Project::new().sh(r#"readelf -h "$ENGINE""#);
    assert!(header.contains(" DYN "), "{header}");
}
