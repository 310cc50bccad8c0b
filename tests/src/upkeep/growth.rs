//! What keeps a store small with no `engine gc`.

use crate::support::Project;

fn kib(project: &Project) -> u64 {
    project.sh(r#"du -sk "$ENGINE_STORE" | cut -f1"#).parse().unwrap()
}

/// Of its 10 MB, half is in small files. A second stage mounts it.
const LARGE: &str = r#"
    default = derivation("large", src = source("s"), script = """
        cp word $out; seq 700000 > $out/numbers; mkdir $out/parts; cd $out/parts; seq 700000 | split -b 16000
    """)
    user = derivation("user", inputs = {"IN": default}, script = "cp $IN/word $out")
"#;

#[test]
fn outputs_share_their_equal_files_and_each_stays_as_it_was() {
    let project = Project::defined(LARGE);
    let edit = |number: usize| {
        project.write("s/word", &number.to_string());
        project.realize(&["user", "--no-link"]);
        project.realize(&[]).path()
    };
    let (first, before) = (edit(0), kib(&project));
    let paths = Vec::from_iter([first].into_iter().chain((1..=6).map(edit)));
    let grown = kib(&project) - before;
    assert!(grown < 6 * 600, "{grown} KiB");
    for (number, path) in paths.iter().enumerate() {
        assert_eq!(std::fs::read_to_string(path.join("word")).unwrap(), number.to_string());
    }

    // An edit by hand reaches no later output.
    project.sh("chmod u+w result/numbers; printf X | dd of=result/numbers conv=notrunc; chmod u-w result/numbers; touch -r result/word result/numbers");
    edit(7);
    project.sh("seq 700000 | cmp - result/numbers");
    edit(3);
    project.sh("seq 700000 | cmp - result/numbers");
    project.engine(&["gc"]).expect(0);
    project.sh("seq 700000 | cmp - result/numbers");
}

#[test]
fn a_failure_goes_when_its_stage_has_a_result_or_many_have_come_after_it() {
    let project = Project::defined(
        r#"all = [derivation("s%d" % it, src = source("s"), script = "grep good word") for it in range(7)]"#,
    );
    let kept = || project.sh(r#"ls "$ENGINE_STORE/failed" | wc -l"#);
    let realize = |word: &str, names: &[&str], status| {
        project.write("s/word", word);
        project.engine(&[&["realize", "--no-link", "--keep-going"], names].concat()).expect(status);
        kept()
    };
    project.write("s/word", "good");
    project.realize(&["s0"]);
    assert_eq!([realize("bad", &["s0"], 1), realize("good", &["s0"], 0)], ["1", "0"]);
    assert_eq!([realize("bad", &["all"], 1), realize("good", &["s6"], 0)], ["7", "6"]);
    assert_eq!(realize("bad", &["s6"], 1), "4");
}

#[test]
fn a_new_store_has_a_limit_and_an_older_one_has_none() {
    let project = Project::defined(LARGE).with_store("new");
    let collects = |project: &Project, word| {
        project.write("s/word", word);
        project.realize(&[]).stderr.contains(" gc  freed")
    };
    assert!(!collects(&project, "a"));
    assert_eq!(
        project.sh(r#"cat "$ENGINE_STORE/limit"; echo 1000 > "$ENGINE_STORE/limit""#),
        (50_u64 << 30).to_string()
    );
    assert!(!collects(&project.with_variable("ENGINE_MAX_SIZE", "none"), "b"));
    assert!(collects(&project, "c"));
    project.sh(r#"rm "$ENGINE_STORE/limit""#);
    assert!(!collects(&project, "d"));
    project.sh(r#"test ! -e "$ENGINE_STORE/limit""#);
}
