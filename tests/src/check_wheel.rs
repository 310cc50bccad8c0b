//! `check_wheel`: what its script sees, and what it does not.

use crate::support::{NOTHING, Project};

const LOAD: &str =
    "import ctypes, os\ndef main(): print(ctypes.CDLL(os.path.dirname(__file__) + '/libops.so').twice())\n";

const DEFINITION: &str = r#"
    cc = host_tools("cc")
    vendor = derivation("vendor", tools = [cc],
        script = "echo 'int answer() { return 21; }' | cc -xc - -shared -Wl,-soname,libanswer.so -o $out/libanswer.so")
    native = derivation("native", tools = [cc], inputs = {"VENDOR": vendor}, runtime = [vendor], script = """
        echo 'int answer(); int twice() { return 2 * answer(); }' > ops.c
        cc ops.c -shared -fPIC -L$VENDOR -lanswer -Wl,-rpath,'$ORIGIN/../../shared/vendor' -o $out/libops.so
    """)
    others = [
        wheel("dependency", {"shared/vendor": vendor}, project = "dependency"),
        wheel("runner", {".": source("runner/runner.py")}, project = "runner"),
    ]
    made = wheel("wheel", {"shared/ops": [source("ops"), native]}, external = ["libanswer.so"],
        python = host_tools("cc", "python3"), requires = option("requires", []) + ["absent; os_name == 'nt'"])
    # A stage of the user's own may give a wheel too.
    copied = derivation("copied", inputs = {"WHEEL": made}, runtime = [vendor], script = "cp $WHEEL/* $out")
    default = check_wheel("check", copied if option("copy", False) else made, requires = ["runner"], src = source("expected"),
        env = {"WORD": "it's"}, script = """
            test "$(ops) $(runner) $WORD" = "$(cat expected)"
            if command -v cc || ls -d /engine/vendor || ls -d /engine/native; then exit 1; fi
            test "$(ls -A)" = expected
            touch $out/stray
            exit 0
        """)
"#;

#[test]
fn the_script_sees_the_wheel_and_its_dependencies_alone() {
    let project = Project::defined(DEFINITION);
    let project = project
        .with_variable("PIP_NO_INDEX", "1")
        .with_variable("PIP_FIND_LINKS", project.root().join("links"));
    let describe = |folder: &str, name: &str, more: &str| {
        project.write(
            &format!("{folder}/pyproject.toml"),
            &format!("[project]\nname = '{name}'\nversion = '1'\n{more}"),
        );
    };
    describe("dependency", "dependency", "");
    describe("runner", "runner", "scripts = {runner = 'runner:main'}");
    let extras = "optional-dependencies = {more = ['absent']}";
    describe(
        ".",
        "ops",
        &format!("dynamic = ['dependencies']\nscripts = {{ops = 'shared.ops:main'}}\n{extras}"),
    );
    project.write("runner/runner.py", "from shared.ops import main\n");
    project.write("ops/__init__.py", LOAD);
    project.write("expected", "42 42 it's\n");
    project.engine(&["list"]).expect(0);
    assert!(!project.path("engine.lock").exists());
    project.sh(
        r#"mkdir ../links; for it in $("$ENGINE" realize others --no-link); do cp "$it"/* ../links; done"#,
    );
    assert_eq!(project.realize(&["--dry-run"]).built(), NOTHING);

    project.refused(1, &["stage `check` failed", "libanswer.so"]);
    let report = project.realize(&["--set", "requires=dependency"]);
    assert_eq!(report.field("digest")["check"], report.field("digest")["wheel"]);
    assert!(project.read("engine.lock").contains("dependency-1-py3"));
    let copied = project.realize(&["--set", "requires=dependency", "--set", "copy=1", "--locked"]);
    assert_eq!(copied.path(), report.path());

    project.define(
        r#"
        new = derivation("new", inputs = {"W": wheel("runner", {".": source("runner/runner.py")}, project = "runner")},
                         script = "cp $W/*.whl $out/runner-1-py3-none-manylinux_2_99_x86_64.whl")
        default = check_wheel("check", new, "true")
        "#,
    );
    project.refused(1, &["pip would refuse", "-static-libstdc++"]);
    project.define("default = check_wheel('check', source('ops'), 'true')");
    project.refused(2, &["`wheel` must be a whole stage", "engine.star:1"]);
    project.define("default = check_wheel('check', derivation('empty', 'true'), 'true')");
    project.refused(2, &["holds 0 wheels"]);
}
