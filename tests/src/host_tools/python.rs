//! Python: the system's, a venv, and one behind a shim.

use super::{builds, builds_nothing, stage};
use crate::support::Project;

/// Makes a venv of the system's Python, and gives the folder of its packages.
fn venv(project: &Project, folder: &str) -> String {
    project.sh(&format!(
        "/usr/bin/python3 -m venv --without-pip '{folder}'; echo '{folder}'/lib/python3*/site-packages"
    ))
}

#[test]
fn the_system_python_builds_and_loads_an_extension() {
    let project = Project::new();
    project.write(
        "src/m.c",
        r#"
        #include <Python.h>
        static PyModuleDef module = {PyModuleDef_HEAD_INIT, "m", "native"};
        PyMODINIT_FUNC PyInit_m(void) { return PyModule_Create(&module); }
        "#,
    );
    let script = "cc -shared -fPIC $(python3-config --includes) m.c -o m.so
        python3 -c 'import bz2, ctypes, lzma, sqlite3, ssl, zlib, m; print(m.__doc__)'
        python3 -c 'import site, os; print(sum(len(os.listdir(p)) for p in site.getsitepackages() if os.path.isdir(p)))'";
    stage(&project, "'/usr/bin/python3', 'cc'", script);
    builds(&project, "native\n0");
}

#[test]
fn the_standard_library_has_reproducible_bytecode() {
    let project = Project::new();
    let script = "python3 -v -c 'import argparse' 2>&1 | grep -c 'code object from .*argparse.*pyc'";
    stage(&project, "'/usr/bin/python3'", script);
    builds(&project, "1");
    assert_eq!(project.with_store("other").realize(&[]).field("key"), project.realize(&[]).field("key"));
}

#[test]
fn a_venv_brings_its_packages_but_not_their_bytecode() {
    let project = Project::new().with_path("my venv/bin");
    let packages = venv(&project, "my venv");
    stage(&project, "'python3'", "python -c 'import added; print(added.N)' || echo none");
    builds(&project, "none");
    project.write(&format!("{packages}/added/__init__.py"), "N = 1\n");
    builds(&project, "1");
    project.sh(&format!("python3 -c 'import added'; test -d '{packages}/added/__pycache__'"));
    builds_nothing(&project);
    project.write(&format!("{packages}/added/__init__.py"), "N = 2\n");
    builds(&project, "2");
}

#[test]
fn a_script_brings_only_the_distributions_that_it_needs() {
    let project = Project::new();
    let project = project.with_variable("HOME", project.path("home")).with_path("bin");
    let packages = project.sh("/usr/bin/python3 -c 'import site; print(site.getusersitepackages())'");
    let install = |name: &str, code: &str, metadata: &str| {
        project.write(&format!("{packages}/{name}.py"), code);
        project.write(&format!("{packages}/{name}-1.dist-info/METADATA"), metadata);
        project.write(&format!("{packages}/{name}-1.dist-info/RECORD"), &format!("{name}.py,,\n"));
    };
    install("top", "from low_level import N\n", "Requires-Dist: Low-Level (>=1)\n");
    install("low_level", "N = 1\n", "");
    project.write_program("bin/tool", "#!/usr/bin/python3\nimport json, top\nprint(top.N)\n");
    stage(&project, "'tool'", "tool");
    builds(&project, "1");
    install("unrelated", "", "");
    builds_nothing(&project);
    install("low_level", "N = 2\n", "");
    builds(&project, "2");
}

/// The manager is a stand-in for pyenv, which Debian 12 does not package: same layout, same shim, same `which`.
#[test]
fn a_shim_stands_for_the_version_that_it_would_run() {
    let project = Project::new().with_path("pyenv/shims");
    let root = project.path("pyenv");
    let root = root.display();
    project.write_program(
        "pyenv/libexec/pyenv",
        r#"
        #!/bin/sh
        version=${PYENV_VERSION:-$(cat .python-version 2>/dev/null || cat "$PYENV_ROOT/version")}
        program=$PYENV_ROOT/versions/$version/bin/$2
        [ -x "$program" ] || { echo "pyenv: version $version is not installed" >&2; exit 1; }
        case $1 in which) echo "$program" ;; exec) shift 2; exec "$program" "$@" ;; esac
        "#,
    );
    project.write_program(
        "pyenv/shims/python3",
        &format!("#!/usr/bin/env bash\nexport PYENV_ROOT=\"{root}\"\nexec \"{root}/libexec/pyenv\" exec \"${{0##*/}}\" \"$@\"\n"),
    );
    for version in ["a", "b", "c", "d"] {
        venv(&project, &format!("pyenv/versions/{version}"));
    }
    stage(&project, "'python3'", "python3 -c 'import sys; print(sys.prefix[-1])'");
    let project = project.with_variable("PYENV_VERSION", "");
    for version in ["a", "b"] {
        project.write("pyenv/version", version);
        builds(&project, version);
    }
    project.write(".python-version", "c");
    builds(&project, "c");
    builds(&project.with_variable("PYENV_VERSION", "d"), "d");
    project.write(".python-version", "e");
    project.engine(&["realize"]).saying(&["version e is not installed"]);
}
