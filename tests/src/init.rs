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
    project.engine(&["init"]).expect(2).saying(&["no Python, CMake, make or autotools project"]);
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
    assert_eq!(tools("touch setup.py a.cu"), r#"[cuda_tools(), host_tools("python3")],"#);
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
