//! Stages for aarch64 on x86-64, with conda-forge's cross compiler and emulator.

#![cfg(target_arch = "x86_64")]

use crate::images::{debian, with_tools};
use crate::python_release::{adder, in_rust};
use crate::support::{NOTHING, Project};

const MACHINES: &str = "machine() { readelf -h \"$@\" | sed -n 's/ *Machine: *//p' | sort -u; }";

/// One test, since each part needs the same large toolchain.
#[test]
fn a_stage_is_an_aarch64_machine_whose_tools_are_native() {
    let project = adder("archs = 'aarch64'\nbuild = 'cp312-*'\ntest-command = 'python {project}/check.py'");
    project.write(
        "check.py",
        "import adder, platform\nassert (adder.get(), platform.machine()) == (42, 'aarch64')\n",
    );
    project.define(
        r#"
        arm = pinned_tools("arm", conda = ["gxx=14", "sysroot_linux-aarch64=2.28", "cmake", "ninja", "zlib"], arch = "aarch64")
        built = cmake("built", src = source("native"), tools = arm, steps = ["table"])
        default = derivation("use", inputs = {"BUILT": built}, tools = arm, script = """
            exec > $out/said
            echo $(uname -m) $(env -i $BUILT/bin/say) $(id -u) $(getconf GNU_LIBC_VERSION)
            for name in bash cmake ninja ld; do readelf -h $(realpath $(type -P $name)) | grep -c X86-64; done | uniq
            ! (echo -1 > /proc/sys/fs/binfmt_misc/status) 2> /dev/null
        """)
        release = python_release("release", source(".", exclude = ["native"]), sdist = False)
        "#,
    );
    project.write(
        "native/CMakeLists.txt",
        r#"
        cmake_minimum_required(VERSION 3.20)
        project(say CXX)
        include(CheckCXXSourceRuns)
        check_cxx_source_runs("int main() { return (char)-1 < 0; }" IS_UNSIGNED)
        find_package(ZLIB REQUIRED)
        add_executable(say say.cc)
        target_link_libraries(say ZLIB::ZLIB)
        target_compile_definitions(say PRIVATE "SEEN=\"${CMAKE_SYSTEM_PROCESSOR} ${CMAKE_CROSSCOMPILING} ${IS_UNSIGNED}\"")
        add_executable(table table.cc)
        add_custom_command(OUTPUT table.h COMMAND table ${CMAKE_SOURCE_DIR}/word table.h DEPENDS word)
        target_sources(say PRIVATE table.h)
        target_include_directories(say PRIVATE ${CMAKE_BINARY_DIR})
        install(TARGETS say)
        "#,
    );
    project.write(
        "native/table.cc",
        "#include <fstream>\nint main(int, char **a) { std::ofstream(a[2]) << '\"' << std::ifstream(a[1]).rdbuf() << '\"'; }\n",
    );
    let say = "#include <iostream>\n#include <zlib.h>\nint main() { try { throw 7; } catch (int n) {\n\
               std::cout << SEEN << ' ' << n << ' ' << *zlibVersion() << ' ' <<\n#include \"table.h\"\n; } }\n";
    project.write("native/say.cc", say);
    project.write("native/word", "one");
    assert_eq!(project.realize(&[]).text("said"), "aarch64 aarch64 FALSE 1 7 1 one 1000 glibc 2.28\n1");
    assert_eq!(project.realize(&["--locked", "--offline"]).built(), NOTHING);

    // An emulated program is a step like any other.
    project.write("native/say.cc", &say.replace("throw 7", "throw 8"));
    assert_eq!(project.realize(&[]).steps("built").0, 2);
    project.write("native/word", "two");
    let changed = project.realize(&[]);
    assert!(changed.text("said").contains("8 1 two") && changed.steps("built").0 == 3, "{}", changed.stderr);

    let [name] = project.realize(&["release"]).names().try_into().unwrap();
    assert_eq!(name, "adder-1.0-cp312-cp312-manylinux_2_17_aarch64.whl");
    assert_eq!(
        project.sh(&format!("{MACHINES}; python3 -m zipfile -e result*/*.whl ../site; machine ../site/*.so")),
        "AArch64"
    );
    let lock = project.read("engine.lock");
    assert!(lock.contains("version = 2\n") && lock.contains("qemu-execve-aarch64"));
    project.engine(&["lock", "--locked"]).expect(0);
    project
        .engine(&["realize", "--sandbox", "weak", "--rebuild", "use"])
        .saying(&["the weak sandbox cannot give"]);
}

#[test]
fn an_image_for_aarch64_is_emulated_whole() {
    let project = with_tools(&Project::defined(
        r#"
        default = derivation("use", tools = image("arm", "oci:../image:1", arch = "aarch64"), src = source("word"), steps = ["sort"],
                             script = "sort word > sorted; echo $(uname -m) $(cat sorted) > $out/said")
        "#,
    ));
    project.sh(&format!("pack.py ../image arm64 '{}'", debian(&project, "arm64", "arm64")));
    project.write("word", "b\na\n");
    assert_eq!(project.realize(&[]).text("said"), "aarch64 a b");
    project.sh("sed -i 's/sort word/true; &/' engine.star");
    assert_eq!(project.realize(&[]).steps("use"), (0, 1));
    project.write("word", "c\na\n");
    assert_eq!(project.realize(&[]).text("said"), "aarch64 a c");
    assert!(project.engine(&["doctor"]).stdout.contains("stages for aarch64 can run here"));
}

#[test]
fn tools_for_two_processors_are_refused() {
    let project = Project::new();
    for (tools, words) in [
        (
            "[arm, host_tools('cc')]",
            &["two processors", "pinned_tools(arm) is for aarch64", "host_tools(cc) is for x86_64"][..],
        ),
        ("pinned_tools('more', pypi = ['six'], python = arm, arch = 'x86_64')", &["another `arch`"]),
        ("pinned_tools('more', conda = ['make'], arch = 'arm64')", &["\"aarch64\""]),
        ("cuda_tools(arch = 'ppc')", &["no CUDA for ppc"]),
    ] {
        let arm = "arm = pinned_tools('arm', conda = ['gcc'], arch = 'aarch64')";
        project.define(&format!("{arm}\ndefault = derivation('k', tools = {tools}, script = '')"));
        project.refused(2, words);
    }
}

#[test]
#[ignore = "installs Rust; scripts/examples runs it"]
fn cargo_builds_for_aarch64() {
    let project = in_rust();
    project.define("default = python_release('all', source('.'), 'cp312-manylinux_aarch64', conda = ['rust'], sdist = False)");
    assert!(project.realize(&[]).names()[0].ends_with("_aarch64.whl"));
}
