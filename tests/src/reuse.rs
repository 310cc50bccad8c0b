//! What is rebuilt, and what is not.

use crate::support::{Done, NOTHING, Project};

fn chain() -> Project {
    let project = Project::defined(
        r#"
        strip = derivation(name = "strip", src = source("a"), script = "grep -v '^#' in > $out/text")
        upper = derivation(name = "upper", inputs = {"IN": strip}, script = "tr a-z A-Z < $IN/text > $out/text")
        side = derivation(name = "side", inputs = {"IN": source("b/in")}, script = "cp $IN $out/text")
        default = derivation(name = "join", inputs = {"A": upper, "B": side}, script = "cat $A/text $B/text > $out/text")
        "#,
    );
    project.write("a/in", "one\n");
    project.write("b/in", "two\n");
    assert_eq!(project.realize(&[]).built(), ["join", "side", "strip", "upper"]);
    project
}

#[test]
fn an_edit_rebuilds_what_it_reaches_and_going_back_rebuilds_nothing() {
    let project = chain();
    project.sh("touch a/in; chmod o-r b/in");
    assert_eq!(project.realize(&[]).built(), NOTHING);
    project.write("b/in", "six\n");
    let report = project.realize(&[]);
    assert_eq!(report.built(), ["join", "side"]);
    assert_eq!(report.text("text"), "ONE\nsix");
    assert!(report.stderr.contains("b/in changed"), "{}", report.stderr);
    project.write("b/in", "two\n");
    assert_eq!(project.realize(&[]).built(), NOTHING);
}

#[test]
fn equal_bytes_stop_a_rebuild() {
    let project = chain();
    project.write("a/in", "# remark\none\n");
    assert_eq!(project.realize(&[]).built(), ["strip"]);
}

#[test]
fn keys_do_not_depend_on_the_folder_the_store_or_the_jobs() {
    let project = chain();
    let there = project.elsewhere("là, bas: 2").with_variable("TZ", "Asia/Tokyo").realize(&["-j7"]);
    let here = project.realize(&[]);
    assert_eq!((here.field("key"), here.field("digest")), (there.field("key"), there.field("digest")));
}

#[test]
fn a_pick_depends_on_its_part_alone_and_lies_where_it_was_built() {
    let project = Project::defined(
        r#"
        all = derivation(name = "all", src = source("s"), script = "cp -r . $out")
        default = derivation(
            name = "user",
            inputs = {"H": pick(all, "include"), "F": pick(all, "lib/a")},
            script = "echo $H $F $(cd /engine/all; find . -type f | sort) > $out/seen",
        )
        "#,
    );
    project.sh("mkdir -p s/include s/lib; touch s/include/a.h s/lib/a s/lib/b");
    assert_eq!(
        project.realize(&[]).text("seen"),
        "/engine/all/include /engine/all/lib/a ./include/a.h ./lib/a"
    );
    project.write("s/lib/b", "new");
    assert_eq!(project.realize(&[]).built(), ["all"]);
}

#[test]
fn two_filtered_picks_of_one_stage_stay_apart() {
    let project = Project::defined(
        r#"
        all = derivation(name = "all", script = "touch $out/a.h $out/a.so")
        inputs = {"H": pick(all, include = ["*.h"]), "L": pick(all, exclude = ["*.h"])}
        default = derivation(name = "user", inputs = inputs, script = "echo $(ls $H) / $(ls $L) > $out/seen")
        "#,
    );
    assert_eq!(project.realize(&[]).text("seen"), "a.h / a.so");
}

#[test]
fn a_runtime_is_mounted_and_keyed_wherever_its_stage_is() {
    let project = Project::defined(
        r#"
        data = derivation(name = "data", src = source("s"), script = "cp word $out")
        inner = derivation(name = "inner", runtime = [data], script = "true")
        tool = derivation(name = "tool", runtime = [inner], script = '''
            mkdir $out/bin; echo 'cat /engine/data/word' > $out/bin/say; chmod +x $out/bin/say
        ''')
        default = derivation(name = "user", tools = [tool], script = "say > $out/said")
        "#,
    );
    for word in ["old", "new"] {
        project.write("s/word", word);
        assert_eq!(project.realize(&[]).text("said"), word);
    }
}

#[test]
fn an_output_edited_by_hand_is_restored() {
    let project = chain();
    project.sh("chmod u+w result/text; echo edited > result/text");
    let report = project.realize(&[]);
    assert_eq!((report.text("text"), report.built().len()), ("ONE\ntwo".to_owned(), 0));
}

#[test]
fn a_store_with_every_file_of_a_kind_damaged_still_gives_the_right_output() {
    let project = chain();
    for (round, areas) in ["blobs outputs mounts", "records", "blobs", "mounts", "."].into_iter().enumerate()
    {
        project.sh(&format!(
            r#"cd "$ENGINE_STORE"; chmod -R u+w .; find {areas} -type f -exec truncate -s '<3' {{}} +"#
        ));
        assert_eq!(
            project.realize(&[]).text("text"),
            if round == 0 { "ONE\ntwo".to_owned() } else { format!("ONE\n{}", round - 1) }
        );
        project.write("b/in", &format!("{round}\n"));
        assert_eq!(project.realize(&[]).text("text"), format!("ONE\n{round}"), "{areas}");
    }
}

#[test]
fn many_processes_on_a_new_store_build_a_stage_once() {
    let project =
        Project::defined(r#"default = derivation(name = "a", script = "sleep 0.5; echo whole > $out/f")"#);
    let children: Vec<_> = (0..12).map(|_| project.start(&["realize", "--json"])).collect();
    let reports: Vec<_> = children.into_iter().map(|child| Done::of(child).expect(0).report()).collect();
    assert!(reports.iter().all(|report| report.text("f") == "whole"));
    assert_eq!(reports.iter().map(|report| report.built().len()).sum::<usize>(), 1);
    assert_eq!(project.sh(r#"ls -A "$ENGINE_STORE/tmp"; ls -A"#), "engine.star\nresult");
}
