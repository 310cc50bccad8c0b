//! Requirements that have only an sdist.

use crate::support::{NOTHING, Project};

fn project(arguments: &str) -> Project {
    let project = Project::defined(&format!(
        "default = derivation('use', tools = [pinned_tools('tools', pypi = ['engine-test-outer'], {arguments})],
                              script = 'python3 -c \"import outer; print(outer.value)\" > $out/value')"
    ));
    project.with_variable("PIP_FIND_LINKS", project.root().join("links"))
}

/// `setup` is more arguments for `setup()`.
fn publish(project: &Project, name: &str, version: &str, setup: &str, file: &str, code: &str) {
    let folder = format!("../links/{name}-{version}");
    let script = format!(
        "import os, setuptools\nassert os.getcwd() == '/build'\nsetuptools.setup(name='{name}', version='{version}', {setup})\n"
    );
    project.write(&format!("{folder}/setup.py"), &script);
    project.write(&format!("{folder}/{file}"), code);
    project.sh(&format!(
        "cd ../links; tar czf {name}-{version}.tar.gz {name}-{version}; rm -r {name}-{version}"
    ));
}

const NATIVE: &str = r#"
    #include <Python.h>
    static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "inner", NULL, -1, NULL};
    PyMODINIT_FUNC PyInit_inner(void) { PyObject *m = PyModule_Create(&module); PyModule_AddIntConstant(m, "value", 42); return m; }
"#;

#[test]
fn they_are_built_in_the_sandbox_with_their_own_requirements_and_pinned() {
    let project = project("");
    let outer = "py_modules=['outer'], install_requires=['engine-test-inner']";
    publish(&project, "engine-test-outer", "1.0", outer, "outer.py", "from inner import value");
    publish(&project, "engine-test-outer", "2.0rc1", outer, "outer.py", "value = 'too early'");
    publish(
        &project,
        "engine-test-inner",
        "1.0",
        "ext_modules=[setuptools.Extension('inner', ['a.c'])]",
        "a.c",
        NATIVE,
    );
    let report = project.realize(&[]);
    assert_eq!(report.text("value"), "42");
    assert!(report.built().contains(&"tools.sdist.engine-test-inner-build".to_owned()));
    let lock = project.read("engine.lock");
    assert!(
        lock.contains(&project.sh("sha256sum < ../links/engine-test-outer-1.0.tar.gz | cut -c-64")),
        "{lock}"
    );
    assert_eq!(project.realize(&["--locked", "--offline"]).built(), NOTHING);

    publish(&project, "engine-test-outer", "1.1", "py_modules=['outer']", "outer.py", "value = 43");
    assert_eq!(project.with_store("other").realize(&["--locked"]).field("digest"), report.field("digest"));
    project.engine(&["lock", "--prune"]).expect(0);
    assert_eq!(project.read("engine.lock"), lock);
    project.engine(&["lock"]).expect(0);
    assert_eq!(project.realize(&["--locked"]).text("value"), "43");
    assert!(!project.read("engine.lock").contains("inner"));
}

#[test]
fn one_for_condas_python_is_built_by_that_python() {
    let project = project("conda = ['python=3.12']");
    let setup = "py_modules=['outer'] * (os.sys.version_info[1] == 12)";
    publish(&project, "engine-test-outer", "1.0", setup, "outer.py", "value = 1");
    assert_eq!(project.realize(&[]).text("value"), "1");
}

#[test]
fn one_that_does_not_build_is_named() {
    let project = project("");
    publish(&project, "engine-test-outer", "1.0", "a=1/0", "outer.py", "");
    project
        .refused(1, &["ZeroDivisionError", "engine-test-outer-1.0.tar.gz cannot be built", "engine.star:1"]);
}
