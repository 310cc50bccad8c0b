//! `engine explain`.

use super::program;
use crate::support::{Project, masks, seen};

#[test]
fn an_edit_is_followed_from_its_line_to_each_step_and_stage() {
    let (project, _masks) = (program(), masks());
    insta::assert_snapshot!(seen(&project, &["explain"]), @r#"
    tool: has no earlier result in this store
    says: has no earlier result in this store
    exit 0
    "#);
    project.realize(&[]);
    project.write("c/deep/part.h", "// The answer.\n#define VALUE 2\n");
    insta::assert_snapshot!(seen(&project, &["explain", "tool"]), @r##"
    tool: will be built next, because
      c/deep/part.h changed at line 2: "#define VALUE 1" -> "#define VALUE 2"
    tool: last built LATELY in TIME, because the store had no earlier result
      3 steps run, 0 reused
    exit 0
    "##);
    insta::assert_snapshot!(seen(&project, &["realize"]), @r#"
     building  tool
        built  tool TIME  c/deep/part.h changed; 2 steps run, 1 reused
     building  says
        built  says TIME  tool/bin/tool changed
         done  critical path TIME: tool TIME, says TIME; reuse saved about TIME
    STORE/outputs/HASH
    exit 0
    "#);
    let mut settings = insta::Settings::clone_current();
    settings.add_filter(r"\(\d+ bytes, executable, \w+\)", "(PROGRAM)");
    settings.bind(|| {
        insta::assert_snapshot!(seen(&project, &["explain"]), @r##"
    tool: built LATELY in TIME, because
      c/deep/part.h changed at line 2: "#define VALUE 1" -> "#define VALUE 2"
      2 steps run, 1 reused
        cc deep/part.c: c/deep/part.h changed
        cc -o /engine/tool/bin/tool: part.o changed
    says: built LATELY in TIME, because
      the output tool/bin/tool changed: (PROGRAM) -> (PROGRAM)
      root cause, in `tool`: c/deep/part.h changed at line 2: "#define VALUE 1" -> "#define VALUE 2"
    exit 0
    "##)
    });

    project.realize(&["--set", "mode=safe"]);
    let json =
        project.engine(&["explain", "--json", "--set", "mode=safe"]).expect(0).report().field("last_run");
    let changes = json["tool"]["changes"].as_array().unwrap();
    let changes: Vec<_> = changes
        .iter()
        .map(|it| format!("{} {} {} {}", it["kind"], it["name"], it["old"], it["new"]))
        .collect();
    assert_eq!(changes, [r#""option" "mode" "fast" "safe""#, r#""variable" "$MODE" "fast" "safe""#]);
    assert_eq!(json["tool"]["steps"][0]["why"], "$MODE changed");
    // It was not built again, so its cause is still the edit.
    assert_eq!(json["says"]["root_cause"]["change"]["name"], "c/deep/part.h");
}

#[test]
fn a_tool_a_script_and_files_that_come_and_go_are_named() {
    let (project, _masks) = (Project::new(), masks());
    let define = |script: &str| {
        project.define(&format!("default = derivation('a', src = {{'in': source('s')}}, tools = host_tools('greet'), script = {script:?})"));
    };
    project.write_program("bin/greet", "#!/bin/sh\necho hi\n");
    project.write("s/old é", "1");
    define("greet\ngreet > $out/f");
    let project = project.with_path("bin");
    project.realize(&[]);
    project.write_program("bin/greet", "#!/bin/sh\necho ho\n");
    project.sh("mv 's/old é' s/new");
    define("greet\ngreet > $out/g");
    project.realize(&[]);
    insta::assert_snapshot!(seen(&project, &["explain"]), @r#"
    a: built LATELY in TIME, because
      script changed at line 2: "greet > $out/f" -> "greet > $out/g"
      s/new is new: (1 byte, d63bd9a8)
      s/old é is gone: it was (1 byte, d63bd9a8)
      the tool bin/greet changed at line 2: "echo hi" -> "echo ho"
    exit 0
    "#);
}
