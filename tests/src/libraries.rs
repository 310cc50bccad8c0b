//! `shared_library` and `python_extension`.

use std::fs;

use crate::support::{Project, repository};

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
    project.define("shared_library('a', source('core'), file = '../a.so')");
    project.refused(2, &["`file` is \"../a.so\""]);
}

#[test]
fn cuda_files_get_the_same_defines_and_their_device_code_is_linked() {
    let project = Project::defined(
        r#"
        cuda = cuda_tools(version = "12.9", architectures = option("gpu", "8.0"), conda = ["cuda-cuobjdump"])
        static = option("static", False)
        library = partial(shared_library, src = source("k"), file = "libk.so", tools = cuda, includes = "a,b",
                          defines = {"WORD": '"it\'s $HOME, `id` \\x41"'}, cuda_flags = "-rdc=true",
                          libraries = ["cudart_static"] if static else [], link_flags = "-Wl,-z,defs")
        default, again = library("k"), library("again", steps = False)
        dump = derivation("dump", src = default, tools = cuda, script = "cuobjdump -lelf libk.so > $out/code")
        "#,
    );
    project.write_bytes(
        "engine.lock",
        fs::read(repository().join("examples/cuda-kernels/engine.lock")).unwrap(),
    );
    project.write("k/a,b/twice.h", "__device__ int twice(int x);\n");
    project.write("k/twice.cu", "__device__ int twice(int x) { return 2 * x; }\n");
    project.write(
        "k/kernel.cu",
        r#"
        #include <twice.h>
        __global__ void kernel(int *x) { *x = twice(*x); }
        extern "C" const char *word() { return WORD; }
        "#,
    );
    project.write(
        "k/host.c",
        "#include <cuda_runtime_api.h>\nint version(void) { int it; cudaRuntimeGetVersion(&it); return it; }\n",
    );
    let first = project.realize(&["--locked"]);
    assert!(project.sh("readelf -d result/libk.so").contains("[libcudart.so.12]"));
    assert!(project.realize(&["dump", "--no-link"]).text("code").contains("sm_80"));
    assert_eq!(project.realize(&["again", "--no-link"]).field("digest")["again"], first.field("digest")["k"]);

    // The C file is not compiled again.
    let other = project.realize(&["--set", "gpu=9.0"]);
    assert_eq!(other.steps("k"), (4, 1));
    assert_ne!(other.path(), first.path());

    assert_eq!(project.realize(&["--set", "static=on"]).steps("k"), (1, 4));
    let call = "import ctypes as c; k = c.CDLL('result/libk.so'); k.word.restype = c.c_char_p; \
                print(k.version(), k.word().decode())";
    assert_eq!(project.with_variable("CALL", call).sh(r#"python3 -c "$CALL""#), "12090 it's $HOME, `id` A");
}
