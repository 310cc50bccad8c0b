//! Definitions that follow the caller's `CC`, `CXX` or compiler prefix.

use super::{builds, stage};
use crate::support::Project;

/// Prints the compiler's kind, and `N`.
const WHO: &str = r#"
    #include <stdio.h>
    #ifndef N
    #define N 0
    #endif
    #ifdef __clang__
    #define KIND "clang"
    #else
    #define KIND "gcc"
    #endif
    int main(void) { printf("%s %d\n", KIND, N); }
"#;

/// The project is the home folder, and has a compiler under a prefix that a link leads to.
fn with_prefix() -> Project {
    let project = Project::new();
    project.write("src/a.c", WHO);
    project.write_program("gcc 9/bin/gcc", "#!/bin/sh\nexec /usr/bin/gcc -DN=9 \"$@\"\n");
    project.sh("ln -s 'gcc 9' prefix");
    project.with_variable("HOME", &project.folder)
}

#[test]
fn a_command_is_taken_as_people_set_it() {
    let project = with_prefix();
    stage(
        &project,
        "commands = {'CC': option('cc', 'cc', env = 'CC'), 'FC': ''}",
        "$CC a.c; ./a.out; echo ${FC-}",
    );
    let versioned = format!("gcc-{}", project.sh("gcc -dumpversion"));
    for (value, expected) in [
        ("", "gcc 0"),
        ("clang", "clang 0"),
        (&versioned, "gcc 0"),
        ("ccache gcc -DN=2", "gcc 2"),
        ("~/prefix/bin/gcc", "gcc 9"),
        (project.path("gcc 9/bin/gcc").to_str().unwrap(), "gcc 9"),
    ] {
        builds(&project.with_variable("CC", value), expected);
    }
    project.with_variable("CC", "clagn -O2").refused(2, &["`clagn` is not on PATH", "engine.star:1"]);
}

#[test]
fn a_command_among_the_programs_brings_its_launcher() {
    let project = with_prefix();
    project.define(
        r#"
        cc = option("cc", "cc", env = "CC")
        default = derivation(name = "t", src = source("src"), tools = [host_tools(cc)], env = {"CC": cc},
                             script = "$CC -c a.c; $CC a.o; ./a.out > $out/said")
        "#,
    );
    builds(&project.with_variable("CC", "ccache gcc -DN=3"), "gcc 3");
    builds(&project.with_variable("CC", project.path("prefix/bin/gcc")), "gcc 9");
}

#[test]
fn cmake_uses_the_chosen_compilers_and_finds_a_library() {
    let project = with_prefix();
    project.write("src/b.cc", &format!("    #include <yaml.h>{WHO}"));
    project.write(
        "src/CMakeLists.txt",
        "
        cmake_minimum_required(VERSION 3.16)
        project(a C CXX)
        find_package(PkgConfig REQUIRED)
        pkg_check_modules(YAML REQUIRED IMPORTED_TARGET yaml-0.1)
        add_executable(a a.c)
        add_executable(b b.cc)
        target_link_libraries(b PkgConfig::YAML)
        install(TARGETS a b)
        ",
    );
    project.define(
        r#"
        compilers = {"CC": option("cc", "cc", env = "CC"), "CXX": option("cxx", "c++", env = "CXX")}
        tools = host_tools("cmake", "ninja", "pkg-config", commands = compilers, libraries = ["yaml"])
        default = cmake(name = "t", src = source("src"), tools = [tools])
        "#,
    );
    let project =
        project.with_variable("CC", "~/prefix/bin/gcc").with_variable("CXX", "ccache clang++ -DN=4");
    project.realize(&[]);
    assert_eq!(project.sh("result/bin/a; result/bin/b"), "gcc 9\nclang 4");
}

#[test]
fn a_command_that_tunes_for_this_processor_is_noticed_without_steps() {
    let project = Project::defined(
        r#"
        cc = host_tools(commands = {"CC": "cc -march=native"})
        default = derivation(name = "t", tools = [cc], steps = False, script = "$CC -c -xc /dev/null -o $out/o")
        "#,
    );
    project.engine(&["realize"]).expect(0).saying(&["warning", "another CPU"]);
}
