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
