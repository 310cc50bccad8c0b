//! `host_tools`, with the host's real compilers and interpreters.

mod choices;
mod compilers;
mod programs;
mod python;

use std::time::Duration;

use crate::support::{NOTHING, Project};

/// Defines the one stage `t`. It has the project's `src` folder, and what its script prints goes to `said`.
fn stage(project: &Project, tools: &str, script: &str) {
    project.write("src/.keep", "");
    let script = format!("{{ {script}\n}} > $out/said");
    let tools = format!("[host_tools({tools})]");
    project.define(&format!(
        "default = derivation(name = 't', src = source('src'), tools = {tools}, script = {script:?})"
    ));
}

/// The stage must be built and print `expected`, and then be reused.
#[track_caller]
fn builds(project: &Project, expected: &str) {
    settle();
    let report = project.realize(&[]);
    assert_eq!(report.text("said"), expected);
    assert_eq!(report.built(), ["t"]);
    builds_nothing(project);
}

#[track_caller]
fn builds_nothing(project: &Project) {
    assert_eq!(project.realize(&[]).built(), NOTHING);
}

/// Nothing is remembered of files written a moment ago, and it is what is remembered that can go stale.
fn settle() {
    std::thread::sleep(Duration::from_millis(40));
}
