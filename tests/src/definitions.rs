//! The language: loading, options, reading results, and what its errors say.

use crate::support::{NOTHING, Project};

/// A project whose output `text` holds the value of an expression.
fn printing(prelude: &str, expression: &str) -> Project {
    Project::defined(&format!(
        "{prelude}\ndefault = derivation(name = \"print\", script = \"printf %s \" + shell_quote(str({expression})) + \" > $out/text\")"
    ))
}

#[test]
fn paths_are_relative_to_the_calling_file() {
    let project = printing(r#"load("rules/lib.star", "own")"#, r#"[own(), read(source("word"))]"#);
    project.write("rules/lib.star", "def own():\n    return read(source(\"word\"))\n");
    project.write("rules/word", "inner");
    project.write("word", "it's $outer");
    assert_eq!(project.within("rules").realize(&[]).text("text"), r#"["inner", "it's $outer"]"#);
}

#[test]
fn a_definition_can_branch_on_a_result() {
    let project = printing(
        r#"made = derivation(name = "made", script = "mkdir $out/a; printf 4 > $out/a/n; touch $out/a.b $out/z")"#,
        r#"[int(read(made, "a/n")) + 1, files(made), made.name]"#,
    );
    let report = project.realize(&[]);
    assert_eq!(report.text("text"), r#"[5, ["a.b", "a/n", "z"], "made"]"#);
    assert_eq!(report.built(), ["made", "print"]);
}

#[test]
fn a_failed_stage_that_is_read_is_a_build_failure_with_a_log() {
    let project =
        printing(r#"bad = derivation(name = "bad", script = "echo why; exit 1")"#, r#"read(bad, "f")"#);
    assert_eq!(project.engine(&["realize", "--json"]).expect(1).report().having("failed"), ["bad"]);
    assert_eq!(project.engine(&["log", "bad"]).expect(0).stdout, "why\n");
}

#[test]
fn options_come_from_the_flag_then_the_variable_then_the_default() {
    let project = printing(
        "",
        r#"[option("on", False, env = "ON"), option("n", 1), option("mode", "a", choices = ["a", "bee"]), option("socs", [], env = "SOCS")]"#,
    );
    assert_eq!(project.realize(&[]).text("text"), r#"[False, 1, "a", []]"#);
    let set = project.with_variable("ON", "Yes").with_variable("SOCS", "x; y,z");
    assert_eq!(
        set.realize(&["--set", "n=-3", "--set", "mode=bee"]).text("text"),
        r#"[True, -3, "bee", ["x", "y", "z"]]"#
    );
    assert_eq!(set.realize(&["--set", "on=OFF", "--set", "socs="]).built(), NOTHING);
    for (flag, words) in
        [("n=x", "whole number"), ("mode=bea", "did you mean `bee`"), ("mod=a", "did you mean `mode`")]
    {
        project.engine(&["realize", "--set", flag]).expect(2).saying(&[words]);
    }
    project.with_variable("ON", "2").refused(2, &["the variable ON"]);
}

#[test]
fn a_file_saved_on_windows_gives_the_same_key() {
    let text = "default = derivation(name = \"a\", script = \"\"\"\necho é > $out/f\n\"\"\")\n";
    let project = Project::defined(text);
    project.realize(&[]);
    project.write_bytes("engine.star", format!("\u{feff}{}", text.trim_end().replace('\n', "\r\n")));
    assert_eq!(project.realize(&[]).built(), NOTHING);
    project.write_bytes("engine.star", format!("# note\n{text}").replace('\n', "\r"));
    assert_eq!(project.realize(&[]).built(), NOTHING);
    project.write_bytes("engine.star", "# ok\nx =\u{a0}1\n");
    project.refused(2, &["engine.star:2", "U+00A0"]);
    project.write_bytes("engine.star", b"# ok\n# caf\xe9\n");
    project.refused(2, &["engine.star:2", "UTF-8"]);
}

#[test]
fn each_mistake_names_its_line_and_a_remedy() {
    let mistakes = [
        (r#"derivation(name = "a", scirpt = "true")"#, "did you mean `script`"),
        (r#"derivation(name = "a", script = "true", input = {})"#, "did you mean `inputs`"),
        (r#"cmake(name = "a", src = source(), defnes = {})"#, "did you mean `defines`"),
        (r#"derivaton(name = "a")"#, "did you mean `derivation`"),
        (r#"cmkae(name = "a")"#, "did you mean `cmake`"),
        (r#"derivation(name = "a b", script = "")"#, "letters, digits"),
        (r#"derivation(name = "..", script = "")"#, "letters, digits"),
        (r#"derivation(name = "a", script = "", src = "src")"#, r#"write source("src")"#),
        (r#"derivation(name = "a", script = "", src = source("scr"))"#, "did you mean `src`"),
        (r#"derivation(name = "a", script = "", src = {"../up": source()})"#, "leaves its tree"),
        (r#"derivation(name = "a", script = "", tools = ["cc"])"#, r#"write host_tools("cc")"#),
        (r#"derivation(name = "a", script = "", env = {"A": source()})"#, "belongs in `inputs`"),
        (r#"derivation(name = "a", script = "", env = {"out": ""})"#, "set by engine"),
        (r#"derivation(name = "a", script = "", memory_per_job = "lots")"#, "not a size"),
        (r#"derivation(name = "a", script = "", timeout = -1)"#, "more than 0"),
        (
            r#"derivation(name = "a", script = "", inputs = {"A": derivation(name = "a", script = "x")})"#,
            "rename one",
        ),
        (r#"derivation(name = "a", script = "", src = pick(source(), "sr"))"#, "did you mean `src`"),
        (r#"fail("no SDK")"#, "error: no SDK"),
        (r#"[1, 2"#, "Parse error"),
    ];
    let project = Project::new();
    project.write("src/f", "");
    for (code, remedy) in mistakes {
        project.define(&format!("# first\ndefault = {code}"));
        project.refused(2, &["engine.star:2", remedy]);
    }
}

#[test]
fn a_cycle_of_loads_and_endless_recursion_are_refused() {
    let project = Project::defined(r#"load("a.star", "x")"#);
    project.write("a.star", r#"load("engine.star", "x")"#);
    project.refused(2, &["engine.star loads itself", "a.star:1"]);
    project.define("def f():\n    return f()\nf()");
    project.refused(2, &["engine.star:2", "stack"]);
}

#[test]
fn cmake_passes_defines_as_text_under_ninja_and_make() {
    for generator in ["ninja", "make"] {
        let project = Project::defined(&format!(
            r#"
            default = cmake(
                name = "app", src = source("s"), inputs = {{"DATA": source("data")}}, tools = [host_tools("cmake", "{generator}")],
                defines = {{"A": "it's `x` $HOME $ORIGIN", "B": "$DATA/f ${{DATA}}s $DATAS", "C": True, "D": ["x", 1]}},
            )
            "#
        ));
        project.write("data/f", "");
        project.write(
            "s/CMakeLists.txt",
            r#"
            cmake_minimum_required(VERSION 3.18)
            project(app NONE)
            file(WRITE ${CMAKE_BINARY_DIR}/seen "${A}|${B}|${C}|${D}|${CMAKE_BUILD_TYPE}")
            install(FILES ${CMAKE_BINARY_DIR}/seen DESTINATION .)
            "#,
        );
        assert_eq!(
            project.realize(&[]).text("seen"),
            "it's `x` $HOME $ORIGIN|/inputs/DATA/f /inputs/DATAs $DATAS|ON|x;1|Release"
        );
    }
}

#[test]
fn cmake_without_install_gives_what_was_built() {
    let project = Project::new();
    project.write("s/CMakeLists.txt", "project(app C)\nadd_library(a a.c)\nadd_library(b a.c)\n");
    project.write("s/a.c", "int a;\n");
    let define = |more: &str| {
        project.define(&format!(r#"default = cmake(name = "a", src = source("s"), tools = [host_tools("cc", "cmake", "ninja")], {more})"#));
    };
    define("");
    project.refused(1, &["installs nothing"]);
    define(r#"install = False, targets = ["b"]"#);
    assert_eq!(project.realize(&[]).names(), ["libb.a"]);
}
