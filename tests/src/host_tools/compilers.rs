//! Compilers, build tools and the libraries to link against.

use super::{builds, builds_nothing, stage};
use crate::support::Project;

const C: &str = r#"
    #include <errno.h>
    #include <math.h>
    #include <pthread.h>
    #include <stdio.h>
    int main(int count, char **words) { printf("%g\n", sqrt(8 + count)); }
"#;

const CXX: &str =
    "#include <iostream>\nint main() { try { throw 4; } catch (int n) { std::cout << n << '\\n'; } }\n";

fn with_sources() -> Project {
    let project = Project::new();
    project.write("src/a.c", C);
    project.write("src/b.cc", CXX);
    project
}

#[test]
fn gcc_links_in_every_usual_way() {
    let project = with_sources();
    let script = "for flag in -O2 -static -flto -fopenmp -fsanitize=undefined --coverage; do
            gcc a.c $flag -lm -pthread -ldl; ./a.out
        done | uniq
        cc -fsanitize=address a.c -lm
        cc -flto -c a.c; gcc-ar rc liba.a a.o; ranlib liba.a; cc -flto liba.a -lm; strip a.out; ./a.out
        c++ -static-libstdc++ b.cc; ./a.out";
    stage(&project, "'cc', 'c++'", script);
    builds(&project, "3\n3\n4");
}

#[test]
fn clang_builds_c_and_cxx() {
    let project = with_sources();
    stage(&project, "'clang'", "clang a.c -lm; ./a.out; clang++ b.cc; ./a.out");
    builds(&project, "3\n4");
}

#[test]
fn gfortran_has_its_modules() {
    let project = Project::new();
    let text = "program a\nuse omp_lib\nuse ieee_arithmetic\nprint '(i0)', omp_get_num_threads()\nend\n";
    project.write("src/a.f90", text);
    stage(&project, "'gfortran'", "gfortran -fopenmp a.f90; ./a.out");
    builds(&project, "1");
}

#[test]
fn cmake_works_with_make_and_ninja() {
    let project = with_sources();
    project.write(
        "src/CMakeLists.txt",
        "
        cmake_minimum_required(VERSION 3.16)
        project(a C)
        find_package(Threads REQUIRED)
        find_package(OpenMP REQUIRED)
        add_library(a STATIC a.c)
        add_executable(app a.c)
        target_link_libraries(app a m Threads::Threads OpenMP::OpenMP_C)
        ",
    );
    let script = "for generator in Ninja 'Unix Makefiles'; do
            cmake -G \"$generator\" -B b >&2; cmake --build b >&2; b/app; rm -r b
        done";
    stage(&project, "'cc', 'cmake', 'make', 'ninja'", script);
    builds(&project, "3\n3");
}

#[test]
fn what_one_stage_builds_runs_in_the_next_without_the_compiler() {
    let project = with_sources();
    project.define(
        r#"
        app = derivation(name = "app", src = source("src"), tools = [host_tools("c++")], script = "c++ b.cc -o $out/b")
        default = derivation(name = "t", inputs = {"APP": app}, script = "$APP/b > $out/said")
        "#,
    );
    assert_eq!(project.realize(&[]).text("said"), "4");
}

#[test]
fn a_ccache_link_is_passed_over() {
    let project = with_sources();
    stage(&project, "'cc'", "cc a.c -lm; ./a.out");
    builds(&project, "3");
    project.sh("mkdir bin; ln -s \"$(type -P ccache)\" bin/cc; test -x bin/cc");
    builds_nothing(&project.with_path("bin"));
}

#[test]
fn a_wrapper_brings_the_compiler_and_the_headers_that_it_adds() {
    let project = Project::new().with_path("bin");
    let include = project.path("my include");
    let wrapper = format!("#!/bin/sh\nexec gcc -isystem '{}' \"$@\"\n", include.display());
    project.write_program("bin/vendor-gcc-9", &wrapper);
    project.write("src/a.c", "#include <stdio.h>\n#include <n.h>\nint main() { printf(\"%d\", N); }\n");
    stage(&project, "'vendor-gcc-9'", "vendor-gcc-9 a.c; ./a.out");
    for number in ["1", "2"] {
        project.write("my include/n.h", &format!("#define N {number}\n"));
        builds(&project, number);
    }
}

