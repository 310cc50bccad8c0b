//! What every kind of cache must do. Each kind's test starts its server and calls [`run`].

use super::{CHAIN, Team, warnings};
use crate::support::{Done, NOTHING, Project};

/// Each file gains a byte, or a reader would have the output's blobs from its own source.
const COPY: &str = "default = derivation('copy', src = source('many'),
    script = 'cp -R . $out; for name in *; do echo >> $out/$name; done')";
const COMPARE: &str =
    "rm -rf ../expected; cp -R many ../expected; for file in ../expected/*; do echo >> $file; done
    diff -r ../expected result/";

/// `team.cache` is the address of an empty cache, and the definition is replaced.
/// `evict` makes the cache lose files, of its own choice.
pub fn run(team: &Team, evict: impl Fn()) {
    stages_come_when_they_are_needed(team);
    steps_travel(team);
    large_and_small_files_are_sent_once(team);
    racing_pushes_leave_it_valid(team);
    a_killed_push_leaves_it_valid(team);
    eviction_costs_a_rebuild_and_a_push_mends_it(team, evict);
}

/// A new machine gets the output of [`COPY`] and builds nothing.
#[track_caller]
fn is_whole(team: &Team) {
    let reader = team.reader();
    let report = reader.realize(&[]);
    assert!(report.built().is_empty() && warnings(&report) == 0, "{}", report.stderr);
    reader.sh(COMPARE);
    // A downloaded file is the store's only copy.
    reader.sh("chmod u+w result/xaa; printf X | dd of=result/xaa conv=notrunc; printf Y >> result/xab");
    assert_eq!(reader.realize(&[]).built(), NOTHING);
    reader.sh(COMPARE);
}

fn stages_come_when_they_are_needed(team: &Team) {
    let has_numbers = |reader: &Project| !reader.sh(r#"grep -rlx 399999 "$ENGINE_STORE" || true"#).is_empty();
    team.define(CHAIN);
    team.write("s/word", "shared");
    let report = team.reader().realize(&[]);
    assert_eq!((report.built().len(), warnings(&report)), (2, 0), "{}", report.stderr);

    team.push().saying(&["pushed  big", "pushed  small"]);
    let reader = team.reader();
    let report = reader.realize(&[]);
    assert_eq!(report.having("downloaded"), ["big", "small"], "{}", report.stderr);
    assert_eq!((report.text("link"), has_numbers(&reader)), ("shared".into(), false));
    let report = reader.realize(&["big"]);
    assert_eq!(report.built(), NOTHING);
    assert!(report.text("numbers").ends_with("400000") && has_numbers(&reader));
}

fn steps_travel(team: &Team) {
    team.define("default = shared_library('ops', source('c'), tools = host_tools('cc'))");
    for name in ["a", "b", "c"] {
        team.write(&format!("c/{name}.c"), &format!("int {name} = 1;\n"));
    }
    team.push();
    team.write("c/b.c", "int b = 2;\n");
    let report = team.reader().realize(&[]);
    assert_eq!(report.steps("ops"), (2, 2), "{}", report.stderr);
    assert_eq!(report.field("digest"), team.realize(&[]).field("digest"));
}

fn large_and_small_files_are_sent_once(team: &Team) {
    team.define(COPY);
    team.sh("mkdir many; cd many; head -c 500000 /dev/urandom | split -b 5000; : > empty
             head -c 7000000 /dev/urandom > large");
    team.push().saying(&["pushed  copy"]);
    is_whole(team);
    // Another store has no notes of its own to go by.
    let again = team.reader().engine(&["push", "--key", "../secret"]).expect(0).saying(&["has it"]);
    assert!(!again.stderr.contains("B to"), "{}", again.stderr);
}

fn racing_pushes_leave_it_valid(team: &Team) {
    team.sh("head -c 3000000 /dev/urandom > many/large");
    let racers = ["one", "two", "three"].map(|name| team.writer().with_store(name));
    racers.iter().for_each(|racer| _ = racer.realize(&["--no-cache", "--no-link"]));
    for racer in racers.map(|racer| racer.start(&["push"])) {
        Done::of(racer).expect(0);
    }
    is_whole(team);
}

fn a_killed_push_leaves_it_valid(team: &Team) {
    team.sh("head -c 9000000 /dev/urandom > many/large");
    team.realize(&[]);
    // Wherever a push is cut off, a reader must get the right files.
    for milliseconds in [25, 60, 120] {
        let mut push = team.writer().start(&["push"]);
        std::thread::sleep(std::time::Duration::from_millis(milliseconds));
        push.kill().unwrap();
        push.wait().unwrap();
        let reader = team.reader();
        let report = reader.realize(&[]);
        assert_eq!(warnings(&report), 0, "{}", report.stderr);
        reader.sh(COMPARE);
    }
    team.push();
    is_whole(team);
}

fn eviction_costs_a_rebuild_and_a_push_mends_it(team: &Team, evict: impl Fn()) {
    evict();
    let reader = team.reader();
    let report = reader.realize(&[]);
    assert!(report.built() == ["copy"] && warnings(&report) <= 1, "{}", report.stderr);
    reader.sh(COMPARE);
    team.push();
    is_whole(team);
}

#[test]
fn a_folder() {
    let team = Team::chain();
    run(&team, || _ = team.with_variable("CACHE", &team.cache).sh(r#"find "$CACHE" -size +1M -delete"#));
}
