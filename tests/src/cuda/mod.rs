//! `cuda_tools` and `find_cuda`, with the real nvcc, and the example that uses it.
//!
//! The toolkit is a gigabyte, so all that needs it is one test, with two stores.

mod parts;

use std::path::{Path, PathBuf};

use crate::insight::clangd_accepts;
use crate::sharing::Team;
use crate::support::{Done, NOTHING, Project, Report, cuda_toolkit};
use crate::wheels::agrees_with_auditwheel;

const NUMBERS: &str = "saxpy 1000000\ndot 1498500\n";
const NO_DEVICE: i32 = 77;

/// It takes the example's toolchain, so that the example's lock fits.
const SCRIPTS: &str = r##"
    load("engine.star", "cuda")
    src = source("loose")
    steps = option("steps", True)

    def compiled(name):
        return derivation(name, src = src, tools = [cuda], steps = steps, script = """
            test ! -e /etc/debian_version; test ! -e /usr/lib/x86_64-linux-gnu/libc.so.6
            test -f $CUDA_HOME/include/cuda_runtime.h
            # Moves the process ids, which nvcc puts into the names of its temporary files.
            for _ in $(seq $JOBS); do /bin/true; done
            nvcc -w -c hidden.cu
            nvcc -w -arch=sm_75 -dc hidden.cu -o 'a part.o'
            nvcc -arch=sm_75 -rdc=true main.cu 'a part.o' -o app
            nvcc -w -ptx hidden.cu
            cp *.o *.ptx app $out
            cuobjdump -lelf hidden.o > $out/default
            cuobjdump -lelf 'a part.o' > $out/chosen
        """)

    default = compiled("first")
    second = compiled("second")
"##;

const PROBES: &str = r##"
    load("engine.star", "cuda")
    CODE = "__global__ void k(unsigned *x) { *x = __reduce_add_sync(~0u, *x); }"
    new = probe("new", CODE, language = "cuda", link = False, tools = cuda)
    old = probe("old", CODE, language = "cuda", link = False, flags = ["-arch=sm_75"], tools = cuda)
    toolkit = cmake("toolkit", src = source("host"), tools = cuda)
    seen = "%s %s %s" % (new.ok, old.ok, "__reduce_add_sync" in old.log)
    default = derivation("seen", tools = [toolkit, cuda], script = "echo %s $(version) > $out/seen" % seen)
"##;

const FOUND: &str = r##"
    load("engine.star", pinned = "cuda")
    cuda = find_cuda(include = "INC", lib = "LIB", search = option("search", []), architectures = "8.0") or pinned
    tools = [cuda, host_tools("cc", "c++")]
    library = shared_library("library", source("loose/main.cu"), tools = tools)

    def used():
        code = "#include <cuda_runtime_api.h>\nint main(void) { return !cudaGetErrorName(0); }"
        linked = probe("linked", code, libraries = "cudart", tools = tools)
        return "%s %s" % (cuda_version(cuda), linked.ok)

    default = derivation("seen", tools = cuda, env = {"USED": used() if option("use", False) else ""}, script = """
        echo $USED > $out/used
        [ $CUDA_HOME = /engine/cuda-nvcc ] && [ $(command -v nvcc) = $CUDA_HOME/bin/nvcc ]
        echo $(readlink $CUDA_HOME/include $CUDA_HOME/lib64) > $out/parts
    """)
"##;

fn program(report: &Report, variant: &str) -> PathBuf {
    Path::new(report.json["outputs"][format!("kernels-{variant}")].as_str().unwrap()).join("bin/kernels")
}

fn run(project: &Project, program: &Path) -> Done {
    Done::of(project.command(program).spawn().unwrap())
}

fn has_gpu() -> bool {
    Path::new("/dev/nvidiactl").exists()
}

