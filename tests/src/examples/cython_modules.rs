//! `examples/cython-modules`, with real Cython, NumPy and CUDA, and the `cythonize` that it stands on.

use super::{assert_reproducible, wheel};
use crate::support::{NOTHING, Project, Report, cuda_toolkit};

const EVERY_MODULE: [&str; 6] =
    ["arrays-module", "check", "cuda-module", "parallel-module", "translated", "wheel"];

fn edit(project: &Project, path: &str, old: &str, new: &str) {
    let text = project.read(path);
    assert!(text.contains(old), "{path} lacks {old:?}");
    project.write_bytes(path, text.replace(old, new));
}

/// Installs the latest wheel, and gives what the arguments of `python` print.
fn installed(project: &Project, arguments: &str) -> String {
    project.sh("../venv/bin/pip install --quiet --force-reinstall --no-deps result/*.whl");
    project.sh(&format!("../venv/bin/python {arguments}"))
}

/// The check has passed, and it knows which modules to expect.
#[track_caller]
fn assert_left_out(report: &Report, module: &str, cause: &str) {
    let warning = format!("cython_modules.{module} is left out: {cause}");
    assert!(report.stderr.contains(&warning), "{}", report.stderr);
    assert!(!report.field("status").contains_key(&format!("{module}-module")));
}

