//! `engine init`, and the builds that it defines.

use crate::support::Project;

const MAIN: &str = "#include <stdio.h>\n#include \"word.h\"\nint main(void) { puts(WORD); }\n";

fn init(project: &Project) -> String {
    project.engine(&["init"]).expect(0).saying(&["wrote engine.star"]);
    project.read("engine.star")
}

/// Builds with no warning, and gives what a program of the output prints.
#[track_caller]
fn output_of(project: &Project, program: &str) -> String {
    let report = project.realize(&[]);
    assert!(!report.stderr.contains("warning"), "{}", report.stderr);
    project.sh(&format!("result/{program}"))
}

#[test]
fn it_never_overwrites_and_never_guesses() {
    let project = Project::new();
    project.refused(2, &["no engine.star", "`engine init`"]);
    project
        .engine(&["init"])
        .expect(2)
        .saying(&["no Python, CMake, Meson, cargo, make or autotools project"]);
    assert_eq!(project.sh("ls -A"), "");
    project.write("Makefile", "all:\n");
    project.sh("ln -s nowhere engine.star");
    project.engine(&["init"]).expect(2).saying(&["already"]);
    assert_eq!(project.sh("LC_ALL=C ls -A"), "Makefile\nengine.star");
}

#[test]
fn a_python_project_gets_the_programs_that_it_shows_signs_of() {
    let tools = |script: &str| {
        let project = Project::new();
        project.sh(script);
        let text = init(&project);
        assert!(text.contains("default = python_project("), "{text}");
        text.lines().find_map(|line| line.trim().strip_prefix("tools = ")).unwrap().to_owned()
    };
    let host = |more| format!(r#"[host_tools("cc", "c++", "python3"{more})],"#);
    let backend = |name| format!(r#"printf '[build-system]\r\nrequires = ["{name}"]\r\n' > pyproject.toml"#);
    assert_eq!(tools("mkdir tests; touch setup.py Makefile tests/a.cu tests/configure"), host(""));
    assert_eq!(tools("touch setup.py a.f90"), host(r#", "gfortran""#));
    assert_eq!(
        tools("touch setup.py configure; tar czf v.tar.gz ./configure; rm configure"),
        host(r#", "make""#)
    );
    assert_eq!(tools(&backend("scikit-build-core>=0.11")), host(r#", "cmake", "ninja""#));
    assert_eq!(tools(&backend("meson-python")), host(r#", "ninja", "pkg-config""#));
}

/// The definition for these files, with no comments, on one line.
fn definition(files: &[(&str, &str)]) -> String {
    let project = Project::new();
    files.iter().for_each(|(path, text)| project.write(path, text));
    let text = init(&project);
    text.lines().filter_map(|line| line.split('#').next()).map(str::trim).collect()
}

#[test]
fn cuda_comes_only_where_the_build_would_use_it() {
    let uses = |file: &str, text: &str| definition(&[(file, text), ("k/a.cu", "")]).contains("cuda_tools(");
    for text in [
        "Extension('a', ['k/a.cu'])",
        "from a import (CppExtension,\n CUDAExtension)\nif CUDA_HOME: CUDAExtension()",
    ] {
        assert!(uses("setup.py", text), "{text}");
    }
    for text in [
        "",
        "if shutil.which('nvcc'): add('a.cu')",
        "CUDAExtension if torch.cuda.is_available() else CppExtension",
    ] {
        assert!(!uses("setup.py", text), "{text}");
    }
    let optional =
        |default| format!("option(GPU \"x\" {default})\nif(GPU)\nenable_language(CUDA)\nendif()\n");
    assert!(
        uses("CMakeLists.txt", "project(a LANGUAGES CXX CUDA)") && uses("CMakeLists.txt", &optional("ON"))
    );
    assert!(
        !uses("CMakeLists.txt", "project(cuda C)\nfind_package(CUDAToolkit)")
            && !uses("CMakeLists.txt", &optional("OFF"))
    );

    let by_header = |code| definition(&[("setup.py", ""), ("a.c", code)]).contains("cuda_tools(");
    assert!(
        by_header("#include <cuda_runtime.h>\n")
            && !by_header("#ifdef GPU\n#include <cuda_runtime.h>\n#endif\n")
    );
}

#[test]
fn frameworks_come_from_what_setup_py_imports() {
    let script =
        "import os, numpy as np\r\nfrom Cython.Build import cythonize\r\nimport helper, unheard_of\r\n";
    let files = [
        ("setup.py", script),
        ("helper.py", "import pybind11"),
        ("pyproject.toml", "[build-system]\nrequires = ['Cython']"),
    ];
    assert!(definition(&files).contains(r#"requires = ["numpy", "pybind11"],"#));
    let torch = definition(&[("setup.py", "from torch.utils.cpp_extension import CppExtension")]);
    assert!(
        torch.contains("=*cpu*\", \"gxx=13\", \"ninja\"])],") && torch.contains("\"python=3."),
        "{torch}"
    );
}

#[test]
fn libraries_come_from_headers_scripts_and_config_programs() {
    let libraries = |files: &[(&str, &str)]| {
        definition(files).split_once("libraries = ").map(|it| it.1.split(')').next().unwrap().to_owned())
    };
    let code = "#include <stdio.h>\n#include <math.h>\n#include <linux/limits.h>\n#include \"yaml.h\"\n";
    assert_eq!(libraries(&[("setup.py", ""), ("a.c", code)]).unwrap(), r#"["yaml"]"#);
    assert_eq!(libraries(&[("setup.py", "libraries=['m']"), ("a.c", code), ("vendor/yaml.h", "")]), None);
    assert_eq!(
        libraries(&[("setup.py", "Extension('a', [], libraries=['z', 'absent'])")]).unwrap(),
        r#"["z"]"#
    );
    assert_eq!(libraries(&[("CMakeLists.txt", "find_package(ZLIB)")]).unwrap(), r#"["z"]"#);

    let project = Project::new();
    project.write_program("../bin/zed-config", "#!/bin/sh\necho -lz\n");
    project.write("Makefile", "app: main.c\n\tcc main.c -o app `zed-config --libs`\n");
    project.write("main.c", "char *zlibVersion(); int main(void) { return !zlibVersion(); }");
    init(&project.with_path("../bin"));
    assert_eq!(output_of(&project.with_path("../bin"), "app"), "");
}

#[test]
fn the_addresses_that_build_files_spell_out_become_prefixes() {
    let downloads = |file: &str, text: &str| {
        definition(&[(file, text)])
            .split_once("downloads = ")
            .map(|it| it.1.split(']').next().unwrap()[1..].to_owned())
    };
    let lists = "project(a HOMEPAGE_URL https://home.invalid/a)\n# FetchContent_Declare(old URL https://old.invalid/a.zip)
        set(FROM https://b.invalid/x/b/archive/v${V}.zip)\nFetchContent_Declare(b URL ${FROM})
        ExternalProject_Add(c\n  GIT_REPOSITORY \"https://c.invalid/x/c.git\"\n  GIT_TAG v1)\n";
    assert_eq!(
        downloads("CMakeLists.txt", lists).unwrap(),
        r#""https://b.invalid/x/b", "https://c.invalid/x/c""#
    );
    let setup = "BASE = 'https://d.invalid/x/d/releases/download/{tag}/{name}'\nsetup(url='https://home.invalid/a')\n";
    assert_eq!(downloads("setup.py", setup), None);
    assert_eq!(
        downloads("setup.py", &format!("{setup}urlretrieve(BASE)")).unwrap(),
        r#""https://d.invalid/x/d""#
    );
}

#[test]
fn a_cargo_project_gives_its_programs() {
    let project = Project::new();
    project.write("Cargo.toml", "[package]\nname = 'app'\nedition = '2021'\n[workspace]\n");
    project.write("src/main.rs", "fn main() { print!(\"hello\") }");
    init(&project);
    assert_eq!(output_of(&project, "bin/app"), "hello");
}

#[test]
fn hints_name_where_to_get_what_this_machine_lacks() {
    let hint = |script: &str, words: &[&str]| {
        let tools = "tools = [host_tools('cc', 'python3')]";
        Project::defined(&format!("default = derivation('a', {script:?}, {tools})")).refused(1, words);
    };
    hint("python3 -c 'import torch.utils'", &[r#"`requires = ["torch"]`"#, "pinned_tools(", "pytorch-cpu"]);
    hint("echo '#include <cuda_runtime.h>' | cc -xc -", &["put cuda_tools() in `tools`"]);
    hint(
        "echo '#include <crc32c/crc32c.h>' | cc -xc -",
        &[r#"pinned_tools("libraries", conda = ["libcrc32c"])"#],
    );
    hint("echo | cc -xc - -lunheard", &["which this machine lacks", r#"conda = ["unheard"]"#]);
}

#[test]
fn products_in_the_folder_never_reach_a_make_projects_result() {
    let project = Project::new();
    project.write("src/main.c", MAIN);
    project.write("src/Makefile", "app: main.c word.h\n\t$(CC) main.c -o $@\nword.h: word.txt\n\tcp $< $@\n");
    project.write("src/word.txt", "#define WORD \"old\"\n");
    let makefile = "all: notes | bin\n\t$(MAKE) -C src\nbin:\n\tmkdir bin\nnotes:\n\techo default > $@\n";
    project.write("Makefile", makefile);
    project.write("pyproject.toml", "[tool.ruff]\n");
    project.write("my [env]/pyvenv.cfg", "");
    project.sh("make; echo mine > notes; mkfifo 'my [env]/pipe'; sed -i s/old/new/ src/word.txt");
    init(&project);
    assert_eq!(output_of(&project, "src/app"), "new");
    assert_eq!(project.sh("src/app"), "old");

    let install = "install: all\n\tinstall -D -t $(DESTDIR)/usr/local/bin src/app\n\tinstall -D -t $(DESTDIR)$(PREFIX) notes\n";
    project.write("Makefile", &format!("{makefile}{install}"));
    assert_eq!(output_of(&project, "bin/app"), "new");
    assert_eq!(project.sh("cd result; find . -type f | sort; cat notes"), "./bin/app\n./notes\nmine");
}

#[test]
fn a_cmake_project_builds_with_or_without_an_install_rule() {
    let project = Project::new();
    project.write("main.c", MAIN);
    project.write("word.h", "#define WORD \"hello\"\n");
    let lists = "cmake_minimum_required(VERSION 3.16)\nproject(app C)\nadd_executable(app main.c)\n";
    project.write("CMakeLists.txt", lists);
    init(&project);
    assert_eq!(output_of(&project, "app"), "hello");
    project.write("CMakeLists.txt", &format!("{lists}INSTALL (TARGETS app)\n"));
    project.sh("rm engine.star");
    init(&project);
    assert_eq!(output_of(&project, "bin/app"), "hello");
}

#[test]
fn an_autotools_project_builds_with_or_without_its_configure() {
    let project = Project::new();
    project.write("main.c", MAIN);
    project.write("word.h", "#define WORD \"old\"\n");
    project.write(
        "configure.ac",
        "AC_INIT([app], [1])\nAM_INIT_AUTOMAKE([foreign])\nAC_PROG_CC\nLT_INIT\nAC_CONFIG_FILES([Makefile])\nAC_OUTPUT\n",
    );
    project.write("Makefile.am", "bin_PROGRAMS = app\napp_SOURCES = main.c\n");
    assert!(init(&project).contains("autoreconf = True"));
    assert_eq!(output_of(&project, "bin/app"), "old");

    project
        .sh("autoreconf -i; ./configure; make; rm -r engine.star autom4te.cache; sed -i s/old/new/ word.h");
    assert!(!init(&project).contains("autoreconf"));
    assert_eq!(output_of(&project, "bin/app"), "new");
}
