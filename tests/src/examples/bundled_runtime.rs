//! `examples/bundled-runtime`, on real oneDNN, MKL, ROCr and two versions of CUDA.

use std::fs::File;
use std::io::Read;

use zip::ZipArchive;

use super::assert_reproducible;
use crate::support::{NOTHING, Project, Report};
use crate::wheels::agrees_with_auditwheel;

fn archive(report: &Report) -> ZipArchive<File> {
    let [name] = report.names().try_into().unwrap();
    ZipArchive::new(File::open(report.path().join(name)).unwrap()).unwrap()
}

#[track_caller]
fn assert_lines(report: &Report, file: &str, lines: &[&str]) {
    let mut text = String::new();
    archive(report).by_name(file).unwrap().read_to_string(&mut text).unwrap();
    for line in lines {
        assert!(text.lines().any(|it| it == *line), "{line:?} is not in:\n{text}");
    }
}

#[track_caller]
fn assert_facts(report: &Report, facts: &[&str]) {
    assert_lines(report, "bundled_runtime/version.py", facts);
}

/// The optional back ends whose library is in the wheel. Each must come with its header.
#[track_caller]
fn shipped(report: &Report) -> Vec<&'static str> {
    let mut archive = archive(report);
    let mut holds = |file: &str| archive.by_name(&format!("bundled_runtime/{file}")).is_ok();
    let mut found = Vec::new();
    for (name, library, header) in [
        ("gpu", "lib/libbackend-gpu.so", "include/runtime_device.cuh"),
        ("mkl", "lib/libmkl_core.so.2", "include/mkl_cblas.h"),
        ("onednn", "lib/libdnnl.so.2", "include/oneapi/dnnl/dnnl.h"),
        ("rocm", "lib/libhsa-runtime64.so.1", "include/hsa/hsa.h"),
    ] {
        assert_eq!(holds(library), holds(header), "{name}");
        found.extend(holds(library).then_some(name));
    }
    found
}

fn append(project: &Project, path: &str, line: &str) {
    project.write_bytes(path, project.read(path) + line + "\n");
}

/// A stand-in for cuDNN, of which the definition reads only these lines.
fn write_cudnn(project: &Project, minor: u32) {
    let header = format!("#define CUDNN_MAJOR 9\n#define CUDNN_MINOR {minor}\n#define CUDNN_PATCHLEVEL 2\n");
    project.write("../cudnn/include/cudnn_version.h", &header);
}

/// One test, since each part needs the builds before it.
#[test]
#[ignore = "takes minutes; scripts/examples runs it"]
fn the_example_builds_runs_and_is_rebuilt_only_where_it_changed() {
    let project = Project::example("bundled-runtime");
    let first = project.realize(&[]);
    assert_eq!(first.built(), ["backend-onednn", "backend-plain", "check", "onednn", "version", "wheel"]);
    assert_eq!(shipped(&first), ["onednn"]);
    assert_facts(&first, &["major = 1", "minor = 4", "patch = 0", "commit = None", "cuda = None"]);
    agrees_with_auditwheel(&project, &first.path().join(&first.names()[0]));
    assert_eq!(project.realize(&["--offline"]).built(), NOTHING);

    let project = project.with_variable("WITH_ONEDNN", "OFF");
    let bare = project.realize(&[]);
    assert_eq!(bare.built(), ["check", "version", "wheel"]);
    assert_eq!(shipped(&bare), NOTHING);

    git_and_the_version_compile_nothing(&project);
    each_source_reaches_its_own_stages(&project);
    let project = the_gpu_options_choose_requirements_and_facts(&project);

    let project = project.with_variable("WITH_ROCM", "ON");
    let rocm = project.realize(&[]);
    assert_eq!(rocm.built(), ["backend-rocm", "check-cu12", "rocm", "version", "wheel"]);
    assert_eq!(shipped(&rocm), ["gpu", "rocm"]);

    // `runtime.h` has changed since oneDNN was last on.
    let project = project.with_variable("WITH_MKL", "ON").with_variable("WITH_ONEDNN", "ON");
    let all = project.realize(&[]);
    assert_eq!(all.built(), ["backend-mkl", "backend-onednn", "check-cu12", "mkl", "version", "wheel"]);
    assert_eq!(shipped(&all), ["gpu", "mkl", "onednn", "rocm"]);

    project.sh("python3 -m venv ../venv; ../venv/bin/pip install --quiet result/*.whl");
    let printed = project.sh("../venv/bin/python check_runtime.py");
    assert_eq!(printed.matches(": works").count(), 5, "{printed}");

    assert_reproducible(&project, &all, &[]);
}

