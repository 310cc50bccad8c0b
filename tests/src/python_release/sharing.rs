//! A compile is shared between Pythons exactly when its result is the same.

use super::adder;
use crate::support::{Dice, setting};

/// Each is the C and the Python for one number, and whether the compile can tell one Python from another.
const TERMS: [(&str, &str, bool); 5] = [
    ("#define TERM 7", "7", false),
    ("#include \"own.h\"\n#define TERM OWN", "OWN", false),
    ("#include <patchlevel.h>\n#define TERM PY_MINOR_VERSION", "sys.version_info[1]", true),
    (
        "#if __has_include(<cpython/monitoring.h>)\n#define TERM 5\n#else\n#define TERM 6\n#endif",
        "(5 if sys.version_info >= (3, 13) else 6)",
        true,
    ),
    ("#define TERM GIVEN", "int(os.environ['GIVEN'])", false),
];

/// The oracle is each Python, which works out what its module must say.
#[test]
fn after_each_random_change_each_python_has_its_own_answer() {
    let project = adder(
        "build = 'cp31[23]-*'\ntest-command = 'python {project}/check.py'\n\
         environment-pass = ['GIVEN', 'BUILD_NUMBER']\nenvironment = 'CPPFLAGS=-DGIVEN=$GIVEN'",
    );
    project.define("default = python_release('all', source('.'), sdist = False)");
    project.write("twice.h", "extern int twice;\n");
    let (mut dice, mut seen) = (Dice(setting("ENGINE_TEST_SEED", 1)), std::collections::HashSet::new());
    for round in 0..setting("ENGINE_TEST_CHANGES", 7) as usize {
        let (code, answer, differs) = TERMS.get(round).copied().unwrap_or_else(|| dice.pick(&TERMS));
        let (own, given) = (dice.below(2), dice.below(2));
        project.write("own.h", &format!("#define OWN {own}\n"));
        // It takes long enough for the other Python's build to reach it too.
        let slow =
            "#define A(x) x x x x x x x x\nint slow(volatile int n) { A(A(A(A(n = n * n + 1;)))) return n; }";
        project.write("kernel.c", &format!("#include \"twice.h\"\n#include \"./twice.h\"\n{code}\n{slow}\nlong kernel(void) {{ return TERM; }}\n"));
        project.write(
            "check.py",
            &format!("import adder, os, sys\nOWN = {own}\nassert adder.get() == {answer}, {round}\n"),
        );
        let project = project
            .with_variable("GIVEN", given.to_string())
            .with_variable("BUILD_NUMBER", round.to_string());
        let project = project.with_variable("ENGINE_JOBS", "2");
        let trace = ["--trace", "../trace.json"];
        project.realize(&trace);
        let runs = project.python(
            "import json
print(sum(it['name'].endswith('kernel.o') and it['args']['status'] == 'run' for it in json.load(open('../trace.json'))['traceEvents']))",
        );
        let is_new = seen.insert((code, given, code.contains("OWN").then_some(own)));
        assert_eq!(
            runs,
            (usize::from(is_new) * (1 + usize::from(differs))).to_string(),
            "round {round}: {code}"
        );
    }
}

#[test]
#[ignore = "installs CUDA; scripts/examples runs it"]
fn a_cuda_file_is_compiled_once_for_all_pythons() {
    let project = adder("build = 'cp31[23]-*'");
    project.write(
        "kernel.cu",
        "__global__ void add(int *n) { *n += 1; }\nextern \"C\" long kernel() { return 42; }\n",
    );
    project.write(
        "setup.py",
        "
        import os, subprocess
        from setuptools import Extension, setup
        from setuptools.command.build_ext import build_ext
        class Build(build_ext):
            def run(self):
                subprocess.check_call('nvcc -Xcompiler -fPIC -c kernel.cu -o kernel.o'.split())
                super().run()
        libraries = dict(libraries=['cudart_static', 'stdc++'], library_dirs=[os.environ['CUDA_HOME'] + '/lib64'])
        module = Extension('adder', ['module.c'], extra_objects=['kernel.o'], **libraries)
        setup(ext_modules=[module], cmdclass={'build_ext': Build})
        ",
    );
    project.define(
        "default = python_release('all', source('.'), sdist = False, tools = cuda_tools(architectures = ['80']),
            test = 'python -c \"import adder; assert adder.get() == 42\"')",
    );
    assert_eq!(project.realize(&["--trace", "../trace.json"]).names().len(), 2);
    let statuses = project.python(
        "import json
print(*sorted(it['args']['status'] for it in json.load(open('../trace.json'))['traceEvents'] if it['name'] == 'nvcc -o kernel.o'))",
    );
    assert_eq!(statuses, "reused run");
}
