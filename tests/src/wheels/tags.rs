//! Tags, for wheels with and without native code.

use super::{Wheel, define, package};
use crate::support::Project;

const MODULE: &str = r#"
    #include <Python.h>
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_native", "compiled"};
    PyMODINIT_FUNC PyInit__native(void) { return PyModule_Create(&module); }
"#;

const PYTHON: &str = "python = host_tools('python3')";

/// The package, with an extension module under this name.
fn with_module(name: &str) -> Project {
    let project = package("");
    project.write("module.c", MODULE);
    project.sh(&format!(
        r#"include=$(python3 -c "import sysconfig; print(sysconfig.get_path('include'))")
           cc -shared -fPIC -I"$include" module.c -o ops/{name}"#
    ));
    define(&project, PYTHON);
    project
}

/// Such as `cp311`.
fn python_tag(project: &Project) -> String {
    project.sh("python3 -c 'import sys; print(\"cp%d%d\" % sys.version_info[:2])'")
}

#[track_caller]
fn tagged(project: &Project, start: &str) -> Wheel {
    let wheel = Wheel::of(project);
    let tag = wheel.name.strip_prefix("ops-1.0-").unwrap().strip_suffix(".whl").unwrap();
    assert!(tag.starts_with(start), "{tag}");
    let is_pure = tag.ends_with("-any");
    let [python, abis, platform] = tag.split('-').collect::<Vec<_>>()[..] else { panic!("{tag}") };
    let tags: String = abis.split('.').map(|abi| format!("Tag: {python}-{abi}-{platform}\n")).collect();
    let about = format!("Wheel-Version: 1.0\nGenerator: engine\nRoot-Is-Purelib: {is_pure}\n{tags}");
    assert_eq!(wheel.text("/WHEEL"), about);
    wheel
}

#[test]
fn with_no_native_code_it_is_for_any_python_and_machine() {
    let project = package("");
    project.write("ops/only_by_name.so", "text");
    tagged(&project, "py3-none-any");
    define(&project, PYTHON);
    tagged(&project, "py3-none-any");
}

#[test]
fn a_library_or_a_program_ties_it_to_the_machine() {
    for flags in ["-shared -fPIC -o ops/libk.so", "-o ops/tool"] {
        let project = package("");
        project.sh(&format!("echo 'int main() {{}}' | cc -xc - {flags}"));
        tagged(&project, "py3-none-manylinux_2_");
    }
}

#[test]
fn an_extension_module_ties_it_to_its_python_and_is_imported() {
    let project = with_module("_native.so");
    let python = python_tag(&project);
    let user = tagged(&project, &format!("{python}-{python}-manylinux_2_")).install(&project);
    assert_eq!(user.sh("python -c 'from ops import _native; print(_native.__doc__)'"), "compiled");
    define(&project, "");
    project.refused(1, &["ops/_native.so is an extension module", "python = "]);
}

#[test]
fn a_modules_name_tells_its_abi() {
    let project = with_module("_native.abi3.so");
    tagged(&project, &format!("{}-abi3-manylinux_2_", python_tag(&project)));
    define(&project, &format!("{PYTHON}, abi3 = '3.8'"));
    tagged(&project, "cp38-abi3-manylinux_2_");
    for (oldest, status, words) in [("3.99", 1, "stable ABI of Python 3.99"), ("38", 2, "such as \"3.9\"")] {
        define(&project, &format!("{PYTHON}, abi3 = '{oldest}'"));
        project.refused(status, &[words]);
    }
    define(&project, PYTHON);
    project.sh("mv ops/_native.abi3.so ops/_native.cpython-35m-x86_64-linux-gnu.so");
    project.refused(1, &["cpython-35m", "built for another Python", "same Python"]);
}

