//! `examples/framework-plugin`, on the real TensorFlow and the real CUDA runtime.

use std::path::Path;

use super::{assert_reproducible, wheel};
use crate::support::{NOTHING, Project, cuda_toolkit};

const PROBES: [&str; 8] = [
    "abi-1",
    "abi-2",
    "compile-flags-1",
    "compile-flags-2",
    "compile-flags-3",
    "link-flags-1",
    "link-flags-2",
    "link-flags-3",
];

/// The stages that a change reaches, other than probes. A dry run spares the compile with TensorFlow's headers.
#[track_caller]
fn reached(project: &Project, arguments: &[&str]) -> Vec<String> {
    let report = project.realize(&[&["--locked", "--dry-run"], arguments].concat());
    let mut names = [report.built(), report.having("skipped")].concat();
    names.retain(|name| !PROBES.contains(&name.as_str()));
    names.sort();
    names
}

#[track_caller]
fn edit(project: &Project, path: &str, old: &str, new: &str) {
    let text = project.read(path);
    assert!(text.contains(old), "{old:?} is not in {path}");
    project.write_bytes(path, text.replace(old, new));
}

#[track_caller]
fn reached_by_edit(project: &Project, path: &str, old: &str, new: &str) -> Vec<String> {
    let before = project.read(path);
    edit(project, path, old, new);
    let names = reached(project, &[]);
    project.write_bytes(path, before);
    names
}

#[track_caller]
fn shown(project: &Project, stage: &str) -> String {
    project.engine(&["show", stage]).expect(0).stdout
}

/// One test, since each part needs the first build.
#[test]
#[ignore = "takes minutes; scripts/examples runs it"]
fn the_ops_run_and_are_rebuilt_only_where_they_changed() {
    let plain = Project::example("framework-plugin");
    let toolkit = cuda_toolkit(&plain);
    let project = plain.with_variable("TIMERS_CUDA_HOME", &toolkit);

    let first = project.realize(&[]);
    for stage in ["tensorflow-facts", "abi-1", "abi-2", "timers", "ops", "wheel", "check"] {
        assert!(first.built().iter().any(|it| it == stage), "{stage} is not among {:?}", first.built());
    }
    assert!(wheel(&first).0.starts_with("tf_timers-1.0.0-py3-none-manylinux_"), "{}", wheel(&first).0);
    project.sh(r#""$ENGINE" log abi-1 2>&1 | grep 'undefined symbol: .*Hostname'"#);
    let ops = shown(&project, "ops");
    assert!(ops.contains("CXX11_ABI=1") && ops.contains("-fno-plt") && !ops.contains("--icf"), "{ops}");
    assert_eq!(ops.contains("/clang++"), !project.sh("command -v clang++ || true").is_empty(), "{ops}");

    project.sh("python3 -m venv ../venv; ../venv/bin/pip install --quiet --no-compile result/*.whl");
    let printed = project.sh("../venv/bin/python tests/check_timers.py");
    assert!(printed.strip_prefix("GPUs: ").is_some_and(|count| count.parse::<u32>().is_ok()), "{printed}");
    let bundled = project.sh("ls ../venv/lib/*/site-packages/tf_timers.libs; rm -r ../venv");
    assert!(bundled.starts_with("libcudart-") && bundled.lines().count() == 1, "{bundled}");

    assert_eq!(project.realize(&["--locked", "--offline"]).built(), NOTHING);
    assert_reproducible(&project, &first, &["--locked"]);

    each_source_reaches_its_own_stages(&project);
    a_compiler_can_be_chosen(&project);
    cuda_can_be_changed_or_absent(&plain, &toolkit);
}

fn cuda_can_be_changed_or_absent(plain: &Project, toolkit: &Path) {
    let project = plain.with_variable("TIMERS_CUDA_HOME", toolkit);
    let all = ["check", "cuda-nvcc", "cuda-parts", "ops", "timers", "wheel"];
    let (include, lib) =
        (toolkit.join("targets/x86_64-linux/include"), toolkit.join("targets/x86_64-linux/lib"));
    assert_eq!(reached(&project.with_variable("TIMERS_CUDA_INCLUDE", &include), &[]), all);
    assert_eq!(reached(&project.with_variable("TIMERS_CUDA_LIB", &lib), &[]), all);
    std::fs::write(include.join("patched.h"), "").unwrap();
    assert_eq!(reached(&project, &[]), all);

    // Without the machine's own toolkit, if it has one; and with the other compiler.
    edit(plain, "engine.star", "find_cuda(", "find_cuda(search = [], ");
    let bare = plain.with_variable("CXX", "g++").with_path("no-nvcc");
    bare.write_program("no-nvcc/nvcc", "#!/bin/sh\nexit 1\n");
    let without = bare.realize(&["--locked"]);
    assert!(without.stderr.contains("no CUDA toolkit was found"), "{}", without.stderr);
    assert_eq!(without.built().iter().filter(|it| all.contains(&it.as_str())).count(), 4);
    bare.sh(r#""$ENGINE" log check 2>&1 | grep 'GPUs: None'"#);
}

fn each_source_reaches_its_own_stages(project: &Project) {
    for (path, old, new, stages) in [
        ("README.md", "Two", "2", &[][..]),
        ("tests/check_timers.py", "0.05", "0.06", &["check"]),
        ("python/tf_timers/__init__.py", "Times", "Measures", &["check", "wheel"]),
        ("pyproject.toml", "1.0.0", "1.0.1", &["check", "wheel"]),
        ("ops/ops.cc", "is not running", "is idle", &["check", "ops", "wheel"]),
        ("timers/CMakeLists.txt", "3.18", "3.19", &["check", "ops", "timers", "wheel"]),
    ] {
        assert_eq!(reached_by_edit(project, path, old, new), stages, "{path}");
    }

    // The ops are linked again, and not compiled.
    edit(project, "timers/timers.cc", "end()) return -1", "end()) return -2");
    let edited = project.realize(&["--locked", "packed"]);
    assert_eq!(edited.built(), ["ops", "timers", "wheel"]);
    assert_eq!(edited.steps("ops"), (1, 1));
    edit(project, "timers/timers.cc", "end()) return -2", "end()) return -1");
}

fn a_compiler_can_be_chosen(project: &Project) {
    let compiled = ["check", "ops", "timers", "wheel"];
    assert_eq!(reached(&project.with_variable("CXX", "g++"), &[]), compiled);
    assert_eq!(reached(project, &["--set", "cxx=g++"]), compiled);
    assert!(shown(&project.with_variable("CXX", "g++"), "timers").contains("/g++"));
    assert_eq!(reached(&project.with_variable("CC", "gcc"), &[]), compiled);
    assert_eq!(reached(project, &["--set", "cc=gcc"]), compiled);
}
