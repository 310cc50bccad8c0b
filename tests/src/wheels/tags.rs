//! Tags, for wheels with and without native code.

use super::{Wheel, define, package};
use crate::support::Project;

const MODULE: &str = r#"
    #include <Python.h>
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_native", "compiled"};
    PyMODINIT_FUNC PyInit__native(void) { return PyModule_Create(&module); }
"#;

const PYTHON: &str = "python = host_tools('python3')";

/// The package, with an extension module under this name.
fn with_module(name: &str) -> Project {
    let project = package("");
    project.write("module.c", MODULE);
    project.sh(&format!(
        r#"include=$(python3 -c "import sysconfig; print(sysconfig.get_path('include'))")
           cc -shared -fPIC -I"$include" module.c -o ops/{name}"#
    ));
    define(&project, PYTHON);
    project
}

/// Such as `cp311`.
fn python_tag(project: &Project) -> String {
    project.sh("python3 -c 'import sys; print(\"cp%d%d\" % sys.version_info[:2])'")
}

#[track_caller]
fn tagged(project: &Project, start: &str) -> Wheel {
    let wheel = Wheel::of(project);
    let tag = wheel.name.strip_prefix("ops-1.0-").unwrap().strip_suffix(".whl").unwrap();
    assert!(tag.starts_with(start), "{tag}");
    let is_pure = tag.ends_with("-any");
    let about = format!("Wheel-Version: 1.0\nGenerator: engine\nRoot-Is-Purelib: {is_pure}\nTag: {tag}\n");
    assert_eq!(wheel.text("/WHEEL"), about);
    wheel
}

#[test]
fn with_no_native_code_it_is_for_any_python_and_machine() {
    let project = package("");
    project.write("ops/only_by_name.so", "text");
    tagged(&project, "py3-none-any");
    define(&project, PYTHON);
    tagged(&project, "py3-none-any");
}

#[test]
fn a_library_or_a_program_ties_it_to_the_machine() {
    for flags in ["-shared -fPIC -o ops/libk.so", "-o ops/tool"] {
        let project = package("");
        project.sh(&format!("echo 'int main() {{}}' | cc -xc - {flags}"));
        tagged(&project, "py3-none-manylinux_2_");
    }
}

#[test]
fn an_extension_module_ties_it_to_its_python_and_is_imported() {
    let project = with_module("_native.so");
    let python = python_tag(&project);
    let user = tagged(&project, &format!("{python}-{python}-manylinux_2_")).install(&project);
    assert_eq!(user.sh("python -c 'from ops import _native; print(_native.__doc__)'"), "compiled");
    define(&project, "");
    project.refused(1, &["ops/_native.so is an extension module", "python = "]);
}

#[test]
fn a_modules_name_tells_its_abi() {
    let project = with_module("_native.abi3.so");
    tagged(&project, &format!("{}-abi3-manylinux_2_", python_tag(&project)));
    define(&project, &format!("{PYTHON}, abi3 = '3.8'"));
    tagged(&project, "cp38-abi3-manylinux_2_");
    for (oldest, status, words) in [("3.99", 1, "stable ABI of Python 3.99"), ("38", 2, "such as \"3.9\"")] {
        define(&project, &format!("{PYTHON}, abi3 = '{oldest}'"));
        project.refused(status, &[words]);
    }
    define(&project, PYTHON);
    project.sh("mv ops/_native.abi3.so ops/_native.cpython-35m-x86_64-linux-gnu.so");
    project.refused(1, &["cpython-35m", "built for another Python", "same Python"]);
}
