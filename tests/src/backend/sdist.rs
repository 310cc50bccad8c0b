//! The sdist: what it holds, and that it gives the project's own wheel.

use super::{BUILD_SYSTEM, bare, built, front_end, package};
use crate::support::NOTHING;

#[test]
fn an_sdist_gives_the_same_wheel_outside_git() {
    let project = package();
    project
        .write("pyproject.toml", &format!("{BUILD_SYSTEM}[project]\nname = 'ops'\ndynamic = ['version']\n"));
    project.write(".gitignore", "secret\nvendor\nlocal.star\n");
    project.write("secret", "");
    let long = format!("vendor/é {}", "long".repeat(40));
    project.write(&long, "");
    project.write("local.star", "version = git_info().tag + '+' + git_info().commit[:7]\n");
    project.write("engine.lock", "version = 1\n");
    project.write_program("tool", "");
    project.define(
        r#"
        load("local.star", "version")
        all = derivation("all", src = source("."), inputs = {"V": source("vendor")}, script = "ls -A . $V > $out/all")
        default = wheel("wheel", {"ops": [source("ops"), all]}, version = version)
        "#,
    );
    project.sh("ln -s tool link");
    project.commit_all();
    project.sh("git tag 2.5");
    project.realize(&[]);

    assert_eq!(built(&front_end(&project, 0, "build -o ../build").saying(&["reused  wheel"])), NOTHING);
    let copy = project.elsewhere("copy");
    copy.sh("find . -exec touch -h -d 2001-02-03 {} +");
    front_end(&copy, 0, "uv build");
    front_end(&copy, 0, "uv build");
    project
        .sh("cmp result/*.whl ../build/*.whl; for it in ../build/*; do cmp $it ../copy/dist/${it##*/}; done");
    let names =
        project.sh("tar --quoting-style=literal -tf ../build/*.tar.gz | cut -sd/ -f2- | xargs -d '\n'");
    assert_eq!(
        names,
        format!(
            ".engine-sdist.json .gitignore PKG-INFO engine.lock engine.star link local.star module.c ops \
             ops/__init__.py pyproject.toml tool vendor {long}"
        )
    );
    assert!(project.sh("tar -xOf ../build/*.tar.gz --wildcards '*/PKG-INFO'").contains("Version: 2.5+"));

    project.write("../outside/a.py", "");
    project.define("default = wheel('wheel', {'ops': source('../outside')}, version = '1')");
    front_end(&project, 0, "! uv build -o ../out").saying(&["outside the project's folder", "engine.star:1"]);
}

#[test]
fn a_python_project_keeps_its_version_from_git() {
    let project = bare();
    project.write(
        "pyproject.toml",
        &format!("{BUILD_SYSTEM}[project]\nname = 'ops'\ndynamic = ['version']\n[tool.setuptools_scm]\n"),
    );
    project.write("ops.py", "");
    project.define(
        "default = python_project('wheel', source('.'), requires = ['setuptools-scm'], tools = [host_tools('python3')])",
    );
    project.engine(&["list"]).expect(0);
    project.commit_all();
    project.sh("git tag v3.1");
    project.realize(&[]);
    assert_eq!(built(&front_end(&project, 0, "uv build -o ../out").saying(&["reused  wheel"])), NOTHING);
    project.sh("cmp result/*.whl ../out/ops-3.1-py3-none-any.whl");
}

#[test]
fn dependencies_that_the_definition_chooses_are_marked_as_dynamic() {
    let project = package();
    for (fields, requires, expected) in [
        ("dynamic = ['dependencies']", "requires = ['a']", "Dynamic: Requires-Dist"),
        ("dependencies = ['a']", "", ""),
    ] {
        project.write(
            "pyproject.toml",
            &format!("{BUILD_SYSTEM}[project]\nname = 'ops'\nversion = '1'\n{fields}"),
        );
        project.define(&format!("default = wheel('wheel', {{'ops': source('ops')}}, {requires})"));
        front_end(&project, 0, "uv build --sdist -o ../out");
        assert_eq!(
            project.sh("tar -xOf ../out/*.tar.gz ops-1/PKG-INFO | tee PKG-INFO | grep Dynamic || true"),
            expected
        );
        project.python("from packaging.metadata import Metadata\nassert Metadata.from_email(open('PKG-INFO').read()).requires_dist");
        project.sh("rm PKG-INFO");
    }
}
