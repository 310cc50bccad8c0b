//! A wheel that lacks a part, or claims too much, does not pass in silence.

use super::{DEFINITION, MODULE, answer, with_wheel};
use crate::support::{NOTHING, Project};

fn project(setup: &str) -> Project {
    let project = Project::defined(DEFINITION);
    project.write("setup.py", &format!("import subprocess\nfrom setuptools import *\n{setup}"));
    project.write("module.c", MODULE);
    answer(&project, 1);
    project
}

const OPTIONAL: &str = "setup(name='kit', version='1', ext_modules=[Extension('native', ['module.c', 'answer.c'], optional=True, libraries=[])])";

#[test]
fn a_module_that_failed_is_reported_until_it_is_built_or_given_up() {
    let project = project(OPTIONAL);
    project.write("answer.c", "#include <nowhere.h>\n");
    project.realize(&[]);
    let again = project.engine(&["realize", "--json"]).expect(0).saying(&[
        "`native` failed to build",
        "nowhere.h",
        "without = [\"native\"]",
    ]);
    assert_eq!(again.report().built(), NOTHING);
    project.define(&DEFINITION.replace("src =", "without = ['native'], src ="));
    assert!(!project.realize(&[]).stderr.contains("warning"));

    project.define(DEFINITION);
    answer(&project, 1);
    project.sh(r#"sed -i "s/libraries=\[/&'nowhere'/" setup.py"#);
    assert!(project.realize(&[]).stderr.contains("`native` failed to build"));

    // A second try, as without OpenMP, may succeed.
    let tried = OPTIONAL.replace("optional=True, libraries=[]", "define_macros=[('VALUE', value)]");
    project.write(
        "setup.py",
        &format!(
            "from setuptools import *\ndef go(value): {tried}\ntry: go('?')\nexcept SystemExit: go('2')"
        ),
    );
    project.write("answer.c", "int answer(void) { return VALUE; }\n");
    assert!(!project.realize(&[]).stderr.contains("warning"));
}

#[test]
fn a_compile_that_setup_py_runs_itself_counts_unless_it_is_a_trial() {
    let project = project(
        "subprocess.run('cp broken.c /tmp; cc -c /tmp/broken.c', shell=True)\nsetup(name='kit', version='1')",
    );
    project.write("broken.c", "nonsense");
    assert!(!project.realize(&[]).stderr.contains("warning"));
    project.sh("sed -i s,/tmp/broken,broken, setup.py");
    project.engine(&["realize"]).expect(0).saying(&["a compile failed", "broken.c:1"]);
}

#[test]
fn a_link_out_of_the_source_a_pointer_and_no_version_are_reported() {
    let project = project("setup(name='kit', packages=find_packages())");
    project.sh(
        "mkdir -p ../shared/kit inner .venv; touch ../shared/kit/__init__.py .venv/pyvenv.cfg; ln -s ../shared/kit kit
         ln -s ../module.c inner/near.c; ln -s /usr/bin/python3 .venv/python
         printf 'version https://git-lfs.github.com/spec/v1\\noid sha256:%064d\\nsize 7\\n' 0 > table.bin",
    );
    let said = project.engine(&["realize"]).expect(0);
    said.saying(&[
        "leads to: kit (to ../shared/kit)\n",
        "in the place of files: table.bin\n",
        "version is 0.0.0",
    ]);
}

#[test]
fn a_python_that_the_project_rules_out_is_refused_before_anything_runs() {
    for (file, text) in [
        ("pyproject.toml", "[project]\nname = 'kit'\nversion = '1'\nrequires-python = '>=3.99'"),
        ("setup.cfg", "[options]\r\npython_requires = >=3.99\r\n"),
        ("setup.py", "setup(\n  # python_requires='>=3',\n  python_requires='>=3.99',\n)"),
    ] {
        let project = project("setup()");
        project.write(file, text);
        project.refused(2, &[&format!("{file} requires Python >=3.99"), "pinned_tools", "engine.star:1"]);
        assert!(!project.path("engine.lock").exists());
    }
}

#[test]
fn abi3_on_a_module_for_one_python_is_refused() {
    let project = project(
        &OPTIONAL.replace("version=", "options={'bdist_wheel': {'py_limited_api': 'cp38'}}, version="),
    );
    project.refused(1, &["tagged cp38-abi3", "native.cpython-", "py_limited_api=True"]);
    project.sh("sed -i s/optional=/py_limited_api=/ setup.py");
    assert!(project.realize(&[]).names()[0].contains("cp38-abi3"));
}

#[test]
fn two_libraries_of_one_name_that_the_build_made_stay_two() {
    let project = project(
        r#"
import os, tempfile
modules = []
for value, at in enumerate([os.path.abspath("build"), tempfile.mkdtemp()]):
    subprocess.run(f"mkdir -p {at}; cc -shared -fPIC -DVALUE={value} answer.c -Wl,-soname,libanswer.so -o {at}/libanswer.so", shell=True)
    modules.append(Extension(f"kit{value}.native", ["module.c"], libraries=["answer"], library_dirs=[at], runtime_library_dirs=[at]))
setup(name="kit", version="1", ext_modules=modules)"#,
    );
    project.write("answer.c", "int answer(void) { return VALUE; }\n");
    let code = "import kit0.native, kit1.native; print(kit0.native.value, kit1.native.value)";
    assert_eq!(with_wheel(&project, &project.realize(&[]), code), "0 1");
}
