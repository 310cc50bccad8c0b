//! `examples/paddle-ops`, on real Paddle and real nvcc.

use super::{assert_reproducible, wheel};
use crate::support::{NOTHING, Project, Report, cuda_toolkit};

const CPU: [&str; 2] = ["nearest-cpu", "radius_count-cpu"];
const CUDA: [&str; 2] = ["nearest-cuda", "radius_count-cuda"];

const EDGES: &str = r#"
    import paddle, paddle_ops
    x = paddle.to_tensor([[0.0, 5.0, 9.0], [0.0, 0.0, 0.0]]).t()
    none = paddle.zeros([0, 2])
    print(paddle_ops.nearest(x, x[1:]).tolist(), paddle_ops.nearest(x, none).tolist(), paddle_ops.nearest(none, x).shape)
    try:
        paddle_ops.radius_count(x, x.astype("float64"), 1.0)
    except Exception as error:
        print("must be float32 matrices" in str(error))
"#;

/// The extensions among these stages.
fn extensions(stages: impl IntoIterator<Item = String>) -> Vec<String> {
    let is_extension = |name: &String| name.ends_with("-cpu") || name.ends_with("-cuda");
    stages.into_iter().filter(|name| is_extension(name) && !name.starts_with("openmp")).collect()
}

fn dry_run(project: &Project) -> Report {
    project.realize(&["--dry-run"])
}

/// Gives `then`'s result for the project with one file edited, and puts the file back.
fn edited<T>(project: &Project, file: &str, old: &str, new: &str, then: impl Fn() -> T) -> T {
    let text = project.read(file);
    assert!(text.contains(old), "{file} has no {old:?}");
    project.write_bytes(file, text.replace(old, new));
    let result = then();
    project.write_bytes(file, &text);
    result
}

/// What a command prints about a file of the wheel that `result` links to.
fn inspect(project: &Project, command: &str, file: &str) -> String {
    project
        .sh(&format!("rm -rf ../site; python3 -m zipfile -e result/*.whl ../site; {command} ../site/{file}"))
}

/// One test, since each part needs the first build.
#[test]
#[ignore = "takes minutes; scripts/examples runs it"]
fn the_example_builds_runs_and_is_rebuilt_only_where_it_changed() {
    let plain = Project::example("paddle-ops");
    // Whatever this machine has, the example is to find no toolkit but the one that `CUDA_HOME` names.
    plain.define(&plain.read("engine.star").replace("find_cuda(", "find_cuda(search = [], "));
    let plain = plain.with_variable("PADDLE_CUDA_ARCH_LIST", "8.0");
    let both = plain.with_variable("FORCE_CUDA", "1");

    let first = both.realize(&[]);
    assert_eq!(extensions(first.built()), [CPU[0], CUDA[0], CPU[1], CUDA[1]]);
    assert!(wheel(&first).0.starts_with("paddle_ops-0.3.0-py3-none-manylinux_"), "{}", wheel(&first).0);
    assert_eq!(both.realize(&["--offline", "--locked"]).built(), NOTHING);
    let needs = inspect(&both, "readelf -d", "paddle_ops/_nearest_cpu.so");
    assert!(needs.contains("[libgomp-") && needs.contains("[libpaddle.so]"), "{needs}");
    assert!(!needs.contains("libcudart"), "{needs}");

    both.sh("python3 -m venv ../venv; ../venv/bin/pip install --quiet --no-compile result/*.whl");
    both.write("../edges.py", EDGES);
    let printed = both.sh("cp check_paddle_ops.py ..; cd ..; cat edges.py >> check_paddle_ops.py; \
                           venv/bin/python check_paddle_ops.py");
    assert_eq!(printed.matches("matches NumPy").count(), 2, "{printed}");
    assert!(printed.ends_with("[0, 0, 1] [-1, -1, -1] paddle.Size([0])\nTrue"), "{printed}");

    assert_reproducible(&both, &first, &[]);
    the_variables_choose_the_devices(&plain);
    nvcc_follows_its_options_and_the_toolkit(&both);
    an_edit_reaches_its_own_stages(&both);
    a_compiler_without_openmp_still_builds(&plain);
}

fn the_variables_choose_the_devices(plain: &Project) {
    let only_cpu = plain.with_variable("FORCE_ONLY_CPU", "1");
    let only_cuda = plain.with_variable("FORCE_ONLY_CUDA", "1");
    // With no cpu extension in the wheel, the check loads the cuda ones, and runs their cpu twins.
    for (project, devices) in [(&only_cpu, CPU), (&only_cuda, CUDA)] {
        let report = project.realize(&[]);
        assert_eq!(report.built(), ["check", "wheel"]);
        assert_eq!(extensions(report.having("reused")), devices);
    }
    let overruled = only_cpu.with_variable("FORCE_CUDA", "1").with_variable("FORCE_ONLY_CUDA", "1");
    for project in [plain, &overruled, &only_cpu.with_variable("NVCC_FLAGS", "-lineinfo")] {
        let report = project.realize(&[]);
        assert_eq!(report.built(), NOTHING);
        assert_eq!(extensions(report.having("reused")), CPU);
    }
}

