//! `python_project`, with the real back ends from the Python index.

mod back_ends;
mod hollow;
mod requirements;
mod setuptools;
mod versions;

use std::io::Read;
use std::path::PathBuf;

use crate::support::{Project, Report};

const DEFINITION: &str = r#"default = python_project(name = "wheel", src = source("."))"#;

/// The module `native`, whose `value` is what `answer()` gives.
const MODULE: &str = r#"
    #include <Python.h>
    int answer(void);
    static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "native"};
    PyMODINIT_FUNC PyInit_native(void) {
        PyObject *module = PyModule_Create(&definition);
        PyModule_AddIntConstant(module, "value", answer());
        return module;
    }
"#;

fn answer(project: &Project, value: u32) {
    project.write("answer.c", &format!("int answer(void) {{ return {value}; }}\n"));
}

fn wheel(report: &Report) -> PathBuf {
    let [name] = &report.names()[..] else { panic!("{:?}", report.names()) };
    report.path().join(name)
}

/// The text of the member whose name ends so.
fn member(report: &Report, ending: &str) -> Option<String> {
    let mut archive = zip::ZipArchive::new(std::fs::File::open(wheel(report)).unwrap()).unwrap();
    let name = archive.file_names().flatten().find(|name| name.ends_with(ending))?.into_owned();
    let mut text = String::new();
    archive.by_name(&name).unwrap().read_to_string(&mut text).unwrap();
    Some(text)
}

/// What Python code prints, with the wheel unpacked beside it.
fn with_wheel(project: &Project, report: &Report, code: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    zip::ZipArchive::new(std::fs::File::open(wheel(report)).unwrap()).unwrap().extract(&folder).unwrap();
    project
        .with_variable("PYTHONPATH", folder.path())
        .with_variable("CODE", code)
        .sh(r#"python3 -c "import os; os.chdir('/'); $CODE""#)
}
