//! `engine gc` and the size limit.

use super::blobs_with;
use crate::support::{Done, NOTHING, Project, is_sleeping, masks, seen, wait_for};

/// Each result is 4 MiB that nothing else shares.
const LARGE: &str =
    r#"[derivation("s%d" % n, script = "head -c 4M /dev/urandom > $out/f") for n in range(6)]"#;

fn size(project: &Project) -> u64 {
    project.sh(r#"du -sB1 "$ENGINE_STORE" | cut -f1"#).parse().unwrap()
}

fn stored(project: &Project) -> Vec<String> {
    project.realize(&["--dry-run"]).having("reused")
}

#[test]
fn a_link_keeps_all_that_the_next_build_would_reuse() {
    let project = Project::defined(
        r#"
        cc = host_tools("cc")
        read(derivation("asked", script = "echo 1 > $out/f"), "f")
        objects = derivation("objects", src = source("s"), tools = cc, script = "cc -c a.c -o $out/a.o; cc -c b.c -o $out/b.o")
        kept = derivation("kept", inputs = {"O": objects}, script = "ls $O > $out/f")
        other = derivation("other", script = "echo the other > $out/f")
        "#,
    );
    let _masks = masks();
    project.write("s/a.c", "int old;");
    project.write("s/b.c", "int b;");
    project.realize(&["kept", "other"]);
    project.write("s/a.c", "int new;");
    project.realize(&["kept", "other"]);
    project.realize(&["kept", "other"]);
    project.sh("rm result-other");
    let before = size(&project);
    insta::assert_snapshot!(seen(&project, &["gc", "--dry-run"]), @r#"
    would free SIZE, with 3 results, 1 step and 0 toolchains; SIZE would be left
    exit 0
    "#);
    assert_eq!(size(&project), before);
    insta::assert_snapshot!(seen(&project, &["gc"]), @r#"
    freed SIZE, with 3 results, 1 step and 0 toolchains; SIZE is left
    exit 0
    "#);
    assert!(blobs_with(&project, "int old;").is_empty() && blobs_with(&project, "the other").is_empty());
    project.engine(&["store", "check"]).expect(0);

    assert_eq!(project.realize(&["kept"]).built(), NOTHING);
    project.write("s/a.c", "int newer;");
    let edited = project.realize(&["kept"]);
    assert_eq!((edited.steps("objects"), edited.stderr.contains("warning")), ((1, 1), false));

    project.sh("rm result result-kept");
    project.engine(&["gc"]).expect(0);
    assert_eq!(
        project.sh(r#"cd "$ENGINE_STORE"; find . -type f ! -path './records/size-*' | sort | xargs"#),
        "./format ./limit ./locks"
    );
}

#[test]
fn the_least_recently_used_go_first() {
    let (project, _masks) = (Project::defined(&format!("default = {LARGE}")), masks());
    for name in ["s0", "s1", "s2", "s3", "s0"] {
        project.realize(&[name, "--no-link"]);
    }
    insta::assert_snapshot!(seen(&project, &["store", "usage"]).split("Outputs by stage:").nth(1).unwrap(), @r#"

     SIZE  s0, 1 result
     SIZE  s1, 1 result
     SIZE  s2, 1 result
     SIZE  s3, 1 result
    `engine gc` would free SIZE
    exit 0
    "#);
    // Each output is there twice, as a blob and as the user's copy.
    let limit = size(&project) - (15 << 20);
    project.engine(&["gc", "--max-size", &limit.to_string()]).expect(0);
    assert!(size(&project) <= limit + (2 << 20));
    assert_eq!(stored(&project), ["s0", "s3"]);

    project.sh(r#"find "$ENGINE_STORE/records" -type f | xargs touch -d '3 days ago'"#);
    project.realize(&["s3", "--no-link"]);
    project.engine(&["gc", "--older-than", "4d"]).expect(0);
    assert!(project.engine(&["store", "usage"]).stdout.contains("s0, 1 result"));
    project.sh(r#"chmod -R u+w "$ENGINE_STORE/outputs"; rm -r "$ENGINE_STORE/outputs""#);
    project.engine(&["gc", "--older-than", "2d"]).expect(0);
    assert_eq!(stored(&project), ["s3"]);

    project.realize(&["s3"]);
    project.engine(&["gc", "--max-size", "0"]).expect(0).saying(&["stays over", "engine store usage"]);
    assert_eq!(stored(&project), ["s3"]);
    project.engine(&["gc", "--older-than", "soon"]).expect(2).saying(&["30d"]);
}

#[test]
fn a_size_limit_keeps_itself() {
    let project = Project::defined(&format!("default = {LARGE}"));
    project.realize(&["s0"]);
    let limit = size(&project) + (20 << 20);
    project.write("../config/engine/config.toml", &format!("max_size = '{}K'", limit >> 10));
    for name in ["s1", "s2", "s3", "s4", "s5"] {
        project.realize(&[name, "--no-link"]);
        assert!(size(&project) <= limit + (2 << 20), "after {name}");
    }
    let left = stored(&project);
    assert!(
        left.contains(&"s0".into()) && left.contains(&"s5".into()) && !left.contains(&"s1".into()),
        "{left:?}"
    );
    project.with_variable("ENGINE_MAX_SIZE", "much").refused(2, &["ENGINE_MAX_SIZE", "20G"]);
}

#[test]
fn a_running_build_keeps_what_it_uses_whatever_the_clock_says() {
    let project = Project::defined(
        r#"
        first = derivation("first", script = "echo kept > $out/f")
        default = derivation("slow", inputs = {"I": first}, script = "sleep 3.021; cp $I/f $out")
        "#,
    );
    project.realize(&["first", "--no-link"]);
    let build = project.start(&["realize", "--json"]);
    wait_for(|| is_sleeping("3.021"));
    project.engine(&["gc"]).expect(0);
    assert!(!blobs_with(&project, "kept").is_empty());
    project.sh(r#"find "$ENGINE_STORE/records" -type f | xargs touch -d 2001-01-01"#);
    project.engine(&["gc"]).expect(0);
    assert_eq!(Done::of(build).expect(0).report().text("f"), "kept");
}

#[test]
fn builds_beside_a_stream_of_collections_are_right() {
    let project = Project::defined(
        r#"
        n = option("n", 0)
        base = derivation("base", src = source("s"), script = "cp f $out")
        default = derivation("top", inputs = {"B": base}, script = "cat $B/f - <<< %d > $out/f" % n)
        "#,
    );
    project.write("s/f", "base ");
    let said = project.sh(
        r#"
        while [ ! -e ../done ]; do "$ENGINE" gc >/dev/null || echo gc failed; done &
        work() { mkdir w$1; cd w$1; for n in 1 2 3 1 2 3; do "$ENGINE" realize --set n=$n 2>log >/dev/null || cat log; cat result/f; done; }
        (for at in 1 2 3; do work $at & done; wait) | sort | uniq -c | xargs
        touch ../done; wait"#,
    );
    assert_eq!(said, "6 base 1 6 base 2 6 base 3");
    project.engine(&["store", "check"]).expect(0);
}

#[test]
fn nothing_is_removed_after_a_read_that_failed() {
    let project =
        Project::defined("default = derivation('a', script = 'mkdir $out/d; echo kept > $out/d/f')");
    project.realize(&[]);
    let files = || project.sh(r#"find "$ENGINE_STORE"/{blobs,records} -type f | sort"#);
    project.engine(&["gc"]).expect(0);
    let before = files();
    let mut refusals = 0;
    for path in before.lines() {
        let script = r#"strace -fo /dev/null -P "$FILE" -e inject=read:error=EIO "$ENGINE" gc 2>&1 || true"#;
        refusals +=
            usize::from(project.with_variable("FILE", path).sh(script).contains("Input/output error"));
        assert_eq!(files(), before, "{path}");
    }
    assert!(refusals > 0);
}
