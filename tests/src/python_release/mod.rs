//! `python_release`, on conda-forge's Pythons and compiler.

use crate::support::{Project, Report};

mod laziness;
mod settings;
mod sharing;
mod whole;

const MODULE: &str = r#"
    #include <Python.h>
    long kernel(void);
    static PyObject *get(PyObject *self, PyObject *none) { return PyLong_FromLong(kernel()); }
    static PyMethodDef methods[] = {{"get", get, METH_NOARGS, NULL}, {NULL}};
    static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "adder", NULL, -1, methods};
    PyMODINIT_FUNC PyInit_adder(void) { return PyModule_Create(&module); }
"#;

/// `table` is the text of `[tool.cibuildwheel]`.
fn adder(table: &str) -> Project {
    let project = Project::new();
    project.write("module.c", MODULE);
    project.write("kernel.c", "long kernel(void) { return 42; }\n");
    project.write("README.md", "Adds.\n");
    project.write(
        "setup.py",
        "from setuptools import *\nsetup(ext_modules=[Extension('adder', ['module.c', 'kernel.c'])])\n",
    );
    set(&project, table);
    project.engine(&["init"]).expect(0);
    project
}

fn set(project: &Project, table: &str) {
    let head =
        "[project]\nname = 'adder'\nversion = '1.0'\nreadme = 'README.md'\nrequires-python = '>=3.11'\n";
    project.write("pyproject.toml", &format!("{head}[tool.cibuildwheel]\n{table}\n"));
}

/// Each without its platform.
fn files(report: &Report) -> Vec<String> {
    report.names().iter().map(|name| name.split("-manylinux").next().unwrap().to_owned()).collect()
}
