//! All inputs have one date, and a replayed file has the time of its replay. Neither may give a stale result.

use crate::support::Project;

fn make_project(files: &[(&str, &str)]) -> Project {
    let project =
        Project::defined("default = make_project('app', source('s'), tools = host_tools('cc', 'make'))");
    files.iter().for_each(|(path, text)| project.write_bytes(&format!("s/{path}"), text));
    project
}

#[test]
fn products_of_the_users_own_make_are_remade_however_their_make_is_started() {
    for recipe in
        ["$(MAKE) -C lib", "cd lib && make", "sh lib/build.sh", "for d in lib; do make -C $$d -j2; done"]
    {
        let project = make_project(&[
            ("Makefile", &format!("word: sub\n\tcp lib/word.out $@\nsub:\n\t{recipe}\n.PHONY: sub\n")),
            ("lib/Makefile", "word.out: word.mid\n\tcp $< $@\n%.mid: %.in\n\tcp $< $@\n.SECONDARY:\n"),
            ("lib/build.sh", "cd lib; exec make\n"),
            ("lib/word.in", "old"),
        ]);
        project.sh("make -C s; echo new > s/lib/word.in");
        assert_eq!(project.realize(&[]).text("word"), "new", "{recipe}");
    }
}

#[test]
fn no_line_of_a_makefile_runs_twice() {
    let project = make_project(&[
        (
            "Makefile",
            "stamp: doc/page.txt\n\t$(MAKE) -C doc && echo a >> log && touch $@\n\t+echo $(shell echo b) >> log\n",
        ),
        ("doc/Makefile", "page.html: page.txt\n\tcp $< $@\n"),
        ("doc/page.txt", "hi"),
    ]);
    let report = project.realize(&[]);
    assert_eq!((report.text("doc/page.html"), report.text("log")), ("hi".into(), "a\nb".into()));
}

#[test]
fn a_source_that_make_only_touches_stays() {
    let project = make_project(&[
        (
            "Makefile",
            "copy: a.txt setting\n\tcat $^ > $@\na.txt: b.txt\n\ttouch $@\nsetting:\n\techo default > $@\n",
        ),
        ("a.txt", "a "),
        ("b.txt", ""),
        ("setting", "mine"),
    ]);
    assert_eq!(project.realize(&[]).text("copy"), "a mine");
}

#[test]
fn cmake_installs_over_a_file_and_remakes_a_product_in_the_source() {
    let project = Project::new();
    for (path, text) in
        [("a/x", "a"), ("b/x", "b"), ("table.in", "new"), ("table.h", "old"), ("more.h", "old")]
    {
        project.write(&format!("s/{path}"), text);
    }
    project.write(
        "s/CMakeLists.txt",
        "
        cmake_minimum_required(VERSION 3.18)
        project(app NONE)
        add_custom_command(OUTPUT ${CMAKE_SOURCE_DIR}/table.h ${CMAKE_SOURCE_DIR}/more.h DEPENDS table.in
                           COMMAND tee table.h more.h < table.in WORKING_DIRECTORY ${CMAKE_SOURCE_DIR})
        add_custom_target(table ALL DEPENDS table.h more.h)
        install(FILES table.h more.h DESTINATION .)
        install(DIRECTORY a/ DESTINATION .)
        install(DIRECTORY b/ DESTINATION .)
        ",
    );
    for tool in ["make", "ninja"] {
        project
            .define(&format!("default = cmake('app', source('s'), tools = host_tools('cmake', '{tool}'))"));
        let report = project.realize(&[]);
        assert_eq!(["x", "table.h", "more.h"].map(|file| report.text(file)), ["b", "new", "new"], "{tool}");
    }
}

#[test]
fn clang_accepts_its_precompiled_header_after_an_edit() {
    let project = Project::new();
    project.write("s/all.h", "#define VALUE 1\n");
    project.write(
        "s/CMakeLists.txt",
        "
        cmake_minimum_required(VERSION 3.18)
        project(app C)
        add_executable(app main.c)
        target_precompile_headers(app PRIVATE all.h)
        install(TARGETS app DESTINATION .)
        ",
    );
    project.define(
        r#"
        tools = host_tools("clang", "cmake", "ninja")
        script = "cp all.h made.h; clang %s -x c-header made.h -o made.pch; clang -include-pch made.pch main.c -o $out/app"
        default = [
            cmake("cmake", source("s"), defines = {"CMAKE_C_COMPILER": "clang"}, tools = tools),
            derivation("timed", src = source("s"), tools = tools, script = script % ""),
            derivation("timeless", src = source("s"), tools = tools, script = script % "-Xclang -fno-pch-timestamp"),
        ]
        "#,
    );
    let reports = [1, 2].map(|number| {
        project.write("s/main.c", &format!("int main(void) {{ return VALUE + {number}; }}\n"));
        project.sh("sleep 1.1");
        project.realize(&["-v", "-j1"])
    });
    assert_eq!(["cmake", "timed", "timeless"].map(|name| reports[1].steps(name)), [(2, 2), (2, 0), (1, 1)]);
    assert!(
        reports[1].stderr.contains("made.pch holds the time of /build/made.h; `-Xclang -fno-pch-timestamp`")
    );
    assert_eq!(project.sh("for app in result-*/app; do $app || echo $?; done"), "3\n3\n3");
}

#[test]
fn two_equal_headers_that_gcc_takes_for_one_get_a_warning() {
    let project = Project::new();
    for folder in ["a", "b"] {
        project.write(&format!("s/{folder}/all.h"), "#pragma once\n#include \"own.h\"\n");
        project.write(&format!("s/{folder}/own.h"), &format!("int {folder};\n"));
    }
    project.write("s/main.c", "#include \"a/all.h\"\n#include \"b/all.h\"\n");
    let define = |more: &str| {
        project.define(&format!(
            "default = derivation('app', src = source('s'), tools = host_tools('gcc'), script = 'gcc -E main.c -o $out/o', {more})"
        ))
    };
    define("");
    let report = project.realize(&[]);
    assert!(!report.text("o").contains("int b;"));
    assert!(report.stderr.contains("b/all.h, which gcc takes for"), "{}", report.stderr);
    define("without = ['times']");
    assert!(!project.realize(&[]).stderr.contains("warning"));
}

#[test]
fn a_setup_py_that_compares_times_gets_a_warning() {
    let project = Project::new();
    project.write(
        "s/pyproject.toml",
        "[build-system]\nrequires = []\nbuild-backend = 'setup'\nbackend-path = ['.']",
    );
    let warns = |code: &str, more: &str| {
        project.write("s/setup.py", code);
        project.define(&format!("default = python_project('app', source('s'), {more})"));
        project
            .engine(&["graph"])
            .expect(0)
            .stderr
            .contains("line 2 of the setup.py of `app` looks at a file's time")
    };
    let code = "import os\nif os.path.getmtime('setup.py') > os.path.getmtime('pyproject.toml'): pass\n";
    assert!(warns(code, "") && !warns(code, "without = ['times']") && !warns("import os\n", ""));
}
