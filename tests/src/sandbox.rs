//! What a stage can see and do.

use std::io::Write;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;

use crate::support::{Done, Project, binary, is_sleeping, wait_for};

fn stage(script: &str, more: &str) -> Project {
    Project::defined(&format!("default = derivation(name = \"s\", script = r'''{script}''', {more})"))
}

#[test]
fn the_surroundings_are_fixed() {
    let project = stage(
        "echo $(id -un) $(id -u) $(uname -n) $(umask) $(date +%Z) $(printf é | wc -m) $PWD $out \
         $SOURCE_DATE_EPOCH $(stat -c '%Y %a' f .) ${SECRET:-unset} $(ls -A /tmp $HOME | wc -l) > $out/seen",
        r#"src = source("s")"#,
    );
    project.write("s/f", "");
    project.with_variable("SECRET", "x").with_variable("TZ", "Asia/Tokyo").sh("umask 077; $ENGINE realize");
    assert_eq!(
        project.read("result/seen").trim(),
        "builder 1000 localhost 0022 UTC 1 /build /engine/s 315619200 315619200 644 315619200 755 unset 3"
    );
}

#[test]
fn the_callers_files_processes_and_descriptors_are_out_of_sight() {
    let project = Project::new();
    project.define(&format!(
        r#"default = derivation(name = "s", script = '''
            test ! -e {root}; test ! -e /usr/bin/gcc; test ! -e /usr/include; test ! -e /proc/self/fd/7
            cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ > $out/seen 2> /dev/null || true
        ''')"#,
        root = project.root().display()
    ));
    project.with_variable("SECRET", "hunter2").sh("$ENGINE realize 7< engine.star");
    let seen = project.read("result/seen");
    assert!(seen.contains("pipefail") && !seen.contains("hunter2") && !seen.contains("realize"), "{seen}");
}

#[test]
fn only_its_own_folders_are_writable_and_copies_of_inputs_can_be_changed() {
    let project = stage(
        "for path in /new /usr/bin/new /engine/new /inputs/new $IN/new $IN/f /etc/passwd; do
             if (echo x >> $path) 2> /dev/null; then echo $path; fi
         done > $out/written
         cp -r $IN copy; echo more >> copy/f; mv copy $HOME; touch /tmp/t /dev/shm/t",
        r#"inputs = {"IN": source("s")}"#,
    );
    project.write("s/f", "");
    assert_eq!(project.realize(&[]).text("written"), "");
}

#[test]
fn the_network_needs_an_output_hash() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let script = format!("cat < /dev/tcp/127.0.0.1/{} > $out/word", listener.local_addr().unwrap().port());
    std::thread::spawn(move || {
        listener.incoming().take(2).for_each(|stream| stream.unwrap().write_all(b"hello").unwrap())
    });
    stage(&script, "").refused(1, &["Connection refused"]);
    stage(&script, "network = True").refused(2, &["output_hash"]);
    let unhashed = stage(&script, r#"network = True, output_hash = """#);
    unhashed.engine(&["realize", "--offline"]).expect(1).saying(&["--offline"]);
    let said = unhashed.refused(1, &["found"]).stderr;
    let digest = said.split("found \"").nth(1).unwrap().split('"').next().unwrap();
    assert_eq!(
        stage(&script, &format!("network = True, output_hash = {digest:?}")).realize(&[]).text("word"),
        "hello"
    );
}

#[test]
fn earlier_tools_win_over_later_ones_and_over_the_basic_utilities() {
    let project = Project::defined(
        r##"
        def tool(name, programs):
            script = 'mkdir $out/bin; for p in %s; do printf "#!/bin/sh\\necho %s" > $out/bin/$p; done; chmod +x $out/bin/*'
            return derivation(name = name, script = script % (programs, name))
        tools = [tool("first", "say"), host_tools("make"), tool("second", "say sed make")]
        default = derivation(name = "s", tools = tools, script = "echo $(say) $(sed) $(make -v | head -c 3) > $out/said")
        "##,
    );
    assert_eq!(project.realize(&[]).text("said"), "first second GNU");
}

#[test]
fn unreadable_outputs_are_stored_and_special_ones_are_named() {
    let project =
        stage("mkdir $out/d; echo x > $out/d/f; ln $out/d/f $out/g; chmod 0 $out/d/f $out/d $out /build", "");
    assert_eq!(project.realize(&[]).text("d/f"), "x");
    stage("mkfifo $out/queue", "").refused(1, &["$out/queue is a named pipe"]);
}

#[test]
fn no_process_outlives_its_stage() {
    stage("(sleep 901.1 &); sleep 0.2", "").realize(&[]);
    stage("sleep 901.2", "timeout = 0.3").refused(1, &["timed out after 0.3 s"]);
    stage("kill -9 $$; echo survived", "").refused(1, &["137"]);
    assert!(!is_sleeping("901.1") && !is_sleeping("901.2"));
}

#[test]
fn a_signal_ends_the_run_and_leaves_nothing_half_made() {
    for (signal, marker, status) in [(libc::SIGINT, "902.1", Some(130)), (libc::SIGKILL, "902.2", None)] {
        let project = stage(&format!("echo half > $out/f; sleep {marker}"), "");
        let child = project.start(&["realize", "--json"]);
        wait_for(|| is_sleeping(marker));
        // SAFETY: the call takes two numbers, and the child has not been reaped.
        unsafe { libc::kill(child.id() as i32, signal) };
        let done = Done::of(child);
        assert_eq!(done.status, status);
        if status.is_some() {
            assert_eq!(done.report().having("skipped"), ["s"]);
        }
        wait_for(|| !is_sleeping(marker));
        project.define(r#"default = derivation(name = "s", script = "true")"#);
        assert_eq!(project.realize(&[]).built(), ["s"]);
        assert_eq!(project.sh(r#"ls -A "$ENGINE_STORE/tmp""#), "");
    }
}

#[test]
fn a_machine_that_forbids_namespaces_gets_a_remedy_and_no_build() {
    let project = stage("echo ran > $out/f", "");
    // The limit is lowered only inside a namespace that this test makes.
    let script = r#"echo 0 > /proc/sys/user/max_user_namespaces; exec "$0" realize"#;
    let child = project.command("unshare").args(["-Ur", "sh", "-ec", script]).arg(binary()).spawn().unwrap();
    Done::of(child).expect(2).saying(&["cannot set up the sandbox", "user.max_user_namespaces"]);
    assert!(!project.path("result").exists());
}

#[test]
fn a_user_who_is_not_root_gets_the_same_result() {
    let project = stage("mkdir $out/d; id -u > $out/d/f; chmod 555 $out/d; mkdir -m 0 locked", "");
    let expected = project.realize(&["--no-link"]);
    let other = project.with_store("home/store").with_variable("PATH", "/usr/bin:/bin");
    other.sh("mkdir -m 777 ../home; cp $ENGINE ../home/engine; chmod -R a+rX ..");
    let mut command = other.command("sh");
    // SAFETY: the call takes no arguments and cannot fail.
    if unsafe { libc::geteuid() } == 0 {
        command.uid(65534).gid(65534);
    }
    let child = command
        .args(["-c", "../home/engine realize --json --no-link && ls -A ../home/store/tmp"])
        .spawn()
        .unwrap();
    let report = Done::of(child).expect(0).report();
    assert_eq!(
        (report.field("key"), report.field("digest")),
        (expected.field("key"), expected.field("digest"))
    );
}
