//! What a release takes from cibuildwheel's options, and from its own arguments.

use super::{adder, files, set};

#[test]
fn what_cannot_be_honoured_is_named_and_stops_only_the_release() {
    let project = adder("");
    for (table, words) in [
        (
            "linux.before-all = 'cd / && dnf -y install libyaml'",
            ["`before-all` in [tool.cibuildwheel.linux]", "conda = "],
        ),
        ("repair-wheel-command = 'python fix.py {wheel}'", ["python fix.py", "`external`"]),
        ("before-build = 'pip install ./local.whl'", ["before-build", "only names"]),
        ("build = 'cp39-*'", ["chooses no build", "requires Python >=3.11"]),
        ("test-command = 'a'\ntest-groups = 'tests'", ["`tests`", "[dependency-groups]"]),
        ("test-comand = 'a'", ["test-comand", "test-command"]),
    ] {
        set(&project, table);
        project.engine(&["realize", "release"]).expect(2).saying(&words);
        project.engine(&["list"]).expect(0);
    }
    project.define("default = python_release('all', source('.'), variants = {'CU-12': {}})");
    project.refused(2, &["CU-12", "local version"]);
    assert!(!project.path("engine.lock").exists());
}

const TABLE: &str = r##"
    build = "cp39-*"
    before-all = "yum install -y libyaml-devel"
    before-build = ["pip install six", "python -c 'import six' && echo \"#define BASE $BASE\" > {project}/made.h"]
    environment = { BASE = "$(expr 30 + 10)", PIP_BUILD_CONSTRAINT = "constraints.txt" }
    config-settings = { "--global-option" = ["build_ext", "-lyaml"] }
    test-sources = "tests"
    test-extras = "test"
    test-groups = "checks"
    test-requires = "-r tests/needs.txt"
    test-environment = "WHO='the test'"
    before-test = "echo ready > /tmp/ready"
    test-command = "python tests/check.py"
    [project.optional-dependencies]
    test = ["iniconfig"]
    never = ["setuptools<0.1"]
    [dependency-groups]
    checks = [{ include-group = "more" }]
    more = ["idna"]
"##;

#[test]
fn the_options_shape_each_variant_and_its_test() {
    let project = adder(TABLE);
    project.write("constraints.txt", "six==1.16.0\nunused==1\n");
    project.write("tests/needs.txt", "\u{feff}mdurl\r\n");
    project.write(
        "tests/check.py",
        "import adder, idna, iniconfig, mdurl, os
print(adder.get(), os.environ['WHO'], open('/tmp/ready').read().strip(), os.path.exists('setup.py'))",
    );
    project.write(
        "kernel.c",
        "#include <yaml.h>\n#include \"made.h\"\nlong kernel(void) { return BASE + MORE + !yaml_get_version_string(); }\n",
    );
    project.define(
        r#"default = python_release("all", source("."), sdist = False, conda = ["yaml"], variants = {
            "one": {"env": {"CPPFLAGS": "-DMORE=1"}},
            "two.b": {"env": {"CPPFLAGS": "-DMORE=2"}},
        })"#,
    );
    let project = project.with_variable("CIBW_BUILD", "cp313-*");
    let report = project.realize(&[]);
    assert_eq!(files(&report), ["adder-1.0+one-cp313-cp313", "adder-1.0+two.b-cp313-cp313"]);
    assert!(
        report.stderr.contains("`yum install -y libyaml-devel`, since `conda` is given"),
        "{}",
        report.stderr
    );
    let log =
        |label| project.engine(&["log", &format!("all-cp313-manylinux_x86_64-{label}")]).expect(0).stdout;
    assert_eq!([log("one"), log("two.b")], ["41 the test ready False\n", "42 the test ready False\n"]);
    let lock = project.read("engine.lock");
    assert!(lock.contains("six-1.16.0") && !lock.contains("unused"), "{lock}");
    let inside = project.sh("python3 -m zipfile -e result/*two* ../site; ls ../site/*.libs; cat ../site/adder-1.0+two.b.dist-info/METADATA");
    assert!(inside.contains("libyaml") && inside.contains("Version: 1.0+two.b\n"), "{inside}");
}

#[test]
fn python_builds_gives_the_projects_matrix() {
    let project = adder("skip = '*t-* cp315-*'");
    project.define("print([[it.identifier.split('-')[0] for it in python_builds(builds)] for builds in (None, 'cp314t-*', [])])");
    project
        .engine(&["list"])
        .expect(0)
        .saying(&[r#"[["cp311", "cp312", "cp313", "cp314"], ["cp314t"], []]"#]);
}
