//! Clones and fetches.

use super::Site;

fn words_of(site: &Site, script: &str, flags: &[&str]) -> String {
    site.script(
        "'git'",
        &format!("{script}; find . -name word.h | sort | xargs cut -d'\"' -f2 | xargs > $out/words"),
    );
    site.realize(flags).text("words")
}

#[test]
fn only_what_the_script_names_is_pinned_and_a_new_ref_moves_no_old_one() {
    let site = Site::new();
    let old = site.repository(
        "a",
        "c old; git rev-parse HEAD; c v1; git tag -am v1 v1; c v2; git tag v2; c tip
         git checkout -qb side; c side; git checkout -q main",
    );
    let checkout = |what: &str| format!("git clone -q $SITE/deps/a.git; git -C a checkout -q {what}");
    assert_eq!(words_of(&site, &checkout("v1"), &[]), "v1");
    let lock = site.read("engine.lock");
    assert!(lock.contains("refs/tags/v1") && !lock.contains("v2") && !lock.contains("side"), "{lock}");
    assert_eq!(words_of(&site, &checkout(&old), &["--locked", "--offline"]), "old");

    site.repository("a", "c moved");
    site.script("'git'", &checkout("v2"));
    let asked = site.server.paths().len();
    site.engine(&["realize", "--locked"]).expect(2).saying(&["engine.lock has no pin", "checkout -q v2"]);
    assert_eq!((site.server.paths().len(), site.read("engine.lock")), (asked, lock));
    // A script that would go on without the ref must not.
    site.script("'git'", &(checkout("v2") + " || true"));
    site.engine(&["realize", "--locked"]).expect(2);
    assert_eq!(words_of(&site, &(checkout("v2") + " || true"), &[]), "v2");
    let shallow =
        "git clone -q --depth 1 $SITE/deps/a.git 1; git clone -q --depth=1 -b side $SITE/deps/a.git 2";
    assert_eq!(words_of(&site, shallow, &[]), "tip side");
    assert_eq!(site.with_store("other").realize(&["--locked"]).text("words"), "tip side");
    site.script("'git'", &checkout("v3"));
    site.refused(1, &["pathspec 'v3'"]);
    assert_eq!(words_of(&site, &(checkout("v3") + " || true"), &[]), "tip");
    assert_eq!(site.with_store("other").realize(&["--locked", "--offline"]).text("words"), "tip");

    site.repository("a", "git branch -qD side");
    site.script("'git'", shallow);
    site.with_store("third").refused(1, &["no longer has", "`engine lock`"]);
}

#[test]
fn submodules_commits_and_tags_are_as_plain_git_gives_them() {
    let site = Site::new();
    site.repository("inner", "c tip; git checkout -qb side; c unmerged; git checkout -q main");
    let add = "git submodule -q add $SITE/deps/inner.git inner; git -C inner checkout -q origin/side";
    let commit = site
        .repository("outer", &format!("c first; git tag -am v1 v1.0; {add}; c outer; git rev-parse HEAD"));
    let script = format!(
        "git clone -q --recurse-submodules $SITE/deps/outer.git a; git -C a describe > $out/version
         git init -q b; git -C b fetch -q $SITE/deps/outer.git {commit}; git -C b checkout -q FETCH_HEAD
         git -C a fetch -q; git -C a fsck"
    );
    // With this setting of the user's, git reads the repositories in its smart way.
    let setting = format!("'url.{}/site.insteadOf'='{}'", site.root().display(), site.server.address);
    for (name, user) in
        [("dumb", site.clone()), ("smart", site.with_variable("GIT_CONFIG_PARAMETERS", setting))]
    {
        site.script("'git'", &format!("{script}; cat a/inner/word.h b/word.h > $out/words"));
        let report = user.with_store(name).realize(&[]);
        assert_eq!(report.text("words"), "#define WORD_inner \"unmerged\"\n#define WORD_outer \"outer\"");
        assert_eq!(report.text("version"), site.sh("git -C ../work/outer describe"));
        assert_eq!(
            site.with_store(&format!("{name} again")).realize(&["--locked"]).field("digest"),
            report.field("digest")
        );
        site.sh("rm engine.lock");
    }
}
