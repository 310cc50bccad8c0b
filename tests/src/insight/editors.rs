//! Messages and compile commands that name the user's own files.

use super::program;
use crate::support::Project;

/// clangd must read the file with no error, by the project's `compile_commands.json`.
#[track_caller]
pub fn clangd_accepts(project: &Project, file: &str) {
    let said =
        project.with_variable("FILE", file).sh(r#"clangd --check="$FILE" --check-lines=1 2>&1 || true"#);
    assert!(
        said.contains("Compile command from CDB") && said.contains("All checks completed, 0 errors"),
        "{said}"
    );
}

#[test]
fn a_compilers_message_names_the_users_file() {
    let project = program();
    project.write("c/deep/part.h", "#error stop\n");
    project.refused(1, &["| In file included from c/deep/part.c:1:", "| c/deep/part.h:1:2: error"]);
    let inside = project.within("c/deep");
    assert!(inside.engine(&["log", "tool"]).expect(0).stdout.contains("\npart.h:1:2: error"));
    assert!(inside.engine(&["log", "tool", "--raw"]).expect(0).stdout.contains("\ndeep/part.h:1:2: error"));
}

#[test]
fn only_places_that_are_certain_are_changed() {
    let project = Project::defined(
        r#"
        default = derivation("a", src = {"in": source("my söurce")}, inputs = {"ONE": source("x/one.py")}, script = "cat in/said")
        "#,
    );
    let pairs = [
        ("/build/in/a b.c:3:1: warning", "my söurce/a b.c:3:1: warning"),
        ("../in/k.cu(12): error", "my söurce/k.cu(12): error"),
        ("  File \"/inputs/ONE/one.py\", line 3", "  File \"x/one.py\", line 3"),
        ("CMake Error at p/twin.c:5 (x)", "CMake Error at my söurce/p/twin.c:5 (x)"),
    ];
    let kept =
        ["twin.c:5: which?", "/build/in/made.c:1: generated", "cc -c /build/in/k.cu", "/usr/include/k.cu:1:"];
    ["a b.c", "k.cu", "p/twin.c", "q/twin.c", "../x/one.py"]
        .iter()
        .for_each(|it| project.write(&format!("my söurce/{it}"), ""));
    project.write(
        "my söurce/said",
        &pairs.iter().map(|it| it.0).chain(kept).map(|it| format!("{it}\n")).collect::<String>(),
    );
    project.realize(&[]);
    let log = project.engine(&["log"]).expect(0).stdout;
    assert_eq!(Vec::from_iter(log.lines()), Vec::from_iter(pairs.iter().map(|it| it.1).chain(kept)));
}

#[test]
fn clangd_finds_own_generated_and_built_headers() {
    let project = Project::defined(
        r##"
        library = write_files("library", {"include/library.h": "#define LIBRARY 1"})
        default = cmake("app", src = source("my app"), inputs = {"LIB": library}, defines = {"LIB": "$LIB"},
                        tools = host_tools("cc", "c++", "cmake", "ninja"), install = False)
        "##,
    );
    project.write(
        "my app/CMakeLists.txt",
        r#"
        cmake_minimum_required(VERSION 3.20)
        project(app CXX)
        configure_file(config.h.in made/config.h)
        add_executable(app src/main.cc)
        target_include_directories(app PRIVATE own ${CMAKE_BINARY_DIR}/made ${LIB}/include)
        target_compile_definitions(app PRIVATE TEXT="a b")
        "#,
    );
    project.write("my app/config.h.in", "#define CONFIG 2\n");
    project.write("my app/own/own.h", "#define OWN 3\n");
    let includes =
        ["<string>", "<library.h>", "<config.h>", "<own.h>"].map(|it| format!("#include {it}\n")).concat();
    project.write(
        "my app/src/main.cc",
        &(includes + "int main() { return std::string(TEXT).size() + LIBRARY + CONFIG + OWN; }\n"),
    );
    project.within("my app").engine(&["compile-commands"]).expect(0);
    assert!(project.read("compile_commands.json").contains(project.path("my app/own").to_str().unwrap()));
    project.engine(&["gc"]).expect(0);
    clangd_accepts(&project, "my app/src/main.cc");

    // An editor needs its commands most while the code does not compile.
    project.sh("echo broken >> 'my app/own/own.h'; rm compile_commands.json");
    project.engine(&["compile-commands"]).expect(0).saying(&["its script failed"]);
    assert!(project.read("compile_commands.json").contains("main.cc"));
    project.engine(&["compile-commands", "library"]).expect(1).saying(&["no stage compiled"]);
}
