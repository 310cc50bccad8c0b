//! Wheels through a front end: shared results, settings and failures.

use super::{built, front_end, package, python};
use crate::support::NOTHING;

const SHOW: &str = "from ops import _native, made; print(_native.answer, made.words)";

#[test]
fn every_front_end_shares_one_build() {
    let project = package();
    assert_eq!(built(&front_end(&project, 0, "pip install .")), ["made", "native", "wheel"]);
    assert_eq!(python(&project, SHOW), "42 plain");
    let again = front_end(&project, 0, "pip install .").saying(&["reused  wheel"]);
    assert_eq!(built(&again), NOTHING);
    assert_eq!(project.realize(&[]).built(), NOTHING);

    // The venv is active, and has changed since the first build.
    let active = front_end(&project, 0, r#". "${VENV%/python}/activate"; pip wheel . -w ../pip"#);
    assert_eq!(built(&active.saying(&["reused  wheel"])), NOTHING);
    // The `python3` on PATH is not the one that is installed for.
    project.write_program("../other/python3", "#!/bin/sh\nexit 1\n");
    let other = project.with_path("../other");
    assert_eq!(
        built(&front_end(&other, 0, "uv build --wheel -o ../uv-out").saying(&["reused  wheel"])),
        NOTHING
    );
    project.sh("cmp result/*.whl ../pip/*.whl; cmp result/*.whl ../uv-out/*.whl");

    front_end(&project, 0, "uv pip install --reinstall . -C word=a -C 'word=b c' -C more=d -C more=e");
    assert_eq!(python(&project, SHOW), "42 b c d e");
}

#[test]
fn settings_and_failures() {
    let project = package();
    project.define(
        r#"
        default = derivation("broken", script = "echo the cause; false")
        plain = derivation("plain", script = "true")
        old = derivation("old", script = "touch $out/ops-1.0-cp27-cp27mu-linux_x86_64.whl")
        seen = derivation("seen", tools = [host_tools("python3")], script = "python3 -c 'import engine_build' 2>&1 | tail -1")
        good = wheel("wheel", {"ops": [source("ops"), seen]})
        "#,
    );
    front_end(&project, 1, "pip install .").saying(&["stage `broken` failed", "the cause"]);
    front_end(&project, 0, "uv pip install engine-build");
    let fails = |flags: &str, words: &[&str]| {
        front_end(&project, 0, &format!("! uv build --wheel --no-build-isolation -o ../out {flags}"))
            .saying(words);
    };
    fails("-C wrd=1", &["wrd", "names no option"]);
    fails("-C engine.stag=x", &["engine.stage=NAME"]);
    fails("-C engine.stage=plain", &["holds 0 wheels", "[tool.engine]"]);
    fails("-C engine.stage=old", &["cp27mu", "must be for cp3"]);
    fails("-C engine.stage=good", &["No module named 'engine_build'"]);

    let table = "[tool.engine]\nstage = 'good'\nenvironment = true\n";
    project.write("pyproject.toml", &(project.read("pyproject.toml") + table));
    front_end(&project, 0, "! uv build --wheel -o ../out").saying(&["--no-build-isolation"]);
    front_end(&project, 0, "uv pip install --no-build-isolation .");
    assert_eq!(python(&project, "import ops; ops.main()"), "one");
    project.write("pyproject.toml", &(project.read("pyproject.toml") + "stages = 1\n"));
    fails("", &["pyproject.toml is not valid", "stages"]);
}
