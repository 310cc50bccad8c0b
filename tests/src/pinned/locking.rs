//! When `engine.lock` is written, kept and refused.

use serde_json::json;

use super::channel::{Channel, PLATFORM};
use crate::support::{Done, NOTHING};

#[test]
fn pins_hold_until_they_are_renewed() {
    let channel = Channel::new();
    let project = &channel.project;
    channel.define(&["greet"]);
    project.engine(&["realize", "--locked"]).expect(2).saying(&["engine.lock", "engine.star:1"]);
    assert!(!project.path("engine.lock").exists());
    assert_eq!(channel.said(&[]), "hello 1.0");
    let first = channel.lock();
    assert!(
        first.contains(r#"{ name = "words", version = "1.0", file = "#) && !first.contains("://"),
        "{first}"
    );

    channel.publish_words("2.0");
    assert_eq!(project.elsewhere("colleague").realize(&["--locked"]).text("said"), "hello 1.0");
    let requests = channel.server.paths().len();
    assert_eq!(project.realize(&["--locked"]).built(), NOTHING);
    project.engine(&["lock", "--locked"]).expect(0);
    assert_eq!((channel.lock(), channel.server.paths().len()), (first, requests));

    project.engine(&["lock"]).expect(0).saying(&["words 1.0 -> 2.0"]);
    assert_eq!(channel.said(&["--locked"]), "hello 2.0");
}

#[test]
fn a_changed_definition_keeps_the_other_pins() {
    let channel = Channel::new();
    channel.define(&["greet"]);
    channel.said(&[]);
    channel.publish_words("2.0");
    channel.define(&["other", "greet"]);
    let fresh = channel.project.with_store("fresh");
    for command in ["realize", "lock"] {
        fresh.engine(&[command, "--locked"]).expect(2).saying(&["engine.lock", "other"]);
    }
    let report = fresh.realize(&[]);
    assert!(report.stderr.contains("+other 1.0"), "{}", report.stderr);
    assert_eq!(report.text("said"), "hello 1.0");

    channel.define(&["greet", "other", "greet"]);
    assert_eq!(channel.said(&["--locked"]), "hello 1.0");
    // The first store's listing is older than this version.
    channel.define(&["greet", "words>=2"]);
    assert_eq!(channel.said(&[]), "hello 2.0");
}

const VARIANTS: &str = "
    def variant(name, packages):
        tools = [pinned_tools(name, conda = ['greet'] + packages), host_tools('cat')]
        return derivation(name = 'with-' + name, tools = tools, script = 'greet > $out/said')
    default = [variant('old', ['words=1']), variant('any', [])]
    hidden = variant('more', ['other']) if option('more', False) else None
";

#[test]
fn toolchains_are_locked_apart_and_removed_only_on_request() {
    let channel = Channel::new();
    let project = &channel.project;
    project.define(VARIANTS);
    project.engine(&["lock", "--set", "more=true"]).expect(0);
    channel.publish_words("1.5");
    project.engine(&["lock", "anx"]).expect(2).saying(&["did you mean `any`"]);
    project.engine(&["lock", "any"]).expect(0);
    project.realize(&["--locked"]);
    assert_eq!(project.sh("cat result-with-old/said result-with-any/said"), "hello 1.0\nhello 1.5");
    assert_eq!(channel.requests_for("greet-"), 1);

    let foreign = "\n[tools.any.linux-s390x]\nwanted-conda = [\"x\"]\nchecksum = \"0\"\n";
    project.write_bytes("engine.lock", channel.lock() + foreign);
    project.engine(&["lock"]).expect(0).saying(&["more", "--prune"]);
    assert!(channel.lock().contains("[tools.more."));
    project.engine(&["lock", "--prune"]).expect(0);
    assert!(!channel.lock().contains("[tools.more.") && channel.lock().contains(foreign));
}

#[test]
fn processes_that_pin_at_once_lose_nothing() {
    let channel = Channel::new();
    let project = &channel.project;
    project.define(VARIANTS);
    let start = |name| project.start(&["realize", "--no-link", "--set", "more=true", name]);
    for child in ["with-old", "with-any", "with-more", "with-any"].map(start) {
        Done::of(child).expect(0);
    }
    project.engine(&["lock", "--locked", "--set", "more=true"]).expect(0);
    assert_eq!(project.sh("ls -A"), "engine.lock\nengine.star");
    assert_eq!(channel.requests_for("greet-"), 1);
}

#[test]
fn a_lock_file_that_was_handled_works_or_says_why_not() {
    let channel = Channel::new();
    let project = &channel.project;
    channel.define(&["greet"]);
    channel.said(&[]);
    let good = channel.lock();
    project.write_bytes("engine.lock", format!("\u{feff}{}", good.replace('\n', "\r\n")));
    assert_eq!(project.realize(&["--locked", "--offline"]).built(), NOTHING);

    let without_words: String =
        good.split_inclusive('\n').filter(|line| !line.contains("\"words\"")).collect();
    for (text, words) in [
        (good.replace("checksum", "<<<<<<< ours\nchecksum"), ["engine.lock:6", "merge conflict"]),
        (good.replace("version = 1\n", "version = 3\nnew = 1\n"), ["version 3", "newer engine"]),
        (good[..good.len() - 30].to_owned(), ["engine.lock:", "damaged"]),
        (good.replace("sha256 = \"", "sha256 = \"0"), ["checksum", "engine lock kit"]),
        (without_words, ["checksum", "engine lock kit"]),
    ] {
        project.write_bytes("engine.lock", &text);
        project.refused(2, &words);
        assert_eq!(channel.lock(), text);
    }
    project.engine(&["lock", "kit"]).expect(0);
    assert_eq!(channel.lock(), good);
}

#[test]
fn the_lock_file_lies_beside_the_root_definition() {
    let channel = Channel::new();
    let project = &channel.project;
    project.write("lib/tools.star", "kit = pinned_tools('kit', conda = ['greet'])");
    project.write("app/engine.star", "load('../lib/tools.star', 'kit')");
    project.engine(&["lock", "--def", "app"]).expect(0);
    project.within("lib").engine(&["lock", "--locked", "--def", "../app"]).expect(0);
    assert_eq!(project.sh("find . -name engine.lock"), "./app/engine.lock");
}

#[test]
fn wrong_requests_are_explained() {
    let channel = Channel::new();
    let project = &channel.project;
    channel.publish("fussy", "1.0", json!({"depends": ["words >=3"]}), "");
    let cases: [(&[&str], &[&str]); 6] = [
        (&["gret"], &["no package `gret`", PLATFORM, "did you mean `greet`"]),
        (&["fussy"], &["no versions fit", "words >=3"]),
        (&["greet >=>1"], &["not a conda package"]),
        (&["elsewhere::greet"], &["conda-forge alone"]),
        (&["http://me:secret@127.0.0.1/a-1-0.conda"], &["by its address"]),
        (&[], &["has no package"]),
    ];
    for (packages, words) in cases {
        channel.define(packages);
        project.refused(2, words).saying(&["engine.star:1"]);
        assert!(!project.path("engine.lock").exists());
    }
    project.define("a = pinned_tools('kit', conda = ['greet'])\nb = pinned_tools('kit', conda = ['other'])");
    project.refused(2, &["other packages at engine.star:1"]);
    project.define("derivation(name = 'kit', script = '', tools = [pinned_tools('kit', conda = ['greet'])])");
    project.refused(2, &["/engine/kit"]);
}
