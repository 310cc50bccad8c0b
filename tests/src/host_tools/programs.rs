//! Any program: how it is found, what it brings, and which changes reach a stage.

use super::{builds, builds_nothing, settle, stage};
use crate::support::Project;

fn saying(word: &str) -> String {
    format!("#!/bin/sh\necho {word}\n")
}

/// Builds `bin/tool`, which prints the number that `libn.so` gives.
fn tool_with_library(project: &Project, link_flags: &str) {
    project.write("main.c", "#include <stdio.h>\nint n(void);\nint main() { printf(\"%d\", n()); }\n");
    library(project, "lib", 1);
    project.sh(&format!("mkdir bin; cc main.c -Llib -ln {link_flags} -o bin/tool"));
    stage(project, "'tool'", "tool");
}

fn library(project: &Project, folder: &str, number: u32) {
    project.sh(&format!("mkdir -p {folder}; echo 'int n(void) {{ return {number}; }}' | cc -shared -fPIC -xc - -o {folder}/libn.so"));
}

#[test]
fn every_stage_has_the_usual_utilities_and_no_more() {
    let project = Project::defined(
        r#"
        default = derivation(name = "t", script = """{
            echo é | LC_ALL=C.UTF-8 wc -m
            echo b a | tr ' ' '\\n' | sort | sed s/a/c/ | awk '{ printf $1 }' | gzip | zcat | grep c | xargs /usr/bin/env echo
            for tool in cc gcc ld make perl python3; do command -v $tool || true; done
        } > $out/said""")
        "#,
    );
    builds(&project, "2\ncb");
}

#[test]
fn a_program_replaced_in_place_rebuilds() {
    let project = Project::new().with_path("bin");
    stage(&project, "'tool'", "tool");
    project.write_program("bin/tool", &saying("one"));
    builds(&project, "one");
    project.sh("cp -p bin/tool old; sed s/one/two/ old > bin/tool; touch -r old bin/tool");
    builds(&project, "two");
    project.sh("touch bin/tool");
    builds_nothing(&project);
}

#[test]
fn a_library_replaced_or_shadowed_rebuilds() {
    let project = Project::new().with_path("bin");
    tool_with_library(&project, "-Wl,-rpath,'$ORIGIN/../first:$ORIGIN/../lib'");
    builds(&project, "1");
    library(&project, "lib", 2);
    builds(&project, "2");
    library(&project, "first", 3);
    builds(&project, "3");
}

#[test]
fn a_library_may_come_from_the_callers_library_path() {
    let project = Project::new().with_path("bin");
    tool_with_library(&project, "");
    project.engine(&["realize"]).saying(&["libn.so", "LD_LIBRARY_PATH", "engine.star"]);
    library(&project, "other", 2);
    builds(&project.with_variable("LD_LIBRARY_PATH", project.path("lib")), "1");
    builds(&project.with_variable("LD_LIBRARY_PATH", project.path("other")), "2");
}

#[test]
fn a_retargeted_link_rebuilds() {
    let project = Project::new().with_path("current");
    stage(&project, "'tool'", "tool");
    for (path, word) in [("v1/a", "a"), ("v1/b", "b"), ("v2/tool", "c")] {
        project.write_program(path, &saying(word));
    }
    project.sh("ln -s v1 current; ln -s a v1/tool");
    builds(&project, "a");
    project.sh("ln -sf b v1/tool");
    builds(&project, "b");
    project.sh("ln -sfn v2 current");
    builds(&project, "c");
}

#[test]
fn a_new_program_earlier_on_the_path_wins() {
    let project = Project::new().with_path("late").with_path("early/bin");
    stage(&project, "'tool'", "tool");
    project.write_program("late/tool", &saying("late"));
    builds(&project, "late");
    project.write("early/bin/tool", &saying("early"));
    settle();
    builds_nothing(&project);
    project.sh("chmod +x early/bin/tool");
    builds(&project, "early");
}

