//! Editable installs: which edits they see, and when.

use super::{BUILD_SYSTEM, MODULE, bare, front_end, package, python};
use crate::support::NOTHING;

#[test]
fn python_edits_show_at_once_and_others_after_realize() {
    let project = package();
    let beside =
        "import pathlib\ntext = (pathlib.Path(__file__).resolve().parent / 'made.txt').read_text()\n";
    project.write("ops/beside.py", beside);
    project.write("ops/data.txt", "old");
    front_end(&project, 0, "pip install -e .");
    let show = "from ops import _native, beside, made; print(_native.answer, made.words, beside.text)";
    assert_eq!(python(&project, show), "42 plain plain");
    // The current folder's `ops` has no built files, and must not win.
    assert_eq!(project.sh(r#""$VENV" -c 'from ops._native import answer; print(answer)'"#), "42");
    assert_eq!(project.realize(&[]).built(), NOTHING);

    project.write("ops/__init__.py", "def main(): print('two')\n");
    project.write("ops/new/inner.py", "value = 3\n");
    project.write("ops/data.txt", "new");
    assert_eq!(project.sh(r#""${VENV%/python}/ops""#), "two");
    let new = "import pkgutil, ops.new.inner as it; print(it.value, pkgutil.get_data('ops', 'data.txt'))";
    assert_eq!(python(&project, new), "3 b'new'");

    project.write("module.c", &MODULE.replace("42", "43"));
    project.realize(&["--set", "word=other"]);
    project.realize(&["made"]);
    assert_eq!(python(&project, show), "43 other other");

    project.sh("rm ops/beside.py");
    let fails = |code: &str| project.with_variable("CODE", code).sh(r#"cd /; ! "$VENV" -c "$CODE" 2>&1"#);
    assert!(fails("import ops.beside").contains("No module named 'ops.beside'"));

    project.sh(r#"ln -s "$(readlink result-wheel@*)" result-wheel@cp27"#);
    assert!(project.realize(&[]).stderr.contains("the editable install for cp27 is not updated"));
    project.sh("rm result-wheel@*");
    assert!(fails("import ops").contains("install the project again"));
}

#[test]
fn a_checked_python_project_is_editable() {
    let project = bare();
    project.write("pyproject.toml", &format!("{BUILD_SYSTEM}[project]\nname = 'ops'\nversion = '1'\n"));
    project.write(
        "setup.py",
        "from setuptools import *\nsetup(ext_modules=[Extension('ops._native', ['module.c'])])\n",
    );
    project.write("src/ops/__init__.py", "");
    project.write("module.c", MODULE);
    project.define(
        r#"
        made = python_project("wheel", source("."), tools = [host_tools("cc", "python3")])
        default = check_wheel("check", made, "python -c 'import ops._native'")
        "#,
    );
    // Its dependencies are static, so the check needs no build to know them.
    let dry = project.realize(&["--dry-run"]).built();
    assert!(dry.iter().all(|name| name.ends_with("-requires")), "{dry:?}");
    front_end(&project, 0, "uv pip install -e .");
    project.write("src/ops/__init__.py", "a = 1\n");
    project.write("src/ops/new.py", "b = 2\n");
    let show = "from ops import a, new, _native; print(a, new.b, _native.answer)";
    assert_eq!(python(&project, show), "1 2 42");
    project.write("module.c", &MODULE.replace("42", "43"));
    project.realize(&[]);
    assert_eq!(python(&project, show), "1 2 43");
}
