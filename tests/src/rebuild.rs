//! `--rebuild` replaces a stored result and its steps, and `engine verify` says when that is called for.

use crate::sharing::Team;
use crate::support::{NOTHING, Project};

fn drawing() -> Project {
    let project = Project::defined(
        r#"
        drawn = derivation("drawn", src = source("s"), steps = ["draw"], script = "./draw; cp number $out")
        other = derivation("other", script = "touch $out/f")
        default = derivation("copy", inputs = {"IN": drawn, "OTHER": other}, script = "cp $IN/number $out")
        "#,
    );
    project.write_program("s/draw", "#!/bin/sh\nod -N16 -An -tx8 /dev/urandom > number\n");
    project
}

#[test]
fn the_result_and_its_steps_are_replaced_and_later_stages_follow() {
    let project = drawing();
    let first = project.realize(&[]).text("number");
    let again = project.realize(&["--rebuild", "drawn"]);
    assert_eq!((again.built(), again.steps("drawn")), (vec!["copy".into(), "drawn".into()], (1, 0)));
    assert_ne!(again.text("number"), first);
    assert_eq!(project.realize(&[]).built(), NOTHING);

    project.write("s/unrelated", "");
    let edited = project.realize(&[]);
    assert_eq!((edited.text("number"), edited.steps("drawn")), (again.text("number"), (0, 1)));
    assert_eq!(project.realize(&["--rebuild", "other", "--rebuild", "copy"]).built(), ["copy", "other"]);
    project.engine(&["realize", "--rebuild", "drwan"]).expect(2).saying(&["drwan", "`drawn`"]);
}

#[test]
fn a_push_replaces_the_entry_in_a_shared_cache() {
    let team = Team::new(drawing());
    team.push();
    let (first, reader) = (team.realize(&[]).text("number"), team.reader());
    assert_eq!(reader.realize(&[]).text("number"), first);
    let own = reader.realize(&["--rebuild", "drawn"]).text("number");
    assert!(own != first && reader.realize(&[]).text("number") == own);

    let second = team.realize(&["--rebuild", "drawn"]).text("number");
    team.push();
    let report = team.reader().realize(&[]);
    assert_eq!((report.built().len(), report.text("number")), (0, second.clone()));
    team.write("s/unrelated", "");
    let report = team.reader().realize(&[]);
    assert_eq!((report.steps("drawn"), report.text("number")), ((0, 1), second));
}

#[test]
fn verify_names_the_flag_and_the_step() {
    let project = drawing();
    project.realize(&[]);
    let said = project.engine(&["verify"]).expect(1).stdout;
    assert!(
        said.contains("the stored step `draw` is not what a real run gives: /build/number differs"),
        "{said}"
    );
    assert!(said.contains("`engine realize --rebuild drawn`"), "{said}");
    let steps = project.engine(&["verify", "--json"]).expect(1).report().field("step");
    assert_eq!(steps["drawn"], serde_json::json!({"label": "draw", "file": "/build/number"}));
}
