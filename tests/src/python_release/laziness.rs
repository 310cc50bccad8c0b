//! A definition builds nothing for stages that nobody wants.

use super::adder;

const TWO: &str = r#"
    print("once")
    def checked(name, src):
        return check_wheel(name + "-check", python_project(name, src), script = "python -c 'import adder'")
    good = checked("good", source("."))
    bad = checked("bad", derivation("broken", script = "false"))
    names = write_files("names", {"all": files(good)[0] if option("reads", False) else ""})
    release = python_release("release", source("."))
"#;

#[test]
fn only_what_is_asked_for_is_built() {
    let project = adder("");
    project
        .write("pyproject.toml", "[project]\nname = 'adder'\nversion = '1.0'\ndynamic = ['dependencies']\n");
    project.define(TWO);
    let listed = project.engine(&["list"]).expect(0);
    assert!(listed.stdout.contains("bad-build") && listed.stderr == "once\n", "{}", listed.stderr);
    assert!(!project.path("engine.lock").exists());
    assert!(
        project
            .engine(&["list", "release"])
            .expect(0)
            .stdout
            .contains("release-cp314t-manylinux_x86_64-build")
    );

    // A dry run builds no wheel in order to learn what its check needs.
    assert_eq!(project.realize(&["good", "--dry-run"]).built(), ["good-requires"]);
    let report = project.realize(&["names", "--set", "reads=true"]);
    assert_eq!(report.built(), ["good", "good-build", "good-check", "names"]);
    assert!(
        report.text("all").ends_with(".whl") && report.stderr.matches("once").count() == 1,
        "{}",
        report.stderr
    );
    project.engine(&["realize", "bad"]).expect(1).saying(&["stage `broken`"]);
}
