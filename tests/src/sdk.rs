//! `sdk`: a vendor's folder, mounted where it lies and fingerprinted by content.

use std::os::unix::net::UnixListener;

use crate::support::{Done, NOTHING, Project, Report, is_sleeping, wait_for};

const VENDOR: &str = r#"sdk("vendor", env = ["VENDOR_HOME", "VENDOR_ROOT"])"#;
const WITH_SETUP: &str = r#"sdk("vendor", env = "VENDOR_HOME", setup = "set_env.sh")"#;

/// A project with an SDK in `vendor/8.0`, which is found as `vendor/latest`.
fn vendor() -> Project {
    let project = Project::new();
    project.write_program("vendor/8.0/bin/vendorcc", "#!/bin/sh\ncat \"$VENDOR_HOME/table\"\n");
    project.write("vendor/8.0/table", "one");
    project.sh("ln -s 8.0 vendor/latest");
    project.with_variable("VENDOR_HOME", project.path("vendor/latest"))
}

/// Defines the one stage `t`. What its script prints goes to `said`.
fn stage(project: &Project, tools: &str, script: &str) {
    let script = format!("exec > $out/said; {script}");
    project.define(&format!(
        "default = derivation(name = 't', tools = [{tools}], steps = ['vendorcc'], script = {script:?})"
    ));
}

/// The stage must be built and print `expected`, and then be reused.
#[track_caller]
fn builds(project: &Project, expected: &str) -> Report {
    let report = project.realize(&[]);
    assert_eq!(report.text("said"), expected);
    assert_eq!(report.built(), ["t"]);
    assert_eq!(project.realize(&[]).built(), NOTHING);
    report
}

#[test]
fn variables_come_before_default_paths() {
    let project = Project::new();
    let project = project.with_variable("HOME", &project.folder);
    project.sh("mkdir 'my sdk é' second first; touch file");
    project.define(
        r#"
        it = sdk("vendor", env = ["A", "B"], search = ["", "file", "~/my sdk é", "first"])
        default = derivation(name = "t", tools = [it], env = {"SEEN": it.name + " " + it.path},
                             script = 'cd "$A"; echo "$SEEN $A" > $out/said')
        "#,
    );
    let second = project.with_variable("A", "").with_variable("B", "second/");
    let first = second.with_variable("A", "~/second/../first");
    for (project, folder) in [(&project, "my sdk é"), (&second, "second"), (&first, "first")] {
        builds(project, &format!("vendor {0} {0}", project.path(folder).display()));
    }
    second.with_variable("A", "typo").refused(2, &["variable A", "typo", "does not exist", "engine.star:1"]);
    project.with_variable("B", "file").refused(2, &["variable B", "not a folder"]);
    project.with_variable("A", project.root()).refused(2, &["overlaps", "store"]);
    project.with_variable("A", "/").refused(2, &["overlaps"]);
}

#[test]
fn an_absent_one_is_none_or_an_error() {
    let project = Project::new();
    stage(&project, "sdk('vendor', env = ['VENDOR_HOME'], search = ['nowhere'])", "true");
    project.refused(2, &["`vendor` is not on this machine", "nowhere", "set VENDOR_HOME"]);
    project.define("print(sdk('v', search = ['nowhere'], required = False))\ndefault = derivation(name = 't', script = 'true')");
    let done = project.engine(&["realize"]).expect(0);
    assert!(format!("{}{}", done.stdout, done.stderr).contains("None"));
    let project = vendor();
    stage(&project, WITH_SETUP, "true");
    project.refused(2, &["no `set_env.sh`", "parent"]);
}

#[test]
fn content_counts_and_times_do_not() {
    let project = vendor();
    stage(&project, VENDOR, "vendorcc");
    builds(&project, "one");
    project.sh("touch vendor/8.0/table; cp -a vendor/8.0 copy; rm -r vendor/8.0; mv copy vendor/8.0");
    assert_eq!(project.realize(&[]).built(), NOTHING);

    project.sh("cd vendor/8.0; touch -r table ../old; printf two > table; touch -r ../old table");
    project.engine(&["realize"]).expect(0).saying(&[" vendor/8.0/table changed"]);
    assert_eq!(project.read("result/said"), "two");
    for change in ["chmod +x table", "ln -s table link", "ln -sf bin link", "mv link other", "mkdir empty"] {
        project.sh(&format!("cd vendor/8.0; {change}"));
        builds(&project, "two");
    }
    assert!(project.engine(&["show", "t"]).expect(0).stdout.contains("sdk vendor"));
}