#[test]
fn the_example_and_its_toolchain() {
    let project = Project::example("cuda-kernels");
    project.write("scripts.star", SCRIPTS);
    project.write("loose/hidden.cu", "namespace { __global__ void k(int *x) { *x = 1; } auto kept = k; }\n");
    project.write("loose/main.cu", "__global__ void k() {}\nint main() { k<<<1, 1>>>(); }\n");
    // Another user, whose store is in memory.
    let other = project.for_a_stranger("other").with_store_in_memory();

    let first = project.realize(&["--locked", "-j2", "-v"]);
    assert_eq!(first.built(), ["cuda-nvcc", "driver", "kernels-cpu", "kernels-cuda", "wheel"]);
    assert!(!first.stderr.contains("is not kept"), "{}", first.stderr);
    assert_eq!(run(&project, &program(&first, "cpu")).expect(0).stdout, NUMBERS);
    if !has_gpu() {
        run(&project, &program(&first, "cuda")).expect(NO_DEVICE).saying(&["no usable GPU"]);
    }
    both_architectures_are_in_the_fat_binary(&project);
    the_wheel_holds_the_runtime_and_is_imported(&project);
    assert_eq!(other.realize(&["--locked", "-j1"]).field("digest"), first.field("digest"));

    other.with_variable("FIRST", project.path("result-wheel")).sh(r#"cmp "$FIRST"/*.whl result-wheel/*.whl"#);
    project.engine(&["verify", "--locked"]).expect(0);
    project.engine(&["compile-commands", "--locked"]).expect(0);
    for file in project.sh("ls driver/*.c* cpu/*.c* cuda/*.cu").lines() {
        clangd_accepts(&project, file);
    }
    let status = if has_gpu() { 0 } else { NO_DEVICE };
    let access = if has_gpu() { "--gpu" } else { "--locked" };
    project.engine(&["run", "kernels-cuda", "--with-tools", access]).expect(status);
    another_user_takes_it_from_a_cache(&project, &first);

    let bare = project.with_variable("PATH", "/nowhere");
    assert_eq!(bare.realize(&["--offline", "--locked"]).built(), NOTHING);
    an_edit_compiles_one_file(&bare, &project, &first);
    nvcc_in_a_script_is_reproducible(&project, &other);
    parts::are_reused_and_change_no_byte(&project);
    probes_and_find_package_work(&project);
    an_installed_toolkit_is_found(&project);
}

fn another_user_takes_it_from_a_cache(project: &Project, first: &Report) {
    let team = Team::new(project.clone());
    team.push();
    assert!(team.size() < 20 << 20, "{}", team.size());
    let reader = team.reader().for_a_stranger("stranger");
    // The cache is a folder, so this shows that nothing else is downloaded.
    let taken = reader.realize(&["--locked", "--offline"]);
    assert_eq!(taken.having("downloaded"), first.built());
    assert_eq!(taken.field("digest"), first.field("digest"));
    reader.with_variable("THEIRS", project.path("result-wheel")).sh(r#"diff -r "$THEIRS/" result-wheel/"#);

    reader.sh("echo '__global__ void added() {}' >> cuda/dot.cu");
    let edited = reader.realize(&["--locked", "kernels-cuda"]);
    assert_eq!(edited.built(), ["kernels-cuda"]);
    // The compile, and the links of the library and the program.
    assert_eq!(edited.steps("kernels-cuda"), (3, first.steps("kernels-cuda").0 - 3), "{}", edited.stderr);
}

fn the_wheel_holds_the_runtime_and_is_imported(project: &Project) {
    let wheel = project.sh("ls result-wheel/cuda_kernels-1.0.0-py3-none-manylinux_*.whl");
    agrees_with_auditwheel(project, wheel.as_ref());
    assert!(wheel.split('_').nth(3).unwrap().parse::<u32>().unwrap() <= 28, "{wheel}");
    project.sh(&format!("python3 -m zipfile -e {wheel} ../site; ls ../site/cuda_kernels.libs/libcudart-*"));
    let count = project.sh("cd ../site; python3 -c 'import cuda_kernels as k; print(k.device_count())'");
    assert_eq!(count != "0", has_gpu());
}

fn both_architectures_are_in_the_fat_binary(project: &Project) {
    project.write(
        "dump.star",
        r#"
        load("engine.star", "cuda", variants = "default")
        default = derivation("dump", inputs = {"K": variants["cuda"]}, tools = cuda, script = """
            cuobjdump -symbols $K/bin/kernels | awk '/^arch/ { arch = $3 } /STO_ENTRY/ { print arch, $NF }' > $out/code
            cuobjdump -lptx $K/bin/kernels > $out/ptx
        """)
        "#,
    );
    let dump = project.realize(&["dump.star", "--locked"]);
    let (code, ptx) = (dump.text("code"), dump.text("ptx"));
    for architecture in ["sm_80", "sm_90"] {
        for kernel in ["saxpy_kernel", "dot_kernel"] {
            assert!(
                code.lines().any(|line| line.starts_with(architecture) && line.contains(kernel)),
                "{code}"
            );
        }
    }
    assert!(ptx.contains("sm_90") && !ptx.contains("sm_80"), "{ptx}");
}

fn an_edit_compiles_one_file(bare: &Project, project: &Project, first: &Report) {
    let (run, reused) = first.steps("kernels-cuda");
    let mut before = first.field("digest");
    // The second is a header that only one `.cu` file includes.
    for (file, old, new) in [("cuda/saxpy.cu", "+= a", "-= a"), ("cuda/warp.cuh", "value +=", "value -=")] {
        project.write(file, &project.read(file).replace(old, new));
        let report = bare.realize(&["--offline", "--locked"]);
        assert_eq!(report.built(), ["kernels-cuda", "wheel"]);
        assert_eq!(
            report.steps("kernels-cuda"),
            (3, run + reused - 3),
            "one compile and two links, after {file}"
        );
        assert_ne!(report.field("digest"), before);
        before = report.field("digest");
    }
}

fn nvcc_in_a_script_is_reproducible(project: &Project, other: &Project) {
    let first = project.realize(&["scripts.star", "--locked", "-j2"]);
    let (default, chosen) = (first.text("default"), first.text("chosen"));
    assert!(default.contains("sm_80") && default.contains("sm_90"), "{default}");
    assert!(chosen.contains("sm_75") && !chosen.contains("sm_80"), "{chosen}");
    let plain = other.realize(&["scripts.star", "--locked", "-j1", "--set", "steps=off"]);
    assert_eq!(plain.field("digest"), first.field("digest"));
    assert_eq!(project.realize(&["scripts.star:second", "--locked"]).steps("second"), (0, 4));
}

fn probes_and_find_package_work(project: &Project) {
    project.write("probes.star", PROBES);
    project.write(
        "host/CMakeLists.txt",
        "
        cmake_minimum_required(VERSION 3.24)
        project(host C)
        find_package(CUDAToolkit 12.9 REQUIRED)
        add_executable(version version.c)
        target_link_libraries(version CUDA::cudart)
        set_target_properties(version PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
        install(TARGETS version)
        ",
    );
    project.write(
        "host/version.c",
        r#"
        #include <cuda_runtime_api.h>
        #include <stdio.h>
        int main(void) { int version; cudaRuntimeGetVersion(&version); printf("%d", CUDART_VERSION); }
        "#,
    );
    assert_eq!(project.realize(&["probes.star", "--locked"]).text("seen"), "True False True 12090");
}

fn an_installed_toolkit_is_found(project: &Project) {
    let toolkit = cuda_toolkit(project);
    let (home, root) = (toolkit.to_str().unwrap(), project.root().to_str().unwrap());
    project.write("found.star", FOUND);
    let project = project.with_variable("PATH", "/usr/bin:/bin");
    let parts = |project: &Project, more: &[&str]| {
        project.realize(&[&["found.star", "--locked"], more].concat()).text("parts")
    };
    let refused = |project: &Project, words: &[&str]| {
        project.engine(&["realize", "found.star", "--locked"]).expect(2).saying(words);
    };
    let own = format!("{home}/include {home}/lib64");

    assert!(parts(&project, &[]).starts_with("/engine/cuda/targets/"));
    assert_eq!(parts(&project, &["--set", &format!("search=/nowhere;{home}")]), own);
    assert_eq!(parts(&project.with_variable("CUDA_PATH", home), &[]), own);
    project.sh(&format!("mkdir ../links; ln -s {home}/bin/nvcc ../links"));
    assert_eq!(parts(&project.with_path("../links"), &[]), own);

    let named = project.with_variable("CUDA_HOME", home);
    let library = || named.realize(&["found.star:library", "--locked"]);
    assert_eq!(named.realize(&["found.star", "--locked", "--set", "use=1"]).text("used"), "12.9.86 True");
    assert_eq!(library().steps("library"), (2, 0));
    assert_eq!(library().built(), NOTHING);
    project.sh(&format!("echo >> {home}/include/cuda_fp16.h"));
    assert_eq!(library().steps("library"), (0, 2), "the stage is built again, but no step read that header");

    project.sh(&format!("cd {home}; mv targets/*/include '../the headers'; mv targets/*/lib ../libraries"));
    refused(&named, &[home, "has no cuda_runtime.h"]);
    let (headers, libraries) = (format!("{root}/the headers"), format!("{root}/libraries"));
    refused(&named.with_variable("INC", &libraries), &["INC names", "has no cuda_runtime.h"]);
    refused(&named.with_variable("INC", &headers), &[home, "has no libcudart.so"]);
    let apart = named.with_variable("INC", &headers).with_variable("LIB", &libraries);
    assert_eq!(parts(&apart, &[]), format!("{headers} {libraries}"));
    assert_eq!(apart.realize(&["found.star:library", "--locked"]).names(), ["liblibrary.so"]);
}

#[test]
fn what_is_no_toolkit_is_refused_or_passed_over() {
    let project = Project::defined("print(find_cuda(search = 'runtime', lib = 'LIB'))");
    project.write("runtime/lib64/libcudart.so.12", "");
    // As Debian has it.
    project.write_program("usr/bin/nvcc", "#!/bin/sh\nexec /usr/lib/nvidia-cuda-toolkit/bin/nvcc \"$@\"\n");
    let project = project.with_path("usr/bin");
    let list = |project: &Project| project.engine(&["list"]);
    list(&project).expect(0).saying(&["usr/bin/nvcc is passed over", "runtime is passed over", "None"]);
    list(&project.with_variable("CUDA_HOME", "usr")).expect(2).saying(&["CUDA_HOME", "no nvvm/bin/cicc"]);
    list(&project.with_variable("CUDA_PATH", "runtime")).expect(2).saying(&["CUDA_PATH", "no bin/nvcc"]);
    list(&project.with_variable("LIB", "runtime/lib64")).expect(2).saying(&["LIB is set", "set CUDA_HOME"]);
    project.define("cuda_version(find_cuda(search = []))");
    list(&project).expect(2).saying(&["got no tools", "engine.star:1"]);
}

#[test]
#[ignore = "needs an NVIDIA GPU; scripts/test runs it where there is one"]
fn the_kernels_run_on_a_gpu() {
    let project = Project::example("cuda-kernels");
    let card = project.sh("nvidia-smi --query-gpu=compute_cap --format=csv,noheader").replace('\n', ";");
    let report = project.realize(&["--locked", "--set", &format!("architectures={card}")]);
    assert_eq!(run(&project, &program(&report, "cuda")).expect(0).stdout, NUMBERS);
}

#[test]
fn architectures_are_read_as_people_write_them() {
    let project = Project::new();
    for (arguments, field, expected) in [
        ("'8.0;8.6+PTX'", "cmake", "80-real;86"),
        ("'sm_90'", "cmake", "90-real"),
        ("'80 86'", "torch", "8.0+PTX;8.6+PTX"),
        ("'9.0a, 10.0f'", "cmake", "90a-real;100f-real"),
        ("'compute_80'", "flags", r#"["-gencode=arch=compute_80,code=compute_80"]"#),
        ("['12.0', 'SM_75', 86, 8.0, '75-virtual', '8.0']", "cmake", "75;80-real;86;120-real"),
        ("'all-major', '13.0'", "cmake", "75-real;80-real;90-real;100-real;110-real;120"),
        ("None, '12.4'", "torch", "7.0;7.5;8.0;8.6;9.0+PTX"),
        ("None, '11.0.221'", "torch", "7.0;7.5;8.0+PTX"),
        ("'3.5 9.0', '11.8.89'", "cmake", "35-real;90-real"),
        ("'8.7', '11.4'", "cmake", "87-real"),
        ("'10.7 10.7f', '13.4'", "cmake", "107-real;107f-real"),
        ("'Ampere;Hopper'", "torch", "8.0;8.6+PTX;9.0+PTX"),
        ("'Volta+Tegra Blackwell', '12.8'", "cmake", "72-real;100-real;120"),
        ("'8.8 10.0f 12.0f+PTX', '13.0'", "torch", "8.6;10.0a;10.3a;12.0a+PTX;12.1a+PTX"),
        ("'13.0', '14.0'", "cmake", "130-real"),
        ("'', '13.1'", "torch", "7.5;8.0;8.6;9.0;10.0;12.0+PTX"),
    ] {
        project.define(&format!("print(cuda_architectures({arguments}).{field})"));
        assert_eq!(project.engine(&["list"]).expect(0).stderr.trim(), expected, "{arguments}");
    }
}

#[test]
fn nonsense_is_refused_before_any_download() {
    let project = Project::new();
    for (arguments, words) in [
        ("architectures = 'Amper'", ["\"Amper\" is not", "8.0;8.6+PTX"]),
        ("architectures = '8'", ["\"8\" is not", "sm_90"]),
        ("architectures = '1.00'", ["\"1.00\" is not", "sm_90"]),
        ("architectures = '80;$(true)'", ["is not a GPU architecture", "$(true)"]),
        ("architectures = 'native'", ["cannot see", "nvidia-smi"]),
        ("architectures = '8.5'", ["CUDA 12.9 has no", "8.6, 8.7"]),
        ("architectures = '7.0', version = '13.0'", ["CUDA 13.0 has no", "version = \"12.9\""]),
        ("architectures = 'sm_120', version = '12.4'", ["CUDA 12.4 has no", "set `version"]),
        ("architectures = '10.7', version = '13.3'", ["CUDA 13.3 has no", "version = \"13.4\""]),
        ("version = 12.9", ["not a CUDA version", "\"12.9\""]),
        ("version = '11.8'", ["cannot be pinned", "`find_cuda`"]),
        ("version = '10.2'", ["not supported", "`sdk`"]),
        ("architectures = '9.0', version = '11.7'", ["CUDA 11.7 has no", "3.5, 3.7"]),
        ("architectures = 'all', version = '14.0'", ["does not know", "--list-gpu-code"]),
    ] {
        project
            .define(&format!("default = derivation('k', script = 'true', tools = cuda_tools({arguments}))"));
        project.refused(2, &words).saying(&["engine.star:1"]);
    }
}

#[test]
fn a_tool_brings_its_variables_and_may_vouch_for_its_wrapper() {
    let project = Project::defined(
        r#"
        tools = [[source("tool"), host_tools("gcc")]]
        script = 'wrap-cc -c a.c; echo "$A|$B" > $out/seen; cp told $out'
        one, two = [derivation(name, script, src = source("a.c"), tools = tools, env = {"B": "own"}) for name in ["one", "two"]]
        "#,
    );
    project.write("a.c", "int a;\n");
    project.write("tool/etc/engine/variables", "A=x = $y\r\n\r\nB=tool\r\n");
    for (second_line, out) in [("# engine: compiler", ""), ("# may read $out", "/engine/two")] {
        let wrapper = format!("#!/bin/sh\n{second_line}\necho $out > told\nexec gcc \"$@\"\n");
        project.write_program("tool/bin/wrap-cc", &wrapper);
        assert_eq!(project.realize(&["one"]).text("seen"), "x = $y|own");
        let report = project.realize(&["two"]);
        assert_eq!((report.steps("two"), report.text("told")), ((0, 1), out.into()));
    }
    project.write("tool/etc/engine/variables", "export A=1\n");
    project.engine(&["realize", "one"]).expect(2).saying(&["export A=1", "NAME=value"]);
}