fn git_and_the_version_compile_nothing(project: &Project) {
    const REPACKED: [&str; 3] = ["check", "version", "wheel"];
    project.commit_all();
    let committed = project.realize(&[]);
    assert_eq!(committed.built(), REPACKED);
    let commit = format!("commit = {:?}", project.sh("git rev-parse HEAD"));
    assert_facts(&committed, &[&commit, "is_tagged = False"]);

    project.sh("git tag v1.4.0");
    let tagged = project.realize(&[]);
    assert_eq!(tagged.built(), REPACKED);
    assert_facts(&tagged, &["is_tagged = True"]);

    let next = project.with_variable("RUNTIME_VERSION", "2.10.3rc1").realize(&[]);
    assert_eq!(next.built(), REPACKED);
    assert_facts(&next, &["major = 2", "minor = 10", "patch = 3", "is_tagged = False"]);
    assert!(next.names()[0].starts_with("bundled_runtime-2.10.3rc1-"), "{:?}", next.names());
    project.with_variable("RUNTIME_VERSION", "2").refused(2, &["`version` is \"2\""]);

    append(project, "README.md", "An edit.");
    let dirty = project.realize(&[]);
    assert_eq!(dirty.built(), NOTHING);
    assert_facts(&dirty, &["is_tagged = False"]);
}

fn each_source_reaches_its_own_stages(project: &Project) {
    let edits: [(&str, &str, &[&str]); 7] = [
        ("src/plain.c", "int runtime_added;", &["backend-plain", "check", "wheel"]),
        ("src/plain.c", "/* The same library. */", &["backend-plain"]),
        ("src/mkl.c", "/* Not in this wheel. */", &[]),
        ("include/runtime.h", "/* Shipped too. */", &["backend-plain", "check", "wheel"]),
        ("python/bundled_runtime/__init__.py", "# An edit.", &["check", "wheel"]),
        ("pyproject.toml", "keywords = ['edit']", &["check", "wheel"]),
        ("check_runtime.py", "# An edit.", &["check"]),
    ];
    for (path, line, built) in edits {
        append(project, path, line);
        assert_eq!(project.realize(&[]).built(), built, "{path}: {line}");
    }
}

/// Gives the project with `gpu` and `cudnn` set.
fn the_gpu_options_choose_requirements_and_facts(project: &Project) -> Project {
    const METADATA: &str = "bundled_runtime-1.4.0.dist-info/METADATA";
    let project = project.with_variable("WITH_GPU", "ON");
    let twelve = project.realize(&[]);
    assert_eq!(
        twelve.built(),
        ["backend-gpu", "check-cu12", "cuda-12.9-nvcc", "cuda-version", "version", "wheel"]
    );
    assert_eq!(shipped(&twelve), ["gpu"]);
    assert_facts(&twelve, &["cuda = \"12.9.86\"", "cudnn = None"]);
    let wanted =
        ["Requires-Dist: nvidia-cuda-runtime-cu12~=12.9", "Requires-Dist: nvidia-cuda-nvrtc-cu12~=12.9"];
    assert_lines(&twelve, METADATA, &wanted);

    let thirteen = project.realize(&["--set", "cuda=13.2"]);
    assert_eq!(
        thirteen.built(),
        ["backend-gpu", "check-cu13", "cuda-13.2-nvcc", "cuda-version", "version", "wheel"]
    );
    let wanted = ["Requires-Dist: nvidia-cuda-runtime~=13.2", "Requires-Dist: nvidia-cuda-nvrtc~=13.2"];
    assert_lines(&thirteen, METADATA, &wanted);

    append(&project, "include/runtime_device.cuh", "// An edit.");
    assert_eq!(project.realize(&[]).built(), ["check-cu12", "wheel"]);

    let project = project.with_variable("CUDNN_ROOT", project.root().join("cudnn"));
    project.write("../cudnn/include/cudnn_version.h", "");
    project.refused(2, &["cudnn_version.h names no version"]);
    for minor in [10, 11] {
        write_cudnn(&project, minor);
        let report = project.realize(&[]);
        assert_eq!(report.built(), ["check-cu12", "version", "wheel"]);
        assert_facts(&report, &[&format!("cudnn = \"9.{minor}.2\"")]);
    }
    project
}