#[test]
fn a_required_manylinux_is_met_or_the_error_names_the_symbols() {
    let project = package("");
    project.sh("echo 'long getrandom(); long f(void *p) { return getrandom(p, 1, 0); }' | cc -xc - -shared -o ops/libk.so");
    define(&project, "manylinux = '2_28'");
    tagged(&project, "py3-none-manylinux_2_26");
    define(&project, "manylinux = '2_17'");
    project.refused(1, &["more than manylinux_2_17", "ops/libk.so needs GLIBC_2.25, for getrandom", "=2.17"]);
    define(&project, "manylinux = '2014'");
    project.refused(2, &["\"2014\"", "\"2_17\"", "engine.star:1"]);
}

#[test]
fn a_wheel_that_this_machine_could_not_install_is_reported() {
    let project = package("");
    project.sh(
        "echo 'int later;' | cc -xc - -shared -Wl,-soname,libm.so.6 -Wl,--version-script,<(echo 'GLIBC_2.99 { *; };') -o ../libm.so
         echo 'extern int later; int f() { return later; }' | cc -xc - -xnone -shared -fPIC ../libm.so -o ops/libk.so",
    );
    for _ in ["built", "reused"] {
        assert!(
            project
                .realize(&[])
                .stderr
                .contains("pip on this machine would refuse ops-1.0-py3-none-manylinux_2_99")
        );
    }
}

#[test]
fn a_claim_of_abi3_is_checked_against_symbols_as_abi3audit_does() {
    let project = with_module("_native.abi3.so");
    for (symbol, expected) in [
        ("PyLong_FromLong", None),
        ("PyUnicode_AsUTF8AndSize", Some("PyUnicode_AsUTF8AndSize (stable from 3.10)")),
        ("_PyLong_NumBits", Some("3.8 lacks: _PyLong_NumBits")),
    ] {
        project.sh(&format!("echo 'void {symbol}(); void PyInit__native() {{ {symbol}(); }}' | cc -xc - -shared -o ops/_native.abi3.so"));
        define(&project, &format!("{PYTHON}, abi3 = '3.8'"));
        let said = project.realize(&[]).stderr;
        assert!(expected.map_or(!said.contains("warning"), |it| said.contains(it)), "{said}");
        let audit = "import glob, subprocess, sys\n\
                     print(subprocess.run([sys.executable, '-m', 'abi3audit', *glob.glob('result/*.whl')]).returncode)";
        assert_eq!(project.python(audit) == "0", expected.is_none(), "{symbol}");
    }
    let table = crate::support::repository().join("engine/python/src/wheel/stable_abi.txt");
    project.with_variable("TABLE", table).python(
        r#"
        import abi3info, os
        ours = {}
        for word in open(os.environ["TABLE"]).read().split():
            if word[0] == "3":
                version = word
            else:
                ours[word] = version
        assert ours == {name.name: str(it.added) for name, it in {**abi3info.FUNCTIONS, **abi3info.DATAS}.items()}
        "#,
    );
}

#[test]
fn the_stable_abis_of_python_3_15_have_their_tags() {
    let project = package("");
    let machine = std::env::consts::ARCH;
    let with = |end: &str, more: &str| {
        project.sh(&format!(
            "rm -f ops/*.so; echo 'void PyModExport__native() {{}}' | cc -xc - -shared -o ops/_native.{end}"
        ));
        define(&project, &format!("python = pinned_tools('python', conda = ['python=3.15']), {more}"));
    };
    with(&format!("abi3-{machine}-linux-gnu.so"), "");
    tagged(&project, "cp315-abi3-");
    with(&format!("abi3-{machine}-linux-gnu.so"), "abi3 = '3.10'");
    project.refused(1, &["tagged cp310-abi3", "not every Python", "NAME.abi3.so"]);
    with("abi3t.so", "");
    tagged(&project, "cp315-abi3.abi3t-");
}

#[test]
fn a_wheel_for_a_python_that_the_project_rules_out_is_refused() {
    let project = with_module("_native.so");
    project.sh("echo \"requires-python = '<3.6'\" >> pyproject.toml");
    project.refused(1, &["`requires-python` is <3.6", "no Python can install it"]);
}
