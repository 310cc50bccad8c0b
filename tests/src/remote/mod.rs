//! Stages that run on a Remote Execution API cluster.

pub mod casd;
mod endings;
pub mod proxy;
mod quirks;
mod servers;
mod steps;

use self::casd::Casd;
use crate::support::{NOTHING, Project, Report, is_sleeping, wait_for};

#[track_caller]
fn assert_same(here: &Report, there: &Report) {
    assert_eq!(here.field("key"), there.field("key"));
    assert_eq!(here.field("digest"), there.field("digest"));
}

#[test]
fn a_stage_sees_and_gives_the_same_as_here() {
    let project = Project::defined(
        r#"
        first = derivation("first", src = source("s"), tools = [host_tools("cc")], script = """
            cc -g a.c -o $out/a
            mkdir $out/empty; ln -s /build/nowhere $out/link; touch $out/$'not utf-8 \\xff'
            seq 900000 > $out/large; echo said
        """)
        default = derivation("second", src = source("s"), inputs = {"FIRST": first}, env = {"A": "é 'b'"}, script = """
            exec > $out/seen
            $FIRST/a; id; hostname; umask; pwd; echo $0 $$; ls -Ab / /dev /tmp $HOME $FIRST
            env | grep -v 'JOBS\\\\|PARALLEL' | sort
            stat -c "%N %a %U %Y" . a.c $FIRST $FIRST/* /usr/bin/env
            touch $FIRST/new /usr/new 2>&1 || true
            cat <(echo through /dev/fd)
        """)
        "#,
    );
    project.write("s/a.c", "int main(void) { return 0; }");
    let casd = Casd::executor(&project, &[]);
    let client = casd.client(&project, "client");
    let (here, there) = (project.realize(&[]), client.realize(&[]));
    assert_eq!(there.having("remote"), ["first", "second"]);
    assert_eq!(here.text("seen"), there.text("seen"));
    assert_same(&here, &there);
    assert_eq!(client.engine(&["log", "first"]).expect(0).stdout, "said\n");
    assert_eq!(client.realize(&[]).having("reused"), ["first", "second"]);

    // The cluster has engine and the toolchain by now.
    project.write("s/a.c", "int main(void) { return 1 - 1; }");
    let again = client.realize(&["-v", "first"]);
    let sent =
        again.stderr.split(" sent ").skip(1).map(|it| it.split(' ').next().unwrap().parse::<u64>().unwrap());
    assert!((1..20_000).contains(&sent.sum::<u64>()), "{}", again.stderr);
}

#[test]
fn more_stages_run_at_once_than_there_are_jobs() {
    let project = Project::defined(
        r#"default = [derivation("s%d" % n, script = "sleep 917.%d" % n) for n in range(3)]"#,
    );
    let casd = Casd::executor(&project, &[]);
    let child = casd.client(&project, "client").start(&["realize", "-j1"]);
    let running = || ["917.0", "917.1", "917.2"].map(is_sleeping);
    wait_for(|| running() == [true; 3]);

    project.sh(&format!("kill -INT {}", child.id()));
    crate::support::Done::of(child).expect(130);
    wait_for(|| running() == [false; 3]);
}

#[test]
fn stages_with_the_network_or_an_sdk_run_here() {
    let project = Project::defined(
        r#"
        vendor = derivation("vendor", tools = [sdk("kit", env = "KIT")], script = "cp $KIT/table $out")
        online = derivation("online", network = True, output_hash = option("hash", ""), script = "echo > $out/f")
        plain = derivation("plain", script = "echo > $out/f")
        default = [vendor, online]
        "#,
    );
    project.write("kit/table", "one");
    let project = project.with_variable("KIT", project.path("kit"));
    let hash = format!("hash={}", project.realize(&["plain"]).field("digest")["plain"].as_str().unwrap());
    // It would fail any stage that it was given.
    let casd = Casd::cache(&project, &[]);
    let client = casd.client(&project, "client");
    assert_eq!(client.realize(&["--set", &hash]).built(), ["online", "vendor"]);
    client.engine(&["realize", "plain"]).expect(2).saying(&["runs no actions", "--cache"]);
    assert_eq!(client.realize(&["plain", "--offline"]).built(), ["plain"]);
    assert_eq!(casd.client(&project, "other").realize(&["plain", "--no-executor"]).built(), ["plain"]);
}

#[test]
fn a_result_that_is_tuned_to_another_processor_is_not_taken() {
    let project =
        Project::defined(r#"default = derivation("t", script = "env echo -march=$(echo native) > $out/f")"#);
    let casd = Casd::executor(&project, &[]);
    let same = casd.client(&project, "same").realize(&[]);
    assert_eq!(same.having("remote"), ["t"]);
    assert!(same.stderr.contains("reused only on this model"), "{}", same.stderr);

    project.write("other.c", crate::processor::OTHER_MACHINE);
    project.write("cpuinfo", "model name\t: another\n");
    project.sh("cc -shared -fPIC other.c -o other.so");
    let other = casd
        .client(&project, "same")
        .with_variable("LD_PRELOAD", project.path("other.so"))
        .with_variable("CPUINFO", project.path("cpuinfo"))
        .realize(&[]);
    assert_eq!(other.built(), ["t"]);
    assert!(other.stderr.contains("the executor has another CPU"), "{}", other.stderr);
}

#[test]
fn the_five_stage_example_has_the_digests_of_a_local_build() {
    let project = Project::example("five-stages");
    let casd = Casd::executor(&project, &[]);
    let (here, there) = (project.realize(&[]), casd.client(&project, "client").realize(&[]));
    assert_eq!(there.having("remote"), ["bindings", "blosc", "kernels"]);
    assert_eq!(there.having("reused"), NOTHING);
    assert_same(&here, &there);
}
