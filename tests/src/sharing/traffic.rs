//! What is downloaded and uploaded, and what is not.

use super::{Team, warnings};
use crate::support::{NOTHING, Project};

fn has_numbers(reader: &Project) -> bool {
    !reader.sh(r#"grep -rlx 399999 "$ENGINE_STORE" || true"#).is_empty()
}

#[test]
fn an_inner_stage_comes_only_when_something_needs_its_files() {
    let team = Team::chain();
    team.push();
    let reader = team.reader();
    assert_eq!(reader.realize(&["--dry-run"]).having("downloaded"), ["big", "small"]);
    assert_eq!(reader.realize(&[]).having("downloaded"), ["big", "small"]);
    assert_eq!(reader.engine(&["log", "small"]).expect(0).stdout, "said\n");
    assert_eq!(reader.realize(&["--no-cache"]).having("reused"), ["big", "small"]);
    assert!(!has_numbers(&reader));

    team.define(&super::CHAIN.replace("echo said", "tail -1 $BIG/numbers > $out/last"));
    let report = reader.realize(&[]);
    assert_eq!((report.built(), report.text("last")), (vec!["small".into()], "400000".into()));
    assert!(has_numbers(&reader));
}

#[test]
fn files_that_never_came_are_built_once_the_cache_is_gone() {
    let team = Team::chain();
    team.push();
    let reader = team.reader();
    reader.realize(&[]);
    let report = reader.realize(&["big", "--no-cache"]);
    assert_eq!((report.built(), warnings(&report)), (vec!["big".into()], 0));
    assert!(report.text("numbers").ends_with("400000"));
    assert_eq!(reader.realize(&["big", "small", "--no-cache"]).built(), NOTHING);
}

#[test]
fn small_files_share_objects_and_a_change_sends_only_itself() {
    let team = Team::new(Project::defined(
        "default = derivation('copy', src = source('s'), script = 'cp -R . $out')",
    ));
    team.sh("mkdir s; cd s; head -c 6000000 /dev/urandom | split -b 10000 -a3; head -c 5000000 /dev/urandom > large; : > empty");
    team.push();
    let (size, count) = (team.size(), team.files().len());
    assert!(count < 20, "{count}");
    team.push().saying(&["has it"]);
    assert_eq!(team.size(), size);

    team.sh("echo changed > s/xaab; mv s/large s/moved");
    team.push();
    assert!(team.size() - size < size / 100, "{} more than {size}", team.size() - size);
    let reader = team.reader();
    assert_eq!(reader.realize(&[]).built(), NOTHING);
    reader.sh("diff -r s result/");
}

#[test]
fn a_run_that_fails_keeps_what_it_finished() {
    let team = Team::chain();
    team.define(&super::CHAIN.replace("echo said", "false"));
    team.writer().engine(&["realize", "--push"]).expect(1).saying(&["pushed  big"]);
    assert_eq!(team.reader().realize(&["big"]).having("downloaded"), ["big"]);
}

#[test]
fn a_push_that_fails_fails_only_engine_push() {
    let mut team = Team::chain();
    team.write("../file", "");
    team.cache = team.root().join("file/cache").to_str().unwrap().to_owned();
    team.writer().engine(&["push"]).expect(1).saying(&["cannot push stage", &team.cache]);
    assert_eq!(warnings(&team.writer().realize(&["--push"])), 1);
}
