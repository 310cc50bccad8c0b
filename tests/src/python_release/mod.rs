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
pub fn adder(table: &str) -> Project {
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

/// Its build script compiles and runs a program, as those of many crates do.
pub fn in_rust() -> Project {
    let project = Project::new();
    project.write(
        "Cargo.toml",
        "[package]\nname = 'adder'\nversion = '1.0.0'\nedition = '2021'\n[lib]\ncrate-type = ['cdylib']
         [dependencies]\npyo3 = { version = '0.27', features = ['extension-module'] }\n[workspace]\n",
    );
    project.write(
        "build.rs",
        r#"fn main() { assert!(std::process::Command::new("rustc").arg("-V").status().unwrap().success()) }"#,
    );
    project.write(
        "src/lib.rs",
        "#[pyo3::pymodule]\nmod adder {\n#[pyo3::pyfunction]\nfn get() -> &'static str { std::env::consts::ARCH }\n}\n",
    );
    project.write(
        "pyproject.toml",
        r#"
        [build-system]
        requires = ["maturin"]
        build-backend = "maturin"
        [project]
        name = "adder"
        version = "1.0.0"
        [tool.cibuildwheel]
        test-command = 'python -c "import adder, platform; assert adder.get() == platform.machine()"'
        "#,
    );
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
