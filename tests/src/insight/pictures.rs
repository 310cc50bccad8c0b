//! `engine graph`, traces, and the help that the binary carries.

use serde_json::Value;

use super::program;
use crate::support::{Project, seen};

#[test]
fn the_graph_shows_what_is_cached() {
    let project = Project::defined(
        r#"
        def stage(name, *needs):
            return derivation(name, inputs = {"I%d" % at: it for at, it in enumerate(needs)}, script = "touch $out/f")
        base = stage("base", stage("seed"))
        default = stage("end", stage("c++", base), stage("right", base))
        "#,
    );
    project.realize(&["base"]);
    insta::assert_snapshot!(seen(&project, &["graph"]), @r#"
    end (may build)
    ├── c++ (to build)
    │   └── base (cached)
    │       └── seed (cached)
    └── right (to build)
        └── base (cached, as above)
    exit 0
    "#);
    insta::assert_snapshot!(seen(&project, &["graph", "c++", "--format", "mermaid"]), @r#"
    flowchart LR
      s0["seed<br>cached"]
      style s0 fill:#d1e7dd,color:#000
      s1["base<br>cached"]
      style s1 fill:#d1e7dd,color:#000
      s2["c++<br>to build"]
      style s2 fill:#fff3cd,color:#000
      s0 --> s1
      s1 --> s2
    exit 0
    "#);
    insta::assert_snapshot!(seen(&project, &["graph", "c++", "--format", "dot"]), @r##"
    digraph stages {
      rankdir=LR;
      node [shape=box, style=filled];
      s0 [label="seed\ncached", fillcolor="#d1e7dd"];
      s1 [label="base\ncached", fillcolor="#d1e7dd"];
      s2 [label="c++\nto build", fillcolor="#fff3cd"];
      s0 -> s1;
      s1 -> s2;
    }
    exit 0
    "##);
    assert_eq!(project.sh(r#""$ENGINE" graph --format dot | dot -Tplain | grep -c ^edge"#), "5");
}

#[test]
fn a_trace_has_each_step_inside_its_stage_after_a_failure_too() {
    let project = program();
    project.realize(&[]);
    project.write("c/deep/part.c", "broken");
    project.engine(&["realize", "--trace", "new folder/trace.json"]).expect(1);
    let trace: Value = serde_json::from_str(&project.read("new folder/trace.json")).unwrap();
    let spans: Vec<_> =
        trace["traceEvents"].as_array().unwrap().iter().filter(|it| it["ph"] == "X").collect();
    let named: Vec<_> =
        spans.iter().map(|it| format!("{} {}", it["name"], it["args"]["status"]).replace('"', "")).collect();
    assert_eq!(named, ["tool failed", "cc main.c reused", "cc deep/part.c run", "says skipped"]);
    let [start, length] =
        ["ts", "dur"].map(|field| spans.iter().map(|it| it[field].as_u64().unwrap()).collect::<Vec<_>>());
    assert!(
        start[0] <= start[1]
            && start[1] + length[1] <= start[2] + length[2]
            && start[2] + length[2] <= start[0] + length[0]
    );
}

#[test]
fn the_critical_path_is_the_slowest_chain() {
    let project = Project::defined(
        r#"
        slow = derivation("slow", script = "sleep 2")
        default = derivation("last", inputs = {"A": derivation("quick", script = ""), "B": slow}, script = "")
        "#,
    );
    let said = project.realize(&["-j2"]).stderr;
    let last = said.lines().last().unwrap();
    assert!(
        last.contains("critical path")
            && last.contains(": slow ")
            && last.contains(", last ")
            && !last.contains("quick"),
        "{said}"
    );
    project.sh(r#"sed -i 's/slow}, script = "/&true/' engine.star"#);
    let said = project.realize(&[]).stderr;
    let saved: f64 =
        said.split("reuse saved about ").nth(1).unwrap().trim_end_matches(" s\n").parse().unwrap();
    assert!(saved >= 2.0, "{said}");
    assert!(!project.realize(&[]).stderr.contains("critical path"));
}

#[test]
fn each_command_has_examples_a_page_and_completions() {
    let project = Project::new();
    let help = project.engine(&["--help"]).expect(0).stdout;
    insta::assert_snapshot!(help.split("\n\nOptions:").next().unwrap(), @r#"
    A hermetic, content-addressed build engine for Python packages with native code

    Usage: engine [OPTIONS] <COMMAND>

    Commands:
      init              Write an engine.star for the Python, CMake, Meson, cargo, make or autotools project in this folder
      realize           Build what is missing, and print each output's path [alias: realise]
      develop           Build the wheel, and install it into the active environment so that edits show
      explain           Say why each stage was last built, and what has changed since
      verify            Build again with no reuse, compare, and name the files that differ
      list              Show a definition's stages and options
      show              Print one stage as JSON, with its key and what the key is made of
      graph             Draw the stages, and which of them are cached
      log               Print a stage's log
      shell             Open a shell in a stage's sandbox; after a failure, as the stage left it
      run               Run a program from a stage's output, with its runtime mounted
      compile-commands  Write a compile_commands.json for clangd and other editors' tools
      lock              Pin toolchains in engine.lock to the newest packages that fit
      push              Realise stages, sign them, and upload them with their steps
      key               Make a key to sign results with, or show its public key
      gc                Free space in the store; with no flag, all that no link or running build needs
      store             Check the store, or show what takes its space
      doctor            Try the store, the sandbox, tracing and each cache, and name the remedy for what fails
      completions       Print a script that completes engine's command lines
      man               Print the manual page, or write one for each command
      help              Print this message or the help of the given subcommand(s)
    "#);
    project.engine(&["man", "--out", "pages"]).expect(0);
    let commands = help.lines().skip_while(|it| *it != "Commands:").skip(1).take_while(|it| !it.is_empty());
    for command in commands.filter_map(|it| it.split_whitespace().next()).filter(|it| *it != "help") {
        let help = project.engine(&[command, "--help"]).expect(0).stdout;
        assert!(help.contains("Examples:\n") && help.contains(&format!("\n  engine {command}")), "{help}");
        assert!(
            project.sh(&format!("man -l pages/engine-{command}.1")).contains(&format!("engine {command}"))
        );
    }
    assert!(project.sh(r#""$ENGINE" man | man -l -"#).contains("engine-verify(1)"));
    let complete = r#". <("$ENGINE" completions bash); COMP_WORDS=(engine gc --ol); COMP_CWORD=2; _engine engine --ol gc; echo $COMPREPLY"#;
    assert_eq!(project.sh(complete), "--older-than");
}
