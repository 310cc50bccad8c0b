//! `shared_library` and `python_extension`.

use crate::support::Project;

#[test]
fn an_extension_links_to_a_library_and_an_edit_compiles_one_file() {
    let project = Project::defined(
        r#"
        cc = host_tools("cc", "c++", "python3")
        core = shared_library("core", source("core"), file = "lib/libcore.so", tools = cc, includes = "include",
                              defines = {"WORD": '"it\'s $HOME *"', "ON": True, "OFF": False, "ONE": 1, "ZERO": 0})
        default = python_extension("ext", source("ext"), module = "ops._ext", sources = ["module.c"], tools = cc,
                                   inputs = {"CORE": core}, link_flags = "-L$CORE/lib", libraries = "core",
                                   run_paths = ["$ORIGIN/a,b", "$CORE/lib"])
        used = derivation("used", src = default, runtime = [core], tools = cc,
                          script = "python3 -c 'from ops._ext import word; print(word)' > $out/word")
        "#,
    );
    project
        .write("core/include/core.h", "#if ON && !defined OFF && ONE && defined ZERO\n#define OK\n#endif\n");
    project.write("core/-a b.c", "#include <core.h>\n#ifdef OK\nconst char *first = WORD;\n#endif\n");
    let second = "#include <string>\nextern \"C\" const char *first;\n\
                  extern \"C\" const char *word() { static std::string it = first; return it.c_str(); }\n";
    project.write("core/deep/b.cpp", second);
    project.write("ext/unused.c", "#error");
    project.write(
        "ext/module.c",
        r#"
        #include <Python.h>
        const char *word(void);
        static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "_ext", NULL, -1, NULL};
        PyMODINIT_FUNC PyInit__ext(void) {
            PyObject *made = PyModule_Create(&module);
            PyModule_AddStringConstant(made, "word", word());
            return made;
        }
        "#,
    );
    assert_eq!(project.realize(&["used"]).text("word"), "it's $HOME *");
    project.realize(&[]);
    assert!(project.sh("readelf -d result/ops/_ext.*.so").contains("[$ORIGIN/a,b:/engine/core/lib]"));

    project.write("core/deep/b.cpp", &format!("{second}int more;\n"));
    assert_eq!(project.realize(&["core"]).steps("core"), (2, 1));
    project.write("core/deep/b.cpp", "nonsense");
    project.refused(1, &["deep/b.cpp:1", "engine.star:2"]);
    project.define("shared_library('a', source('core'), sources = ['a.h'])");
    project.refused(2, &["`sources` has \"a.h\""]);
}
