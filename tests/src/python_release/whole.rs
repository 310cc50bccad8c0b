//! From `init` to a folder that can be published.

use super::{adder, files, set};
use crate::support::NOTHING;

const TABLE: &str = r#"
    build = "cp312-* cp314t-*"
    test-command = "python {project}/check.py"
"#;

#[test]
fn a_release_is_tested_repeatable_and_shared() {
    let project = adder(TABLE);
    project.write(
        "check.py",
        "import adder, os\nassert (adder.get(), os.environ['CIBUILDWHEEL']) == (42, '1')\n",
    );
    project.write(".gitignore", "result\n");
    let in_ci =
        project.with_variable("GITHUB_ACTIONS", "true").with_variable("GITHUB_STEP_SUMMARY", "../summary");
    let first = in_ci.realize(&["release", "--out", "dist"]);
    let summary = project.read("../summary");
    assert!(
        summary.contains("| time |\n| --- | --- | --- | --- | --- |\n| cp312\\-manylinux\\_x86\\_64 |"),
        "{summary}"
    );
    assert_eq!(files(&first), ["adder-1.0-cp312-cp312", "adder-1.0-cp314-cp314t", "adder-1.0.tar.gz"]);
    for words in [
        "the builds for macOS, Windows, which engine cannot make; and musllinux_x86_64",
        "cp314-cp314t-manylinux_2_5_x86_64",
        "passed",
    ] {
        assert!(first.stderr.contains(words), "{}", first.stderr);
    }
    assert!(!first.stderr.contains("warning"), "{}", first.stderr);
    assert_eq!(project.read("engine.lock").matches("name = \"gxx\"").count(), 1);
    assert_eq!(
        project.sh("tar tvf dist/*.tar.gz --numeric-owner --utc | awk '{print $2, $4}' | sort -u"),
        "0/0 1980-01-02"
    );
    assert_eq!(
        project.with_variable("PATH", "/nowhere").realize(&["release", "--locked", "--offline"]).built(),
        NOTHING
    );

    project.sh("rm -r dist");
    project.commit_all();
    assert_eq!(project.realize(&["release", "--release"]).names(), first.names());
    project.engine(&["verify", "release"]).expect(0);
    project.engine(&["lock", "--prune"]).expect(0);
    assert_eq!(project.sh("git diff engine.lock | grep -c '^-.tools.release' || true"), "0");

    let public = project.engine(&["key", "generate", "../key"]).expect(0).stdout;
    let cache = project.root().join("cache");
    let cache = ["--cache", cache.to_str().unwrap()];
    project.engine(&[&["push", "release", "--key", "../key"], &cache[..]].concat()).expect(0);
    let other = project.elsewhere("other");
    let hit = other.realize(&[&["release", "--locked", "--trust", public.trim()], &cache[..]].concat());
    assert_eq!((hit.built(), hit.names()), (NOTHING.map(String::from).to_vec(), first.names()));
    let megabytes: u64 = other.sh("du -sm \"$ENGINE_STORE\" | cut -f1").parse().unwrap();
    assert!(megabytes < 100 && !hit.stderr.contains("installed"), "{megabytes} MB\n{}", hit.stderr);

    // A build, a test and a toolchain that fail leave the others' results to be seen.
    let faults = r#"
        build = "cp31[123]-* cp314t-*"
        test-command = "python {project}/check.py"
        overrides = [
            { select = "cp311-*", before-build = "false" },
            { select = "cp312-*", test-command = "false" },
            { select = "cp313-*", test-requires = "setuptools<0.1" },
        ]"#;
    set(&project, faults);
    let said = project.engine(&["realize", "release"]).stderr;
    let row = |name: &str| {
        said.lines().rfind(|line| line.trim_start().starts_with(name)).unwrap_or_else(|| panic!("{said}"))
    };
    for (name, verdict) in
        [("cp311-", "the build failed"), ("cp312-", "failed"), ("cp313-", "failed"), ("cp314t-", "passed")]
    {
        assert!(row(name).contains(verdict), "{said}");
    }
    assert_eq!(said.matches("error: stage `release-cp311").count(), 1, "{said}");
}

#[test]
fn one_wheel_of_the_stable_abi_is_tested_on_each_python() {
    let project = adder("build = 'cp31[23]-*'");
    project.write(
        "setup.py",
        "from setuptools import *
setup(ext_modules=[Extension('adder', ['module.c', 'kernel.c'], py_limited_api=True)],
      options={'bdist_wheel': {'py_limited_api': 'cp312'}})",
    );
    project.define(r#"default = python_release("all", source("."), sdist = False, test = "python -c 'import adder, sys; print(sys.version)'")"#);
    let report = project.realize(&[]);
    assert_eq!(files(&report), ["adder-1.0-cp312-abi3"]);
    assert_eq!(report.built().iter().filter(|it| it.ends_with("-build")).count(), 1);
    assert!(project.engine(&["log", "all-cp313-manylinux_x86_64"]).expect(0).stdout.starts_with("3.13."));
}

#[test]
#[ignore = "installs Rust; scripts/examples runs it"]
fn a_maturin_project_is_released_with_its_sdist() {
    let project = super::in_rust();
    project.engine(&["init"]).expect(0);
    let report = project.with_variable("CIBW_BUILD", "cp31[23]-*").realize(&["release"]);
    assert_eq!(files(&report), ["adder-1.0.0-cp312-cp312", "adder-1.0.0-cp313-cp313", "adder-1.0.0.tar.gz"]);
}
