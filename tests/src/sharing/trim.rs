//! `engine gc --shared`.

use super::{Team, warnings};
use crate::support::Project;

#[test]
fn the_results_that_were_used_last_stay_whole() {
    let team = Team::new(Project::defined(
        r#"default = derivation("r", env = {"N": option("n", "")}, script = "head -c 3000000 /dev/urandom > $out/f")"#,
    ));
    for number in ["n=1", "n=2", "n=3", "n=4"] {
        team.writer().realize(&["--push", "--set", number]);
    }
    let gc = |flags: &[&str]| team.engine(&[&["gc", "--shared", &team.cache], flags].concat());
    team.with_variable("CACHE", &team.cache).sh(r#"find "$CACHE" -type f -printf '%T@ %p\0' | sort -zn | cut -zd' ' -f2- | {
        age=100; while read -rd '' file; do touch -d "$((age--)) hours ago" "$file"; done; }; echo mine > "$CACHE/v1/notes""#);
    // A push only looks at the entry and the sizes, and fetches no file.
    team.reader()
        .with_variable("ENGINE_SECRET_KEY", team.read("../secret"))
        .engine(&["push", "--set", "n=1"])
        .expect(0);

    let before = team.size();
    assert!(gc(&["--max-size", "7M", "--dry-run"]).expect(0).stdout.contains("with 2 results"));
    assert_eq!(team.size(), before);
    gc(&["--max-size", "7M"]).expect(0);
    assert!((6_000_000..7_000_000).contains(&team.size()));
    gc(&["--older-than", "200h"]).expect(0);
    for (number, status) in [("n=1", "downloaded"), ("n=2", "built"), ("n=3", "built"), ("n=4", "downloaded")]
    {
        let report = team.reader().realize(&["--set", number]);
        assert_eq!((report.having(status), warnings(&report)), (vec!["r".to_owned()], 0), "{number}");
    }
    gc(&["--max-size", "0"]).expect(0);
    assert_eq!(team.size(), "mine\n".len() as u64);

    gc(&[]).expect(2).saying(&["--max-size"]);
    team.engine(&["gc", "--shared", ".", "--max-size", "0"])
        .expect(2)
        .saying(&["no folder with a shared cache"]);
}