#[test]
fn keys_depend_on_neither_the_store_nor_unrelated_programs() {
    let project = Project::new();
    stage(&project, "'cc', 'make'", "true");
    let keys = project.realize(&[]).field("key");
    project.write_program("bin/unrelated", &saying("no"));
    project.write_program("bin/sed", &saying("not the system's"));
    let other = project.with_store("other").with_path("bin").with_variable("CPATH", project.path("bin"));
    assert_eq!(other.realize(&[]).field("key"), keys);
}

#[test]
fn a_later_run_starts_no_process() {
    let project = Project::new().with_path("bin");
    let log = project.path("asked");
    project
        .write_program("bin/my-gcc", &format!("#!/bin/sh\necho >> '{}'\nexec gcc \"$@\"\n", log.display()));
    stage(&project, "'my-gcc'", "echo done");
    builds(&project, "done");
    project.sh("rm asked");
    builds_nothing(&project);
    assert!(!log.exists());
}

#[test]
fn a_script_brings_its_interpreter() {
    let project = Project::new().with_path("my bin").with_path("tools");
    project.write_program(
        "tools/tool",
        "#!/usr/bin/env -S lang -w\nuse POSIX; use File::Temp; print floor(2.5);\n",
    );
    stage(&project, "'tool'", "tool");
    project.engine(&["realize"]).saying(&["tools/tool", "interpreter `lang`"]);
    project.sh("mkdir 'my bin'; ln -s /usr/bin/perl 'my bin/lang'");
    builds(&project, "2");
}

#[test]
fn paths_bring_a_folder_and_what_it_links_to() {
    let project = Project::new();
    project.write("data/a", "a");
    project.write("outside/b", "b");
    project.write("outside/private", "p");
    project.sh("ln -s ../outside/b data/b; ln -s / data/top; ln -s loop data/loop");
    let folder = project.folder.display();
    stage(
        &project,
        &format!("paths = ['{folder}/data']"),
        &format!("cd {folder}; cat data/[a-c]; ls outside"),
    );
    builds(&project, "abb");
    project.write("data/c", "c");
    builds(&project, "abcb");
    project.write("outside/b", "B");
    builds(&project, "aBcb");
}

#[test]
fn what_is_missing_is_named_with_the_nearest_name() {
    let project = Project::new();
    let store = format!("paths = ['{}']", project.root().display());
    for (tools, words) in [
        ("'cmkae'", ["`cmkae`", "did you mean `cmake`?"]),
        ("'/usr/bin/cmkae'", ["`/usr/bin/cmkae`", "did you mean `cmake`?"]),
        ("libraries = ['libyaml']", ["`libyaml`", "did you mean `yaml`?"]),
        ("paths = ['/usr/inclde']", ["`/usr/inclde`", "did you mean `include`?"]),
        (&store, ["holds the store", "hint"]),
    ] {
        stage(&project, tools, "true");
        let done = project.engine(&["realize"]).saying(&words).saying(&["engine.star:1"]);
        assert_ne!(done.status, Some(0));
    }
}

#[test]
fn a_compiler_that_is_killed_while_it_is_asked_leaves_no_half_toolchain() {
    let project = Project::defined(
        "default = derivation('a', tools = host_tools('gcc'), script = 'echo \"int a;\" | gcc -xc -c - -o $out/a.o')",
    );
    let wrapper = format!(
        "#!/bin/sh\n[ ! -e {}/now ] || kill -INT $$\nexec /usr/bin/gcc \"$@\"\n",
        project.root().display()
    );
    project.write_program("bin/gcc", &wrapper);
    let project = project.with_path("bin");
    project.sh("touch ../now; sleep 0.1");
    project.refused(2, &["was killed while it was asked"]);
    project.sh("rm ../now");
    // A caller may leave `SIGCHLD` ignored, too.
    project.sh(r#"trap '' CHLD; exec "$ENGINE" realize"#);
    assert!(project.path("result/a.o").is_file());
}
