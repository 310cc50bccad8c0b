//! The GitHub Action and the GitLab template. A small stand-in for each service runs their scripts in fresh containers.

use serde_json::Value;

use super::inside;
use crate::support::{Done, Project, repository};

const DEFINITION: &str = r#"
    default = derivation("k", src = source("s"), tools = host_tools("cc"), script = "for file in *.c; do cc -c $file; done; cp *.o $out")
"#;

fn yaml(file: &str) -> Value {
    serde_norway::from_str(&std::fs::read_to_string(repository().join(file)).unwrap()).unwrap()
}

/// With engine's wheel in `../wheel`.
fn project() -> Project {
    let project = Project::defined(DEFINITION).with_variable("REPOSITORY", repository());
    for name in ["a", "b", "c"] {
        project.write(&format!("s/{name}.c"), &format!("int {name};"));
    }
    project.sh(r#"PYTHONPATH=$REPOSITORY/cli/python python3 -Bc "import os, distribution; os.mkdir('../wheel'); distribution.build_wheel('../wheel', {'binary': '$ENGINE'})"
        mkdir ../action; cp -r $REPOSITORY/ci ../action"#);
    project.commit_all();
    project
}

/// Runs the job twice with one file edited between, and then with one that is wrong.
fn edit_and_break(project: &Project, job: impl Fn() -> Done) -> Done {
    job().expect(0).saying(&["3 steps run, 0 reused"]);
    project.write("s/b.c", "int edited;");
    job().expect(0).saying(&["1 step run, 2 reused"]);
    project.write("s/b.c", "#error 100% wrong");
    job().expect(1)
}

#[test]
#[ignore = "needs Docker; scripts/containers runs it"]
fn the_action_keeps_compiles_from_run_to_run() {
    let (project, action) = (project(), yaml("action.yml"));
    let mut script = r#"export GITHUB_ACTIONS=true GITHUB_WORKSPACE=$PWD GITHUB_ACTION_PATH=$PWD/../action RUNNER_TEMP=/tmp
        export RUNNER_ARCH=X64 GITHUB_RUN_ID=1 GITHUB_RUN_ATTEMPT=1 GITHUB_OUTPUT=/tmp/output GITHUB_PATH=/tmp/path
        touch /tmp/path; status=0
    "#.to_owned();
    for step in action["runs"]["steps"].as_array().unwrap() {
        let folder = "$(sed -n s/^folder=//p /tmp/output)";
        let mut line = String::new();
        for (name, value) in step["env"].as_object().into_iter().flatten() {
            let input = value.as_str().unwrap().trim_start_matches("${{ inputs.").trim_end_matches(" }}");
            line += &match input {
                "install" => format!("{name}=$(echo ../wheel/*.whl) "),
                _ => format!("{name}='{}' ", action["inputs"][input]["default"].as_str().unwrap()),
            };
        }
        line += &match step["uses"].as_str() {
            Some("actions/cache/restore@v4") => format!("test ! -d ../saved || cp -a ../saved {folder}"),
            Some("actions/cache/save@v4") => format!("rm -rf ../saved; cp -a {folder} ../saved"),
            _ => format!("PATH=$(tr '\\n' : < /tmp/path)$PATH {}", step["run"].as_str().unwrap()),
        };
        script += &format!("{line} || status=$?\n");
    }
    script += "test $(cat /tmp/path)/engine -ef /tmp/engine-venv/bin/engine; exit $status";
    edit_and_break(&project, || inside(&project, "", &script))
        .saying(&["\n::error file=engine.star,line=1,", "100%25 wrong%0A"]);
}

#[test]
#[ignore = "needs Docker; scripts/containers runs it"]
fn the_gitlab_template_does_too() {
    let (project, job) = (project(), yaml("ci/gitlab.yml")[".engine"].clone());
    let part = |name: &str| {
        Vec::from_iter(job[name].as_array().unwrap().iter().map(|it| it.as_str().unwrap())).join("\n")
    };
    project.write("../job.sh", &[part("before_script"), part("script")].join("\n"));
    let script = format!(
        "export CI_PROJECT_DIR=$PWD ENGINE_INSTALL=$(echo ../wheel/*.whl) ENGINE_CACHE_SIZE={}; status=0; sh -e ../job.sh || status=$?\n{}\nexit $status",
        job["variables"]["ENGINE_CACHE_SIZE"],
        part("after_script")
    );
    edit_and_break(&project, || inside(&project, "", &script));
    assert!(!project.sh("git status --porcelain").contains("engine-kept"));
}
