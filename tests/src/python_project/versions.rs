//! Versions and lists of files that come from git.

use super::{DEFINITION, MODULE, answer, member};
use crate::support::{NOTHING, Project, Report};

fn version(report: &Report) -> String {
    report.names()[0].split('-').nth(1).unwrap().to_owned()
}

#[test]
fn setuptools_scm_sees_the_tags_commits_and_files_of_the_work_tree() {
    let top = Project::new();
    let project = top.within("python part");
    project.define(DEFINITION);
    let configure = |more: &str| {
        let system = "[build-system]\nrequires = ['setuptools', 'setuptools-scm']";
        let rest = "[project]\nname = 'demo'\ndynamic = ['version']\n[tool.setuptools_scm]\nroot = '..'";
        project.write("pyproject.toml", &format!("{system}\n{rest}\n{more}"));
    };
    configure("");
    project.write(
        "setup.py",
        "from setuptools import *\nsetup(packages=['demo'], ext_modules=[Extension('native', ['module.c', 'answer.c'])])",
    );
    project.write("module.c", MODULE);
    answer(&project, 1);
    project.sh("mkdir demo; cd demo; touch __init__.py 'café.dat' private.dat; echo 'private.dat export-ignore' > .gitattributes");
    top.commit_all();
    let commit = "git -c user.name=test -c user.email=test@example.org commit -q --allow-empty -m more";
    project.sh("git tag v1.2; touch demo/untracked.dat");

    let tagged = project.realize(&[]);
    assert_eq!(version(&tagged), "1.2");
    let has = |name| member(&tagged, name).is_some();
    assert_eq!((has("café.dat"), has("private.dat"), has("untracked.dat")), (true, false, false));
    assert_eq!(project.realize(&[]).built(), NOTHING);

    // A nearer tag that is no version must be passed over.
    let head = project.sh(&format!("{commit}; git tag nightly; {commit}; git rev-parse HEAD | cut -c-9"));
    let later = project.realize(&[]);
    assert_eq!(version(&later), format!("1.3.dev2+g{head}"));
    assert_eq!(later.steps("wheel-build"), (0, 3));

    project.sh("echo '# edited' >> demo/__init__.py");
    assert_eq!(version(&project.realize(&[])), format!("1.3.dev2+g{head}.d19800102"));

    configure("git_describe_command = 'git describe --tags --long --contains'");
    project.refused(
        1,
        &["no answer to `git describe --tags --long --contains`", "SETUPTOOLS_SCM_PRETEND_VERSION"],
    );
}

const COMMIT: &str = "git -c user.name=test -c user.email=test@example.org commit -q --allow-empty -m more";

/// pip, in the work tree itself, is the oracle.
#[test]
fn any_tool_gets_the_version_that_it_would_get_from_git() {
    let system = |requires: &str, backend: &str| {
        format!("[build-system]\nrequires = [{requires}]\nbuild-backend = '{backend}'\n")
    };
    let project_table = "[project]\nname = 'kit'\ndynamic = ['version']\n";
    let pdm = system("'pdm-backend'", "pdm.backend") + project_table + "[tool.pdm.version]\nsource = 'scm'";
    let poetry = system("'poetry-core', 'poetry-dynamic-versioning'", "poetry_dynamic_versioning.backend")
        + project_table
        + "[tool.poetry]\nversion = '0.0.0'\n[tool.poetry-dynamic-versioning]\nenable = true";
    let setup = "from setuptools import setup\nfrom kit import version\nsetup(name='kit', version=version(), packages=['kit'])";
    for (file, text) in [("pyproject.toml", &*pdm), ("pyproject.toml", &poetry), ("setup.py", setup)] {
        let project = Project::defined(DEFINITION);
        project.write(file, text);
        project.write(".gitignore", "/result\n/engine.lock\n");
        project.write(
            "kit/__init__.py",
            "import subprocess\ndef version(): return subprocess.getoutput('git describe --tags')[1:].replace('-', '+', 1)",
        );
        project.commit_all();
        project.sh(&format!("git tag v1.0; {COMMIT}; git -c user.name=t -c user.email=t@example.org tag -am t v3.1.0; {COMMIT}; {COMMIT}"));
        let report = project.realize(&[]);
        assert!(!report.stderr.contains("warning"), "{}", report.stderr);
        let pips = project
            .sh("git clone -q . ../clone; python3 -m pip wheel -q --no-deps -w ../pips ../clone; ls ../pips");
        assert_eq!(report.names(), [pips]);
        assert!(version(&report).starts_with("3.1."), "{:?}", report.names());
    }
}

