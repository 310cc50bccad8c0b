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

/// The real pip is the oracle.
#[test]
fn it_refuses_just_the_wheels_that_pip_refuses() {
    let project = Project::new();
    project.python(
        r#"
        import os, sys, zipfile
        own, machine = "cp3%d" % sys.version_info[1], os.uname().machine
        version = "%d.%d" % sys.version_info[:2]
        tags = f"""py3-none-any py2-none-any py2.py3-none-any py399-none-any {own}-none-any {own}-{own}-any cp36-none-any
            py3-none-win_amd64 py3-none-macosx_11_0_arm64 py3-none-linux_s390x py3-none-linux_{machine} py3-none-musllinux_1_2_{machine}
            py3-none-manylinux2014_{machine} py3-none-manylinux_2_99_{machine} py3-none-manylinux_2_99_{machine}.manylinux_2_17_{machine}
            {own}-{own}-linux_{machine} {own}-{own}t-linux_{machine} cp36-cp36m-linux_{machine} cp36-abi3-linux_{machine}
            cp399-abi3-linux_{machine} cp36-abi3t-linux_{machine} pp310-pypy310_pp73-linux_{machine}""".split()
        cases = [(tag, {}) for tag in tags]
        ranges = [">=3.99", "<3.6", f"=={version}.*", f"!={version}.*", f"~={version}", f"~=3.6.1", f">{version}.0rc1,<4", "nonsense"]
        about = "Metadata-Version: 2.1\nName: p\nVersion: 1\n"
        changes = [{"p-1.dist-info/METADATA": about + f"Requires-Python: {it}\n"} for it in ranges]
        changes += [{"p-1.dist-info/WHEEL": "Wheel-Version: 2.0\n"}, {"q-1.dist-info/METADATA": ""}, {"p-1.data/odd/x": ""}]
        changes += [{"p-1.dist-info/entry_points.txt": "[console_scripts]\np = p\n"}]
        for number, (tag, more) in enumerate(cases + [("py3-none-any", it) for it in changes]):
            os.makedirs(f"wheels/w{number}")
            files = {"p.py": "", "p-1.dist-info/RECORD": "", "p-1.dist-info/METADATA": about, "p-1.dist-info/WHEEL": "Wheel-Version: 1.0\n"}
            with zipfile.ZipFile(f"wheels/w{number}/p-1-{tag}.whl", "w") as archive:
                for name, text in {**files, **more}.items():
                    archive.writestr(name, text)
        "#,
    );
    project.define(
        r#"
        names = [path.split("/")[0] for path in files(source("wheels"))]
        made = {name: derivation("made-" + name, src = source("wheels/" + name), script = "cp * $out") for name in names}
        default = [check_wheel(name, made[name], "python -c 'import p'") for name in names]
        "#,
    );
    let pips = project.sh(
        "for it in $(ls wheels); do python3 -m pip install -q --no-index --target ../site/$it wheels/$it/* &> /dev/null || echo $it; done",
    );
    let done = project.engine(&["realize", "--json", "--keep-going"]).expect(1);
    assert_eq!(done.stderr.matches("| pip would refuse").count(), pips.lines().count(), "{}", done.stderr);
    let mut refused: Vec<_> = pips.lines().collect();
    refused.sort_unstable();
    assert_eq!(done.report().having("failed"), refused);
}

#[test]
fn the_script_sees_condas_packages_in_the_wheels_site_packages() {
    let project = Project::defined(
        r#"
        python = pinned_tools("python", conda = ["python=3.12", "pyyaml"])
        default = check_wheel("check", wheel("wheel", {"ops": source("ops")}), python = python, requires = ["six"], script = """
            python -c 'import ops, six, yaml; assert len({it.split("/site-packages/")[0] for it in [ops.__file__, six.__file__, yaml.__file__]}) == 1; yaml.CLoader'
        """)
        "#,
    );
    project.write("pyproject.toml", "[project]\nname = 'ops'\nversion = '1'\ndependencies = ['pyyaml']");
    project.write("ops/__init__.py", "");
    project.realize(&[]);
    assert_eq!(project.read("engine.lock").matches(".whl").count(), 1);
}
