//! What a stage is told when it misses something that the host has, or the network.

use crate::support::{NOTHING, Project};

const YAML: &str = "#include <yaml.h>\nint main(void) { return !yaml_get_version_string(); }\n";

fn define(project: &Project, tools: &str, script: &str, more: &str) {
    project.define(&format!(
        "tools = [host_tools({tools})]\n\
         default = derivation(name = 'a', src = source('.'), tools = tools, script = {script:?}, {more})"
    ));
}

/// The argument that a hint says to add.
#[track_caller]
fn advised(said: &str) -> &str {
    said.split("add `").nth(1).unwrap_or_else(|| panic!("{said}")).split('`').next().unwrap()
}

#[track_caller]
fn assert_silent(project: &Project) {
    let said = project.realize(&[]).stderr;
    assert!(!said.contains("warning"), "{said}");
}

#[test]
fn following_a_failures_hint_mends_the_build() {
    let project = Project::new();
    project.write("yaml.c", YAML);
    project.write("empty.c", "int main(void) { return 0; }\n");
    project.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.16)\nproject(a C)\nfind_package(ZLIB REQUIRED)\n",
    );
    let tools = "'cc', 'pkg-config', 'cmake', 'ninja'";
    for (script, more, sought, library) in [
        ("cc yaml.c -lyaml 2> /dev/null", "", "header `yaml.h`", "yaml"),
        ("cc -O1 yaml.c -lyaml", "steps = False", "header `yaml.h`", "yaml"),
        ("cc empty.c -lz 2> /dev/null", "", "library `z`", "z"),
        ("pkg-config --exists 'yaml-0.1 >= 0.1'", "", "package `yaml-0.1`", "yaml"),
        ("cmake -G Ninja .", "", "`zlib.h`", "z"),
    ] {
        define(&project, tools, script, more);
        let said = project.refused(1, &[sought, "this machine has", "host_tools at engine.star:1"]).stderr;
        assert_eq!(advised(&said), format!("libraries = [{library:?}]"));
        assert_eq!(said.matches("libraries =").count(), 1, "{said}");
        define(&project, &format!("{tools}, {}", advised(&said)), script, more);
        assert_silent(&project);
    }
    define(&project, "'cc', libraries = ['z']", "cc yaml.c", "");
    project.refused(1, &[r#"write `libraries = ["z", "yaml"]`"#]);
    define(&project, "'cc'", "echo '#include <nowhere.h>' | cc -xc -", "");
    assert!(!project.refused(1, &["`nowhere.h` is not in the sandbox"]).stderr.contains("this machine has"));
}

#[test]
fn a_build_that_went_on_without_a_library_warns_on_every_run() {
    let project = Project::new();
    let warns = |said: &str| {
        assert_eq!(said.matches("warning:").count(), 1, "{said}");
        assert!(said.contains("`yaml.h`") && said.contains(r#"without = ["yaml"]"#), "{said}");
        assert_eq!(advised(said), r#"libraries = ["yaml"]"#);
    };
    project
        .write("a.c", &format!("#if __has_include(<yaml.h>) || __has_include(<nowhere.h>)\n{YAML}#endif\n"));
    let script = "cc -c a.c -o $out/a.o";
    define(&project, "'cc'", script, "");
    let first = project.realize(&[]);
    warns(&first.stderr);
    for _ in 0..2 {
        let reused = project.realize(&[]);
        assert_eq!(reused.built(), NOTHING);
        warns(&reused.stderr);
    }
    define(&project, "'cc'", script, "without = ['yaml']");
    let meant = project.realize(&[]);
    assert_eq!(meant.field("key"), first.field("key"));
    assert!(!meant.stderr.contains("warning"), "{}", meant.stderr);

    define(&project, "'cc'", &format!("{script} # again"), "");
    let replayed = project.realize(&[]);
    assert_eq!(replayed.steps("a"), (0, 1));
    warns(&replayed.stderr);

    project.write("b.c", YAML);
    define(&project, "'cc'", "cc b.c -lyaml 2> /dev/null || true", "");
    warns(&project.realize(&[]).stderr);

    // The project's own header, which the compiler reaches only after the host's folders.
    project.write("own/yaml.h", "char *yaml_get_version_string(void);\n");
    define(&project, "'cc'", "cc -c -idirafter own b.c -o $out/b.o", "");
    assert_silent(&project);

    let probe = |header: &str| {
        project.define(&format!("default = derivation('a', script = str(probe('p', '#include <{header}>', link = False, tools = [host_tools('cc')]).ok).lower() + ' || true')"));
    };
    probe("nowhere.h");
    assert_silent(&project);
    probe("yaml.h");
    warns(&project.realize(&[]).stderr);
}

#[test]
fn a_stored_result_warns_of_what_the_host_has_now() {
    let project = Project::new();
    let project = project.with_variable("CMAKE_PREFIX_PATH", project.root().join("prefix"));
    project.write("a.c", "#include <later.h>\n");
    define(&project, "'cc'", "cc -c a.c 2> /dev/null || echo none > $out/a", "");
    assert_silent(&project);
    project.sh("mkdir -p ../prefix/{include,lib}; cd ../prefix; touch include/later.h; ar rc lib/liblater.a");
    let reused = project.realize(&[]);
    assert_eq!(reused.built(), NOTHING);
    assert_eq!(advised(&reused.stderr), r#"libraries = ["later"]"#);
}

#[test]
fn a_missed_program_an_empty_output_and_a_download_are_named() {
    let project = Project::new();
    define(&project, "'python3'", "python3 -c \"import subprocess; subprocess.run('perl')\"", "");
    project.refused(1, &[r#"add host_tools("perl") to `tools`"#]);
    define(&project, "'python3'", "perl -v || no-such-program || true", "");
    let said = project.engine(&["realize"]).expect(0).saying(&["warning", "program `perl`"]).stderr;
    assert!(!said.contains("no-such-program"), "{said}");

    define(&project, "'python3'", "cp *.so $out || true", "");
    project.engine(&["realize"]).expect(0).saying(&["left `$out` empty"]);
    define(&project, "'python3'", "cp *.so $out || true", "without = ['output']");
    assert_silent(&project);

    // The name is a reserved one, and the question never leaves the sandbox's own loopback.
    let download =
        "python3 -c \"import urllib.request as r; r.urlopen('http://engine.invalid')\" 2> /dev/null";
    define(&project, "'python3'", download, "");
    project.refused(1, &["http://engine.invalid", "`downloads"]);
    define(&project, "'python3'", &format!("{download} || true"), "steps = False");
    for _ in 0..2 {
        project.engine(&["realize"]).expect(0).saying(&["warning", "has no network", "`downloads"]);
    }
    define(&project, "'python3'", &format!("{download} || true"), "without = ['network']");
    assert_silent(&project);
    project.write(
        "local.py",
        "
        import socket
        server = socket.create_server(('127.0.0.1', 0))
        socket.create_connection((socket.getfqdn(), server.getsockname()[1]))
        ",
    );
    define(&project, "'python3'", "python3 local.py", "");
    assert_silent(&project);
}

#[test]
fn cmakes_quiet_searches_count() {
    let project = Project::new();
    project.write(
        "../prefix/lib/cmake/Extra-1/ExtraConfig.cmake",
        "set(EXTRA ${CMAKE_CURRENT_LIST_DIR}/../../libextra.a)\n",
    );
    project.sh("ar rc ../prefix/lib/libextra.a");
    let project = project.with_variable("CMAKE_PREFIX_PATH", project.root().join("prefix"));
    project.write(
        "CMakeLists.txt",
        r#"
        cmake_minimum_required(VERSION 3.16)
        project(a C)
        find_package(Extra QUIET)
        find_package(Nowhere QUIET)
        find_package(Git)
        find_library(YAML_LIBRARY yaml)
        file(WRITE found "${Extra_FOUND} ${YAML_LIBRARY}")
        "#,
    );
    let script = "cmake -G Ninja . && cp found $out";
    define(&project, "'cc', 'cmake', 'ninja'", script, "");
    let said = project
        .engine(&["realize"])
        .expect(0)
        .saying(&[r#"libraries = ["extra"]"#, r#"libraries = ["yaml"]"#]);
    assert_eq!(said.stderr.matches("warning:").count(), 2, "{}", said.stderr);
    define(&project, "'cc', 'cmake', 'ninja', libraries = ['extra', 'yaml']", script, "");
    assert_silent(&project);
    let found = project.read("result/found");
    assert!(found.starts_with("1 /") && found.ends_with("/libyaml.so"), "{found}");
}