#[test]
fn a_project_that_does_not_ask_git_is_not_built_again_for_a_commit() {
    let project = Project::defined(DEFINITION);
    project
        .write("setup.py", "from setuptools import setup\nsetup(name='kit', version=open('VERSION').read())");
    project.write("VERSION", "2");
    project.write("pyproject.toml", "[tool.ruff]\nexclude = ['.git']");
    project.commit_all();
    project.realize(&[]);
    project.sh(COMMIT);
    assert_eq!(project.realize(&[]).built(), NOTHING);
}

/// The real git is the oracle for each answer.
#[test]
fn a_shallow_clone_with_a_submodule_looks_as_it_does_to_git() {
    let origin = Project::defined(DEFINITION);
    origin.write(
        "ask.sh",
        r#"
        test -f .git/shallow; echo $?
        git rev-parse --is-shallow-repository --show-prefix --short=9 HEAD; git symbolic-ref HEAD
        git submodule status; git submodule update --init --recursive; echo $?
        git ls-files; git ls-files --recurse-submodules 'part/*'; git ls-files --stage part
        git log -1 --format='%H %h %cs'; git tag --points-at HEAD; git tag --merged HEAD --list 'v*'
        git rev-list --count v2..HEAD; git diff --quiet; echo $?; git describe --tags --always --dirty
        "#,
    );
    origin.write(
        "setup.py",
        r#"
        import subprocess, setuptools
        open("said.py", "w").write(subprocess.getoutput("sh ask.sh"))
        subprocess.run("git shortlog -s" * OTHERS, shell=True)
        setuptools.setup(name="kit", version="1", py_modules=["said"])
        "#
        .replace("OTHERS", "bool(__import__('os').getenv('MORE'))")
        .as_str(),
    );
    let part = origin.within("../part");
    part.write("file", "");
    part.commit_all();
    origin.sh("git init -q; git -c protocol.file.allow=always submodule add -q ../part");
    origin.commit_all();
    origin.sh(&format!(
        "{COMMIT}; git tag v2; {COMMIT}; git tag top
         git -c protocol.file.allow=always clone -q --depth 2 --recurse-submodules file://$PWD ../clone"
    ));
    let clone = origin.within("../clone");
    let report = clone.realize(&[]);
    assert_eq!(member(&report, "said.py").unwrap(), clone.sh("sh ask.sh | grep -vx engine.star"));
    assert!(!report.stderr.contains("warning"), "{}", report.stderr);

    clone.define(&DEFINITION.replace("src =", "env = {'MORE': 1}, src ="));
    assert!(clone.realize(&[]).stderr.contains("no answer to `git shortlog -s`"));
    clone.sh("git tag -d v2 top; echo git describe --tags > ask.sh");
    assert!(clone.realize(&[]).stderr.contains("shallow and reaches no tag"));
}

#[test]
fn code_that_looks_for_the_repository_above_the_project_finds_it() {
    let top = Project::new();
    let project = top.within("python");
    project.define(DEFINITION);
    project.write(
        "setup.py",
        "from setuptools import setup\nimport about\nsetup(name='kit', version=about.VERSION)",
    );
    project.write("about.py", "import os, subprocess\nVERSION = subprocess.getoutput('git describe --tags') if os.path.isdir('../.git') else '1'");
    top.commit_all();
    top.sh("git tag 4.5");
    assert_eq!(version(&project.realize(&[])), "4.5");
}
