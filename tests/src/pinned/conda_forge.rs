//! Real compilers from conda-forge.

use crate::support::{NOTHING, Project};

#[test]
fn a_wheel_is_built_with_no_file_of_the_host() {
    let project = Project::defined(
        r#"
        tools = pinned_tools("cxx", conda = ["gxx=13", "cmake", "ninja", "python=3.12", "pip"])
        native = cmake(name = "native", src = source("native"), tools = [tools])
        packed = wheel(name = "packed", contents = {"demo": [native]}, python = tools)
        default = derivation(name = "use", inputs = {"WHEEL": packed}, tools = [tools], script = '''
            exec > $out/said
            pip install -q --no-index --target site $WHEEL/*-cp312-cp312-*.whl
            PYTHONPATH=site /usr/bin/env python3 -c 'from demo import answer; print(answer.text)'
            echo 'int main(void) { return 0; }' > a.c; cc -c a.c; ar rc a.a a.o; gcc a.a; ./a.out
            sleep 1; ar rc b.a a.o; ranlib b.a; cmp a.a b.a
            echo é | gzip | zcat | xz | xzcat | awk '{ print length }' | sed s/1/one/ | grep one
            /bin/sh -c 'ls /etc /usr/lib' | xargs
            python -v -c 'import json' 2>&1 | grep -c 'bytecode is stale' || true
        ''')
        mixed = derivation(name = "mixed", tools = [host_tools("cc"), tools], script = '''
            echo 'int main(void) { return 0; }' > a.c; cc a.c; ./a.out
            { cc -dumpmachine; python -V; readlink -f /usr/bin/sed; } > $out/said
        ''')
        "#,
    );
    project.write("pyproject.toml", "[project]\nname = 'demo'\nversion = '1'");
    project.write(
        "native/CMakeLists.txt",
        "
        cmake_minimum_required(VERSION 3.20)
        project(demo CXX)
        find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
        Python_add_library(answer MODULE WITH_SOABI answer.cc)
        install(TARGETS answer DESTINATION .)
        ",
    );
    project.write(
        "native/answer.cc",
        r#"
        #include <Python.h>
        #include <string>
        static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "answer"};
        PyMODINIT_FUNC PyInit_answer() {
            PyObject *module = PyModule_Create(&definition);
            PyModule_AddStringConstant(module, "text", std::to_string(6 * 7).c_str());
            return module;
        }
        "#,
    );
    let bare = project.with_variable("PATH", "/nowhere");
    let said = bare.realize(&[]).text("said");
    assert_eq!(said, "42\none\n/etc: group hosts nsswitch.conf passwd /usr/lib: locale\n0");
    assert_eq!(project.sh(r#"ls "$ENGINE_STORE/records" | grep -c host-tools || true"#), "0");
    assert_eq!(project.realize(&["--offline", "--locked"]).built(), NOTHING);

    let mixed = project.realize(&["--offline", "--locked", "mixed"]).text("said");
    let lines: Vec<_> = mixed.lines().collect();
    assert_eq!(lines[0], project.sh("cc -dumpmachine"));
    assert!(lines[1].starts_with("Python 3.12.") && lines[2].contains("pinned"), "{mixed}");

    project.sh("sed -i 's/pip install/perl/' engine.star");
    project.refused(1, &["`perl` is not among", "`conda` in `cxx`"]);
}

#[test]
fn an_old_python_works_from_a_store_with_accents() {
    let project = Project::defined(
        r#"
        old = pinned_tools("old", conda = ["python=3.6", "pip"], pypi = ["six"])
        default = derivation("use", tools = old, script = "python3 -c 'import six; print(six.PY3)' > $out/f")
        "#,
    );
    assert_eq!(project.with_store("störe").with_variable("LC_ALL", "C").realize(&[]).text("f"), "True");
}