#[test]
#[ignore = "takes minutes; scripts/examples runs it"]
fn the_example_builds_runs_and_is_rebuilt_only_where_it_changed() {
    let bare = Project::example("cython-modules");
    let path = bare.sh("echo \"$PATH\"");
    let path = std::env::split_paths(&path).filter(|folder| !folder.join("nvcc").exists());
    let bare = bare.with_variable("PATH", std::env::join_paths(path).unwrap());
    let toolkit = cuda_toolkit(&bare);
    let project = bare.with_variable("CUDA_PATH", &toolkit);

    let first = project.realize(&[]);
    assert!(!first.stderr.contains("warning"), "{}", first.stderr);
    assert_eq!(first.steps("translated"), (3, 0));
    project.sh("python3 -m venv ../venv; ../venv/bin/pip install --quiet result/*.whl");
    assert_eq!(
        project.sh("../venv/bin/python check_modules.py arrays cuda parallel"),
        "arrays matches NumPy\nparallel matches NumPy\ncuda has runtime 12090"
    );
    assert_eq!(project.realize(&["--offline"]).built(), NOTHING);
    assert_reproducible(&project, &first, &[]);

    // Each option.
    let events = r#"-c 'import sys; from cython_modules.arrays import sum_of_squares as f; seen = set()
def note(frame, event, _):
    if frame.f_code.co_filename.endswith("arrays.pyx"): seen.add(event)
    return note
sys.setprofile(note); sys.settrace(note); f([1]); print("call" in seen, "line" in seen)'"#;
    assert_eq!(installed(&project, events), "False False");
    assert_eq!(project.realize(&["--set", "profile=1"]).built(), EVERY_MODULE);
    assert_eq!(installed(&project, events), "True False");
    assert_eq!(project.realize(&["--set", "linetrace=1"]).built(), EVERY_MODULE);
    assert_eq!(installed(&project, events), "True True");
    assert_eq!(project.realize(&["--set", "annotate=1"]).built(), ["translated"]);
    let pages = project.realize(&["translated", "--set", "annotate=1"]);
    assert!(pages.text("cython_modules/arrays.html").contains("sum_of_squares"));
    assert_eq!(project.with_variable("NO_CUDA", "1").realize(&[]).built(), ["check", "cuda-module", "wheel"]);
    assert!(installed(&project, "check_modules.py arrays cuda parallel").ends_with("built without CUDA"));
    assert_eq!(bare.realize(&["--set", "no_cuda=1"]).built(), NOTHING);

    // Each way to find nvcc.
    assert_eq!(bare.with_path(toolkit.join("bin").to_str().unwrap()).realize(&[]).built(), NOTHING);
    let without = bare.realize(&[]);
    assert_left_out(&without, "cuda", "there is no nvcc");
    assert_eq!(without.built(), ["check", "wheel"]);

    // Each kind of source.
    edit(&project, "src/cython_modules/arrays.pyx", "Reductions", "Sums");
    let edited = project.realize(&[]);
    assert_eq!(edited.built(), ["arrays-module", "check", "translated", "wheel"]);
    assert_eq!(edited.steps("translated"), (1, 2));
    edit(&project, "src/cython_modules/kernels.pxd", "x * x", "-x * -x + 0");
    let edited = project.realize(&[]);
    assert_eq!(edited.built(), ["arrays-module", "check", "parallel-module", "translated", "wheel"]);
    assert_eq!(edited.steps("translated"), (2, 1));
    edit(&project, "src/cython_modules/cuda_or_none.h", "#pragma once", "#pragma once\nint added = 1;");
    let edited = project.realize(&[]);
    assert_eq!(edited.built(), ["check", "cuda-module", "translated", "wheel"]);
    assert_eq!(edited.steps("translated"), (0, 3));
    edit(&project, "src/cython_modules/__init__.py", "always", "ever");
    assert_eq!(project.realize(&[]).built(), ["check", "wheel"]);
    edit(&project, "pyproject.toml", "1.0.0", "1.0.1");
    assert_eq!(project.realize(&[]).built(), ["check", "wheel"]);
    edit(&project, "check_modules.py", "arange(12)", "arange(1, 13)");
    assert_eq!(project.realize(&[]).built(), ["check"]);

    // Each kind of probe.
    edit(&project, "probes/parallel.c", "num_threads(2)", "num_threads(1)");
    let serial = project.realize(&[]);
    assert_left_out(&serial, "parallel", "probes/parallel.c fails");
    assert_eq!(serial.built(), ["check", "parallel-run", "wheel"]);
    project.sh(r#"rm "$CUDA_PATH/lib64/libcudart.so"; echo damaged > "$CUDA_PATH/lib64/libcudart.so""#);
    let unlinked = project.realize(&[]);
    assert_left_out(&unlinked, "cuda", "-lcudart does not link");
    assert_left_out(&unlinked, "parallel", "probes/parallel.c fails");
    assert_eq!(installed(&project, "check_modules.py arrays"), "arrays matches NumPy");
    project.sh(r#"rm "$CUDA_PATH/include/crt/host_config.h""#);
    let headless = project.realize(&[]);
    assert_left_out(&headless, "cuda", "cuda_runtime.h does not compile");
    assert!(wheel(&headless) == wheel(&unlinked));

    // NumPy's headers are an input too.
    edit(&project, "engine.star", "numpy>=2", "numpy>=2,<2.2");
    let built = project.realize(&["arrays-module"]).built();
    assert_eq!(built, ["arrays-module", "numpy-include", "translated"]);
}

#[test]
#[ignore = "takes minutes; scripts/examples runs it"]
fn chainer_builds_as_published_with_all_11_modules() {
    let project = Project::example("cython-modules");
    let first = project.realize(&["chainer.star", "--locked"]);
    let name = wheel(&first).0;
    assert!(name.starts_with("chainer-1.5.1-cp36-cp36m-manylinux"), "{name}");
    assert_eq!(project.sh("python3 -m zipfile -l result/*.whl | grep -c '^cupy/.*[.]so '"), "11");
    let log = project.engine(&["log", "chainer.star:chainer-check"]).expect(0).stdout;
    assert_eq!(log.matches("imported cupy.").count(), 11, "{log}");

    // Python 3.6 runs only in a stage, so pip installs the wheel there. A host tool brings the host's glibc.
    let by_pip = r#"
by_pip = derivation("by-pip", src = source("check_chainer.py"), inputs = {"WHEEL": built},
    tools = [pinned_tools("needs", python = python, pypi = ["filelock", "nose", "numpy", "protobuf", "six", "h5py"]),
             host_tools("true")],
    script = """python -m pip install --no-index --no-deps --target /tmp/site $WHEEL/*.whl
                PYTHONPATH=/tmp/site python check_chainer.py > $out/said""")
"#;
    project.write_bytes("chainer.star", project.read("chainer.star") + by_pip);
    let said = project.realize(&["chainer.star:by_pip"]).text("said");
    assert!(said.ends_with("chainer 1.5.1 has 11 native modules"), "{said}");

    // Its setup.py runs Cython by path, and those runs are replayed like the compiles.
    edit(&project, "chainer.star", "\"--cupy-no-cuda\"", "\"--cupy-no-cuda --quiet\"");
    let again = project.realize(&["chainer.star"]);
    assert_eq!(again.steps("chainer-build").0, 0, "{}", project.engine(&["explain", "chainer.star"]).stdout);
    assert!(wheel(&again) == wheel(&first));

    assert_reproducible(&project, &first, &["chainer.star", "--locked"]);
}

#[test]
fn cythonize_chooses_each_files_language_and_refuses_what_it_cannot_do() {
    let define = |arguments: &str| {
        format!(
            r#"
            cython = pinned_tools("cython", pypi = ["cython"])
            default = cythonize("c", source("src"), tools = cython, inputs = {{"PXD": source("pxd")}},
                                includes = "$PXD", {arguments})
            "#
        )
    };
    let project = Project::defined(&define(""));
    project.write("pxd/shared.pxd", "cdef enum:\n    ANSWER = 42\n");
    project.write("src/-a b/one.pyx", "from shared cimport ANSWER\nanswer = ANSWER\n");
    project.write("src/two.pyx", "# A comment.\n\n# distutils: language = c++\n");
    project.write("src/two.c", "/* Generated by Cython 0.1 */\n");
    project.write("src/own.h", "");
    let first = project.realize(&[]);
    assert_eq!(first.names(), ["-a b", "own.h", "two.cpp"]);
    assert!(first.text("-a b/one.c").contains("ANSWER = 42"));

    project.write("src/-a b/one.c", "int written_by_hand;\n");
    project.refused(1, &["would replace -a b/one.c"]);
    project.define(&define("sources = 'two.pyx', directives = {'no such; thing': True}"));
    project.refused(1, &["no such; thing"]);
    project.define(&define("language = 'rust'"));
    project.refused(2, &["does not know the language \"rust\""]);
    project.define(&define("sources = '../two.pyx'"));
    project.refused(2, &["`sources` has \"../two.pyx\""]);
    project.define("default = cythonize('c', source('src'))");
    project.refused(1, &["Cython is not among the tools"]);
    project.define("default = cythonize('c', source('pxd'))");
    project.refused(1, &["no .pyx file"]);
}
