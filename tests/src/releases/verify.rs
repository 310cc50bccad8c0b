//! `engine verify`.

use crate::sharing::Team;
use crate::support::{Project, masks, seen};

#[test]
fn each_planted_fault_is_found_with_its_cause() {
    let project = Project::defined(
        r#"
        def plant(name, script):
            return derivation(name, tools = host_tools("cc", "ar"), script = "echo same > $out/steady\n" + script)
        def library(name, text):
            return plant(name, 'echo "char text[] = \\"%s\\";" | cc -shared -xc - -o $out/libk.so' % text)
        default = [
            library("stamp", "built $(date)"),
            library("temporary", "$(mktemp)"),
            plant("name", "mktemp -p $out part.XXXXXXXX"),
            plant("link", """
                for n in $(seq 12); do echo "int f$n(void) { return $n; }" | cc -fPIC -c -xc - -o $n.o; done
                cc -shared $(shuf -e *.o) -o $out/libk.so
            """),
            plant("list", "seq 30 | shuf > $out/list"),
            plant("tar", "mkdir d; touch d/f; tar cf - d | gzip -n > $out/a.tar.gz"),
            plant("gzip", "seq 9 > f; gzip -c f > $out/f.gz"),
            plant("ar", "seq 9 > f; ar rcU $out/a.a f"),
            plant("id", "echo 'int a;' | cc -shared -Wl,--build-id=uuid -xc - -o $out/libk.so"),
            plant("jobs", "echo -j$JOBS > $out/f"),
            plant("sound", "echo 'int a;' | cc -g -c -xc - -o a.o; ar rc $out/a.a a.o; cc -shared a.o -o $out/a.so"),
        ]
        "#,
    );
    let found = project.engine(&["verify", "--json", "-j2"]).expect(1).report().field("differences");
    let line = |(name, all): (&String, &serde_json::Value)| {
        let one = |it: &serde_json::Value| format!(" {} {}", it["path"], it["cause"]).replace('"', "");
        format!("{name}:{}\n", all.as_array().unwrap().iter().map(one).collect::<String>())
    };
    let mut settings = insta::Settings::clone_current();
    settings.add_filter(r"part\.\w+", "part.X");
    settings.bind(|| {
        insta::assert_snapshot!(found.iter().map(line).collect::<String>(), @r#"
    ar: [a.a,f] time
    gzip: [f.gz] time
    id: [libk.so,.note.gnu.build-id] random
    jobs: [f] jobs
    link: [libk.so] order
    list: [list] order
    name: [part.X] random
    sound:
    stamp: [libk.so,.data] time
    tar: [a.tar.gz,d/] time
    temporary: [libk.so,.data] random
    "#)
    });
}

#[test]
fn only_the_stage_at_fault_is_blamed_and_its_result_stays() {
    let project = Project::defined(
        r#"
        stamp = derivation("stamp", script = "echo \"BUILT = '$(date +%T)'\" > $out/version.py")
        default = wheel("wheel", contents = {"ops": stamp})
        "#,
    );
    project.write("pyproject.toml", "[project]\nname = 'ops'\nversion = '1'");
    let _masks = masks();
    let mut settings = insta::Settings::clone_current();
    settings.add_filter(r"\d\d:\d\d:\d\d", "CLOCK");
    let _clock = settings.bind_to_scope();
    let first = project.realize(&["--out", "../published"]);
    insta::assert_snapshot!(project.engine(&["verify"]).expect(1).stdout, @r#"
    stage `stamp` differs from its first build
      --> engine.star:1
      version.py: "BUILT = 'CLOCK'", then "BUILT = 'CLOCK'"
        likely cause: a time stamp
    hint: take the time from $SOURCE_DATE_EPOCH, or leave it out; `gzip -n` and `tar --mtime` do
    hint: if the stored result is wrong, `engine realize --rebuild stamp` replaces it
    1 of 2 stages gave the same bytes again
    "#);
    assert_eq!(project.realize(&[]).field("digest"), first.field("digest"));

    let other = project.elsewhere("stranger");
    let said = other.engine(&["verify", "--against", "../published/ops-1-py3-none-any.whl"]).expect(1).stdout;
    insta::assert_snapshot!(&said[said.find("../published").unwrap()..], @r#"
    ../published/ops-1-py3-none-any.whl differs from what was built here
      ops-1-py3-none-any.whl > ops/version.py: "BUILT = 'CLOCK'", then "BUILT = 'CLOCK'"
        likely cause: a time stamp
    hint: take the time from $SOURCE_DATE_EPOCH, or leave it out; `gzip -n` and `tar --mtime` do
    "#);
}

#[test]
fn a_cached_result_and_a_published_file_are_checked() {
    let (team, _masks) = (Team::chain(), masks());
    team.push();
    team.write("../word", "shared");
    let reader = team.reader();
    insta::assert_snapshot!(reader.engine(&["verify", "--against", "../word"]).expect(0).stdout, @r#"
    2 of 2 stages gave the same bytes again; 2 came from a shared cache
    ../word is what was built here
    "#);
    insta::assert_snapshot!(seen(&reader, &["verify", "--against", "../absent.whl"]), @r#"
    error: cannot read ../absent.whl: No such file or directory (os error 2)
    exit 2
    "#);

    team.define("default = derivation('lucky', script = 'cat /proc/sys/kernel/random/uuid > $out/f')");
    team.push();
    let said = team.reader().engine(&["verify"]).expect(1).stdout;
    assert!(
        said.contains("differs from the shared cache's result") && said.contains("a random name"),
        "{said}"
    );

    team.define("default = derivation('frail', script = '[ $JOBS = 1 ]')");
    team.engine(&["verify", "-j1"]).expect(1).saying(&["stage `frail` failed"]);
}
