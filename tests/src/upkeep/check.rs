//! `engine store check`.

use super::blobs_with;
use crate::sharing::Team;
use crate::support::{NOTHING, Project, masks, seen};

#[test]
fn each_kind_of_damage_is_named_and_repaired() {
    let project = Project::defined(
        r#"default = [derivation(it, script = "echo text of %s > $out/f" % it) for it in "abcd".elems()]"#,
    );
    let _masks = masks();
    project.realize(&[]);
    insta::assert_snapshot!(seen(&project, &["store", "check"]), @r#"
    checked SIZE in N pieces: nothing is damaged
    exit 0
    "#);
    let [a, c, d] = ["a", "c", "d"].map(|it| blobs_with(&project, &format!("text of {it}")).remove(0));
    project
        .with_variable("A", a)
        .with_variable("C", c)
        .with_variable("D", d)
        .sh(r#"chmod u+w result-{b,c}/f; echo evil | tee "$A" result-b/f "$C" result-c/f; rm "$D"
           truncate -s 20 "$(ls "$ENGINE_STORE"/records/latest-1/* | head -1)""#);
    let mut settings = insta::Settings::clone_current();
    settings.add_filter(r"blobs/\w+/\w+", "blobs/HASH");
    settings.bind(|| {
        insta::assert_snapshot!(seen(&project, &["store", "check"]), @r#"
    error: the store is damaged
    hint: `engine store check --repair` drops those pieces, which are then made again
    blobs/HASH has other bytes than its name says
    blobs/HASH has other bytes than its name says
    outputs/HASH has other files than its name says
    outputs/HASH has other files than its name says
    records/latest-1/HASH does not match its checksum
    records/result-1/HASH is a result that has lost a file
    checked SIZE in N pieces: 6 damaged
    exit 1
    "#)
    });
    project.engine(&["store", "check", "--repair"]).expect(0);
    project.engine(&["store", "check"]).expect(0);
    // A blob and a user's copy each mend the other.
    assert_eq!(project.read("result-b/f"), "text of b\n");
    let report = project.realize(&[]);
    assert_eq!(
        (report.built(), report.stderr.contains("warning")),
        (vec!["c".to_owned(), "d".to_owned()], false)
    );
    assert_eq!(project.sh("cat result-?/f | xargs"), "text of a text of b text of c text of d");
}

#[test]
fn files_that_are_still_in_a_cache_are_no_damage_and_outlast_a_collection() {
    let team = Team::chain();
    team.push();
    let reader = team.reader();
    reader.realize(&[]);
    reader.engine(&["store", "check"]).expect(0);
    reader.engine(&["gc"]).expect(0);
    let big = reader.realize(&["big"]);
    assert_eq!((big.built(), big.text("word")), (NOTHING.map(String::from).to_vec(), "shared".to_owned()));
}
