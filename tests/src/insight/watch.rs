//! `engine realize --watch`.

use std::fs;

use crate::support::{Done, Project, is_sleeping, wait_for};

#[test]
fn each_save_builds_once_whatever_went_wrong_before() {
    let definition = r#"default = derivation("a", src = source("s"), script = "sleep $(cat pause); grep -v bad f > $out/f")"#;
    let project = Project::defined(definition);
    project.write("s/pause", "0");
    project.write("s/f", "one");
    let log = project.root().join("log");
    let mut command = project.command(crate::support::binary());
    let watcher =
        command.args(["realize", "--watch"]).stderr(fs::File::create(&log).unwrap()).spawn().unwrap();
    let rounds = || fs::read_to_string(&log).unwrap().matches("watching").count();
    let after = |path: &str, text: &str| {
        let before = rounds();
        // As an editor saves.
        project.write("../saved", text);
        fs::rename(project.path("../saved"), project.path(path)).unwrap();
        wait_for(|| rounds() > before);
        project.read("result/f")
    };
    wait_for(|| rounds() == 1);
    assert_eq!(after("s/f", "two"), "two\n");
    assert_eq!(after("s/f", "bad"), "two\n");
    assert_eq!(after("engine.star", "default = ("), "two\n");
    project.write("s/f", "three");
    assert_eq!(after("engine.star", definition), "three\n");

    project.write("../saved", "2.041");
    project.sh("mv ../saved s/pause");
    wait_for(|| is_sleeping("2.041"));
    assert_eq!(after("s/f", "saved during the build"), "saved during the build\n");
    assert_eq!(rounds(), 6);
    project.sh(&format!("kill -INT {}", watcher.id()));
    Done::of(watcher).expect(130);
}
