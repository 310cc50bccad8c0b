//! `engine develop`, and `engine realize` in a venv after an editable install.

use super::{MODULE, bare, front_end, package, python};
use crate::support::{NOTHING, Project};

/// As after `activate`.
fn active(project: &Project) -> Project {
    project.with_path("../a vénv/bin").with_variable("VIRTUAL_ENV", project.root().join("a vénv"))
}

#[test]
fn a_plain_project_is_installed_with_no_change_to_its_files() {
    let project = bare();
    let setup = "from setuptools import *\nsetup(name='ops', version='1', packages=['ops'], install_requires=['six'], \
                 ext_modules=[Extension('ops._native', ['module.c'])])\n";
    project.write("setup.py", setup);
    project.write("ops/__init__.py", "word = 'one'\n");
    project.write("module.c", MODULE);
    project.engine(&["init"]).expect(0);
    project
        .without_variables("CONDA")
        .engine(&["develop"])
        .expect(2)
        .saying(&["no virtual environment is active"]);

    let project = active(&project);
    project.sh("python -m ensurepip");
    project.engine(&["develop"]).expect(0).saying(&["installed ops-1-"]);
    assert_eq!(
        project.sh("ls | sed 's/@.*//' | LC_ALL=C sort | xargs"),
        "engine.lock engine.star module.c ops result-wheel setup.py"
    );
    let show = "import six, ops._native; print(ops.word, ops._native.answer)";
    assert_eq!(python(&project, show), "one 42");
    assert_eq!(project.realize(&[]).built(), NOTHING);

    project.write("ops/__init__.py", "word = 'two'\n");
    project.write("module.c", &MODULE.replace("42", "43"));
    assert_eq!(python(&project, show), "two 42");
    project.realize(&[]);
    assert_eq!(python(&project, show), "two 43");
}

#[test]
fn realize_in_the_venv_compiles_nothing_after_either_install() {
    for install in ["pip install -e .", "PATH=$PATH:$TOOLS \"$ENGINE\" develop"] {
        let project = active(&package()).with_variable("ENGINE", crate::support::binary());
        front_end(&project, 0, install);
        assert_eq!(python(&project, "import ops._native as it; print(it.answer)"), "42");
        assert_eq!(project.realize(&[]).steps("native").0, 0, "{install}");
    }
}