fn nvcc_follows_its_options_and_the_toolkit(both: &Project) {
    let toolkit = cuda_toolkit(both);
    let dump = format!("{}/bin/cuobjdump -lelf -lptx", toolkit.display());
    let code = |project: &Project| inspect(project, &dump, "paddle_ops/_nearest_cuda.so");

    // The `.cu` file is compiled and the library linked. Both C++ files are reused.
    for (variable, value, has_code) in
        [("NVCC_FLAGS", "-lineinfo -O3", "sm_80"), ("PADDLE_CUDA_ARCH_LIST", "9.0", "sm_90")]
    {
        let report = both.with_variable(variable, value).realize(&["built"]);
        assert_eq!(extensions(report.built()), CUDA);
        assert_eq!(report.steps("nearest-cuda"), (2, 2));
        let code = code(both);
        assert!(code.lines().all(|line| line.contains(has_code)) && !code.is_empty(), "{code}");
    }

    // An installed toolkit needs no forcing, and its version gives the architectures.
    let installed = both.without_variables("FORCE_").without_variables("PADDLE_");
    let installed = installed.with_variable("CUDA_HOME", &toolkit);
    assert_eq!(extensions(dry_run(&installed).having("skipped")), CUDA);
    installed.realize(&["nearest-cuda"]);
    let code = installed.sh(&format!("{dump} result/_nearest_cuda.so"));
    for name in ["sm_70.cubin", "sm_90.cubin", "sm_120.cubin", "sm_120.ptx"] {
        assert!(code.contains(name), "{code}");
    }
}

fn an_edit_reaches_its_own_stages(both: &Project) {
    for (file, reached) in [
        ("csrc/nearest.cpp", &[CPU[0], CUDA[0]][..]),
        ("csrc/cpu/nearest_cpu.h", &[CPU[0], CUDA[0]]),
        ("csrc/cuda/radius_count_cuda.cu", &[CUDA[1]]),
        ("csrc/points.h", &[CPU[0], CUDA[0], CPU[1], CUDA[1]]),
    ] {
        let report = edited(both, file, "#include", "\n#include", || dry_run(both));
        assert_eq!(extensions(report.having("skipped")), reached, "{file}");
    }
    for (file, old, new, reached) in [
        ("check_paddle_ops.py", "500", "400", &["check"][..]),
        ("pyproject.toml", "Neighbour", "Point", &["check", "wheel"]),
        ("README.md", "Paddle", "PaddlePaddle", &[]),
    ] {
        assert_eq!(edited(both, file, old, new, || dry_run(both)).having("skipped"), reached, "{file}");
    }

    let newer = edited(both, "paddle_ops/__init__.py", "0.3.0", "0.4.0", || both.realize(&["built"]));
    assert_eq!(newer.built(), ["wheel"]);
    assert!(wheel(&newer).0.starts_with("paddle_ops-0.4.0-"));

    // A wrong twin is compiled alone, and the check stops it.
    let wrong = edited(both, "csrc/cpu/radius_count_cpu.cpp", "<=", "<", || {
        both.engine(&["realize", "--json"]).expect(1).saying(&["Arrays are not equal"]).report()
    });
    assert_eq!(wrong.built(), [CPU[1], CUDA[1], "wheel"]);
    assert_eq!(wrong.steps(CPU[1]), (2, 1));

    both.write("csrc/added.cpp", "int added;\n");
    assert_eq!(both.realize(&["built"]).built(), ["added-cpu", "added-cuda", "wheel"]);
    both.sh("rm csrc/added.cpp");
}

fn a_compiler_without_openmp_still_builds(plain: &Project) {
    let wrapper = format!(
        "#!/bin/sh\ncase \" $* \" in *' -fopenmp '*) echo 'no OpenMP' >&2; exit 1 ;; esac\nexec {} \"$@\"\n",
        plain.sh("command -v c++")
    );
    plain.write_program("../serial/c++", &wrapper);
    let report = plain.with_path("../serial").realize(&[]);
    assert_eq!(report.built(), ["check", CPU[0], "openmp-cpu", CPU[1], "wheel"]);
    assert!(report.stderr.contains("the compiler has no OpenMP"), "{}", report.stderr);
    assert!(!inspect(plain, "readelf -d", "paddle_ops/_nearest_cpu.so").contains("libgomp"));
}
