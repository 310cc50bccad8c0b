//! Pinned downloads in caches, on executors, in the weak sandbox and in the provenance.

use super::Site;
use crate::machines::without_namespaces;
use crate::remote::casd::Casd;
use crate::sharing::Team;

const BOTH: &str =
    "curl -fsS $SITE/deps/a.txt > $out/got; git clone -q $SITE/deps/a.git; cat a/word.h >> $out/got";
const GOT: &str = "one#define WORD_a \"tip\"";

fn site() -> Site {
    let site = Site::new();
    site.repository("a", "c tip");
    site.script("'curl', 'git'", BOTH);
    site
}

#[test]
fn a_cache_stands_in_for_a_server_that_is_gone() {
    let site = site();
    let team = Team::new(site.clone());
    team.push();
    site.sh("mv ../site ../gone");
    assert_eq!(team.reader().realize(&["--locked"]).having("downloaded"), ["app"]);
    site.script("'curl', 'git'", &format!("{BOTH}; true"));
    let report = team.reader().realize(&["--locked", "--provenance", "../provenance"]);
    assert_eq!((report.built(), report.text("got")), (vec!["app".to_owned()], GOT.to_owned()));
    let provenance = site.read("../provenance");
    for script in ["sha256sum < ../gone/deps/a.txt | cut -c-64", "git -C ../work/a rev-parse HEAD"] {
        assert!(provenance.contains(&site.sh(script)), "{provenance}");
    }
}

#[test]
fn a_new_pin_is_made_here_and_then_goes_to_the_executor() {
    let site = site();
    let casd = Casd::executor(&site, &[]);
    let here = casd.client(&site, "first").realize(&[]);
    assert_eq!(here.built(), ["app"]);
    let there = casd.client(&site, "second").realize(&["--locked"]);
    assert_eq!((there.having("remote"), there.text("got")), (vec!["app".to_owned()], GOT.to_owned()));
    assert_eq!(there.field("key"), here.field("key"));
}

#[test]
fn the_weak_sandbox_has_a_proxy_for_itself_alone() {
    let site = site();
    let stranger = "curl -s -w '%{http_code}' -x ${http_proxy#*@} $SITE/deps/a.txt > $out/stranger";
    site.script("'curl', 'git'", &format!("{BOTH}; {stranger}"));
    let report = without_namespaces(&site, "engine realize --sandbox weak --json").expect(0).report();
    assert_eq!([report.text("got"), report.text("stranger")], [GOT, "407"]);
}