#[test]
fn a_gcc_under_another_prefix_uses_its_own_helpers() {
    let project = with_sources().with_path("prefix/bin");
    project.sh(
        r#"
        home=$(dirname "$(gcc -print-libgcc-file-name)"); own=prefix/${home#/usr/}
        mkdir -p prefix/bin "$own/include"; cp "$(readlink -f /usr/bin/gcc)" prefix/bin/gcc
        for file in "$home"/* "$home"/include/*; do [ -d "$file" ] || ln -s "$file" "$own/${file#$home/}"; done
        for name in cc1 collect2 liblto_plugin.so lto-wrapper; do
            helper=$(/usr/bin/gcc -print-prog-name=$name); [ -f "$helper" ] || helper=$(dirname "$(/usr/bin/gcc -print-prog-name=cc1)")/$name
            there=prefix/${helper#/usr/}; mkdir -p "${there%/*}"; ln -sf "$helper" "$there"
        done
        echo '#define OWN 5' > "$own/include/own.h"
        "#,
    );
    stage(&project, "'gcc'", "gcc a.c -lm; ./a.out; echo OWN | gcc -include own.h -E -P -");
    builds(&project, "3\n5");
}

#[test]
fn a_system_library_is_visible_only_when_asked_for() {
    let project = Project::new();
    project
        .write("src/a.c", "#include <yaml.h>\nint main() { printf(\"%.1s\", yaml_get_version_string()); }\n");
    let script = "cc a.c $(pkg-config --cflags --libs yaml-0.1); ./a.out";
    stage(&project, "'cc', 'pkg-config'", script);
    project.refused(1, &["yaml.h"]);
    stage(&project, "'cc', 'pkg-config', libraries = ['yaml']", script);
    builds(&project, "0");
}

#[test]
fn a_library_may_be_named_by_its_file() {
    let project = Project::new();
    let script = r#"python3 -c 'import ctypes; print(ctypes.CDLL("libgomp.so.1").omp_get_num_threads())'"#;
    stage(&project, "'python3'", script);
    project.refused(1, &["libgomp.so.1"]);
    stage(&project, "'python3', libraries = [':libgomp.so.1']", script);
    builds(&project, "1");
    stage(&project, "libraries = [':libgomp.so.0']", ":");
    project.refused(2, &["`:libgomp.so.0` is not installed", "LIBRARY_PATH"]);
}

#[test]
fn a_library_under_a_prefix_brings_what_it_requires() {
    let project = Project::new();
    for (name, requires) in [("top", "low >= 1"), ("low", "")] {
        project.write(
            &format!("{name}/lib/pkgconfig/{name}.pc"),
            &format!(
                "prefix={}\nName: {name}\nDescription: a\nVersion: 1\nRequires: {requires}\n\
                 Cflags: -I${{prefix}}/include\nLibs: -L${{prefix}}/lib -l{name}\n",
                project.path(name).display()
            ),
        );
        project.sh(&format!(
            "cd {name}/lib; echo 'int {name}(void) {{ return 10; }}' |
                cc -shared -fPIC -xc - -Wl,-soname,lib{name}.so.1 -o lib{name}.so.1.0
            ln -s lib{name}.so.1.0 lib{name}.so.1; ln -s lib{name}.so.1.0 lib{name}.so"
        ));
    }
    project.write("top/include/top.h", "#include <low.h>\nint top(void);\n");
    project.write(
        "src/a.c",
        "#include <stdio.h>\n#include <top.h>\nint main() { printf(\"%d\", top() + low() + N); }",
    );
    let project = project.with_variable("PKG_CONFIG_PATH", "top/lib/pkgconfig:low/lib/pkgconfig");
    let script = "cc a.c -ltop -llow; cc a.c $(pkg-config --cflags --libs top); ./a.out";
    stage(&project, "'cc', 'pkg-config', libraries = ['top']", script);
    for (number, sum) in [(1, "21"), (2, "22")] {
        project.write("low/include/low.h", &format!("int low(void);\n#define N {number}\n"));
        builds(&project, sum);
    }
}
