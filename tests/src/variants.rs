//! One definition that builds for several Python versions side by side.

use std::path::Path;

use crate::support::Project;

#[test]
fn python_versions_share_what_they_have_in_common() {
    let project = Project::defined(
        r#"
        cc = host_tools("cc")
        core = derivation("core", src = source("core.c"), tools = [cc], script = "cc -fPIC -c core.c -o $out/core.o")

        def module(version):
            python = pinned_tools("python" + version, conda = ["python=" + version])
            return derivation("module-" + version, src = source("module.c"), inputs = {"CORE": core}, tools = [cc, python], script = """
                cc -shared -fPIC $(python3-config --includes) module.c $CORE/core.o -o answer$(python3-config --extension-suffix)
                python3 -c 'import answer; print(answer.value, answer.minor, answer.__file__)' > $out/seen
            """)

        default = {version: module(version) for version in ["3.11", "3.12"]}
        "#,
    );
    project.write(
        "module.c",
        r#"
        #include <Python.h>
        int core(void);
        static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "answer"};
        PyMODINIT_FUNC PyInit_answer(void) {
            PyObject *module = PyModule_Create(&definition);
            PyModule_AddIntConstant(module, "value", core());
            PyModule_AddIntConstant(module, "minor", PY_MINOR_VERSION);
            return module;
        }
        "#,
    );
    project.write("core.c", "int core(void) { return 42; }\n");
    let report = project.realize(&[]);
    assert_eq!(report.built(), ["core", "module-3.11", "module-3.12"]);
    assert_eq!(report.stderr.matches("building  core").count(), 1, "{}", report.stderr);
    for minor in [11, 12] {
        let output = report.json["outputs"][format!("module-3.{minor}")].as_str().unwrap();
        let seen = std::fs::read_to_string(Path::new(output).join("seen")).unwrap();
        assert!(seen.starts_with(&format!("42 {minor} /build/answer.cpython-3{minor}-")), "{seen}");
    }
}