#[test]
fn it_is_read_only_and_never_copied() {
    let project = vendor();
    project.sh("echo 'char s[] = \"vendor secret\"; int f(void) { return 7; }' | cc -shared -fPIC -xc - -o vendor/8.0/libown.so
        echo 'int f(void); const char *yaml_get_version_string(void); int main() { return f() + !yaml_get_version_string(); }' |
            cc -xc - -Lvendor/8.0 -lown -lyaml -Wl,-rpath,'$ORIGIN/..' -o vendor/8.0/bin/tool");
    project.write_program("vendor/8.0/bin/report", "#!/usr/bin/env perl\nuse strict; print 'perl';\n");
    stage(&project, VENDOR, "tool || echo $?; touch $VENDOR_HOME/new 2> /dev/null || report");
    builds(&project, "7\nperl");
    assert_eq!(project.sh("grep -rl 'vendor secret' \"$ENGINE_STORE\" || true"), "");
}

#[test]
fn another_file_system_inside_it_is_read_only_too() {
    let project = vendor();
    stage(&project, VENDOR, "touch $VENDOR_HOME/data/new 2>&1 || true");
    project.sh(r#"mkdir vendor/8.0/data; unshare -Urm sh -ec 'mount -t tmpfs none vendor/8.0/data; "$ENGINE" realize'"#);
    assert!(project.read("result/said").contains("Read-only file system"));
}

#[test]
fn links_to_siblings_are_followed_and_fingerprinted() {
    let project = vendor();
    project.sh(
        "mkdir far; printf f > far/file; cd vendor; mkdir 8.0/ops driver; printf o > 8.0/ops/x; printf d > driver/lib; touch driver/other
        ln -s 8.0 current; rm latest; mkdir latest; cd latest
        ln -s ../current/ops ../8.0/table ../../far ../../far/file ../gone .; ln -s .. up; ln -s loop loop
        ln -s \"$(realpath ../driver/lib)\" ../8.0/ops/lib",
    );
    let script =
        "cd $VENDOR_HOME; cat table ops/x ops/lib file; [[ ! -e ../8.0/bin && ! -e up/driver/other ]]";
    stage(&project, VENDOR, script);
    builds(&project, "oneodf");
    for (path, text, expected) in [
        ("vendor/8.0/table", "two", "twoodf"),
        ("vendor/8.0/ops/x", "O", "twoOdf"),
        ("vendor/driver/lib", "D", "twoODf"),
        ("far/file", "F", "twoODF"),
    ] {
        project.write(path, text);
        builds(&project, expected);
    }
    project.write("vendor/driver/other", "unseen");
    assert_eq!(project.realize(&[]).built(), NOTHING);
    project.sh("cd vendor; mkdir -p 9.0/ops; printf 9 | tee 9.0/ops/x 9.0/ops/lib; ln -sfn 9.0 current");
    builds(&project, "two99F");
}

#[test]
fn it_may_lie_outside_tmp_or_behind_a_link_in_tmp() {
    let project = vendor();
    let outside = tempfile::tempdir_in("/dev/shm").unwrap();
    let beside_binary = tempfile::tempdir_in(std::env::current_exe().unwrap().parent().unwrap()).unwrap();
    let link = tempfile::Builder::new()
        .make_in("/tmp", |at| std::os::unix::fs::symlink(project.path("vendor/latest"), at))
        .unwrap();
    stage(&project, VENDOR, "vendorcc");
    builds(&project.with_variable("VENDOR_HOME", link.path()), "one");
    for folder in [outside.path(), beside_binary.path()] {
        let project = project.with_variable("VENDOR_HOME", folder);
        project.sh("cp -R vendor/8.0/. \"$VENDOR_HOME\"");
        builds(&project, "one");
        project.sh("printf two > \"$VENDOR_HOME/table\"");
        builds(&project, "two");
    }
}

#[test]
fn it_may_lie_among_a_host_tools_files() {
    let project = Project::new().with_variable("VENDOR_HOME", "/usr/include/linux");
    let script = "echo '#include <errno.h>\n#include <linux/limits.h>\nPATH_MAX' | cc -E -P - | tail -1";
    stage(&project, &format!("host_tools('cc'), {VENDOR}"), script);
    builds(&project, "4096");
}

#[test]
fn what_has_no_fingerprint_cannot_be_opened() {
    let project = vendor();
    let _socket = UnixListener::bind(project.path("vendor/8.0/socket")).unwrap();
    project.sh("cd vendor/8.0; mkfifo pipe; printf a > secret; mkdir closed; printf b > closed/x; chmod 0 secret; chmod 100 closed");
    let script = "cd $VENDOR_HOME; [[ ! -S socket && ! -p pipe ]]; cat table pipe secret closed/x 2> /dev/null || true";
    stage(&project, VENDOR, script);
    builds(&project, "one");
    project.sh("chmod 600 vendor/8.0/secret");
    builds(&project, "onea");
    project.sh("chmod 700 vendor/8.0/closed");
    builds(&project, "oneab");
}

#[test]
fn setup_is_sourced_leniently_and_is_in_the_key() {
    let project = vendor();
    project.write("vendor/unrelated", "");
    stage(&project, WITH_SETUP, "echo $WORD $PWD $#; ls $VENDOR_HOME/..");
    for word in ["a", "b"] {
        project.write(
            "vendor/set_env.sh",
            &format!("false | true; false\ncd /; set -- x\nexport WORD={word}$UNSET\n"),
        );
        builds(&project, &format!("{word} /build 0\n8.0\nlatest\nset_env.sh"));
    }
    project.write("vendor/8.0/set_env.sh", "WORD=$(basename \"$(dirname \"${BASH_SOURCE[0]}\")\")");
    builds(&project, "latest /build 0\n8.0\nlatest");

    stage(&project, WITH_SETUP, "true\ntrue\nno_such_program\ntrue");
    project.refused(1, &["line 3: no_such_program"]);
    stage(&project, WITH_SETUP, "false | true; true");
    project.refused(1, &["exit status 1"]);
    project.write("vendor/8.0/set_env.sh", "exit 0");
    stage(&project, WITH_SETUP, "true");
    project.refused(1, &["set_env.sh ended the shell"]);
}

#[test]
fn steps_follow_the_files_that_they_read() {
    let project = vendor();
    stage(&project, VENDOR, "vendorcc; false");
    project.refused(1, &["exit status 1"]);
    stage(&project, VENDOR, "vendorcc");
    assert_eq!(builds(&project, "one").steps("t"), (0, 1));
    project.write("vendor/8.0/notes", "unread");
    assert_eq!(builds(&project, "one").steps("t"), (0, 1));
    project.write("vendor/8.0/table", "two");
    assert_eq!(builds(&project, "two").steps("t"), (1, 0));
}

#[test]
fn a_change_during_the_build_fails_it_even_if_undone() {
    for (signal, end) in [("904.1", "true"), ("904.2", "false")] {
        let project = vendor();
        let wait = |number, text| {
            format!(
                "sleep {signal}{number} & until [[ $(< $VENDOR_HOME/table) = {text} ]]; do sleep 0.02; done"
            )
        };
        stage(&project, VENDOR, &format!("{}; vendorcc; {}; {end}", wait(1, "two"), wait(2, "one")));
        let child = project.start(&["realize"]);
        for (number, text) in [(1, "two"), (2, "one")] {
            wait_for(|| is_sleeping(&format!("{signal}{number}")));
            project.write("vendor/8.0/table", text);
        }
        Done::of(child).expect(1).saying(&["`vendor` changed during the build", "8.0/table"]);
        assert_eq!(project.realize(&["--dry-run"]).having("reused"), NOTHING);
        stage(&project, VENDOR, "vendorcc");
        assert_eq!(builds(&project, "one").steps("t"), (1, 0));
    }
}

#[test]
fn a_store_that_lost_its_folders_makes_them_again() {
    let project = vendor();
    stage(&project, VENDOR, "vendorcc");
    builds(&project, "one");
    project.sh("rm -rf \"$ENGINE_STORE\"/blobs/*");
    stage(&project, VENDOR, "vendorcc; vendorcc");
    builds(&project, "oneone");
}
