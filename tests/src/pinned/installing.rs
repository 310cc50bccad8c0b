//! From pinned archives to the folder that a stage sees.

use serde_json::json;

use super::channel::{Channel, PLACEHOLDER, PLATFORM};

#[test]
fn packages_are_installed_for_their_prefix() {
    let channel = Channel::new();
    let python = format!(
        r#"mkdir -p bin lib etc/conda/env_vars.d; ln -s lib lib64; printf 'a{PLACEHOLDER}/x\0b' > lib/binary
           echo '{PLACEHOLDER} binary lib/binary' > info/has_prefix
           echo '{{"FROM_PACKAGE": "set"}}' > etc/conda/env_vars.d/python.json"#
    );
    channel.publish("python", "3.12.1", json!({}), &python);
    channel.publish("behind", "1", json!({}), "mkdir lib64; echo behind > lib64/file");
    let tool = r#"mkdir site-packages; echo module > site-packages/tool.py
        echo '{"noarch": {"type": "python", "entry_points": ["tool = tool:main"]}, "package_metadata_version": 1}' > info/link.json"#;
    channel.publish("tool", "1", json!({"noarch": "python", "depends": ["python"]}), tool);
    channel.define_running(
        &["tool", "behind"],
        "cd /engine/kit; test ! -e info; test ! -w .; cp lib/binary $out
         { cat lib/file lib/python3.12/site-packages/tool.py; head -1 $(which tool); echo $FROM_PACKAGE; } > $out/said",
    );
    let report = channel.project.realize(&[]);
    assert_eq!(report.text("said"), "behind\nmodule\n#!/engine/kit/bin/python3.12\nset");
    let padding = "\0".repeat(PLACEHOLDER.len() - "/engine/kit".len());
    assert_eq!(report.text("binary"), format!("a/engine/kit/x{padding}\0b"));
    assert_eq!(channel.project.elsewhere("second").realize(&["--locked"]).field("key"), report.field("key"));

    channel.project.sh(&format!("sed -i s/kit/{}/ engine.star", "k".repeat(40)));
    channel.project.refused(2, &["`python` has room", "shorter name"]);
}

#[test]
fn a_placeholder_without_a_mode_is_text() {
    let channel = Channel::new();
    let paths = json!({"paths_version": 1, "paths": [{"_path": "home", "prefix_placeholder": PLACEHOLDER}]});
    let script = format!(
        "echo {PLACEHOLDER} > home; echo '{paths}' > info/paths.json; mkdir bin; touch bin/.terse-pre-link.sh"
    );
    channel.publish("terse", "1", json!({}), &script);
    channel.define_running(&["terse"], "cp /engine/kit/home $out");
    let report = channel.project.realize(&[]);
    assert_eq!(report.text("home"), "/engine/kit");
    assert!(report.stderr.contains("`terse` has a pre-link script"), "{}", report.stderr);
}

#[test]
fn a_file_that_differs_from_its_pin_is_refused() {
    let channel = Channel::new();
    let project = &channel.project;
    channel.define(&["greet"]);
    project.engine(&["realize", "--offline"]).expect(1).saying(&["offline"]);
    project.engine(&["lock"]).expect(0);
    project.engine(&["realize", "--offline"]).expect(1).saying(&["offline"]);
    let archive = channel.folder.join(format!("conda-forge/{PLATFORM}/words-1.0-0.conda"));
    let good = std::fs::read(&archive).unwrap();
    std::fs::write(&archive, "something else").unwrap();
    project.refused(1, &["words-1.0-0.conda", "sha256", "engine.lock"]);
    std::fs::write(&archive, good).unwrap();
    assert_eq!(channel.said(&[]), "hello 1.0");
}

#[test]
fn a_store_that_lost_a_package_fetches_it_again() {
    let channel = Channel::new();
    channel.define(&["greet"]);
    channel.said(&[]);
    channel.project.sh(
        r#"cd "$ENGINE_STORE"; chmod -R u+w mounts; rm -r mounts; grep -rlx 'hello 1.0' blobs | xargs rm -f"#,
    );
    channel.define_running(&["greet"], "greet | tr a-z A-Z > $out/said");
    assert_eq!(channel.said(&[]), "HELLO 1.0");
    assert_eq!((channel.requests_for("words-"), channel.requests_for("greet-")), (2, 1));
}

#[test]
fn a_toolchain_that_no_stage_needs_costs_nothing() {
    let channel = Channel::new();
    let project = &channel.project;
    project
        .define("pinned_tools('kit', conda = ['greet'])\ndefault = derivation(name = 'a', script = 'true')");
    project.realize(&["--locked"]);
    assert!(channel.server.paths().is_empty() && !project.path("engine.lock").exists());
}

#[test]
fn equal_headers_of_a_toolchain_are_no_cause_for_a_warning() {
    let channel = Channel::new();
    channel.publish(
        "twins",
        "1",
        json!({}),
        "mkdir include; echo '#pragma once' | tee include/a.h > include/b.h",
    );
    channel.project.define(
        "default = derivation('use', tools = [host_tools('gcc'), pinned_tools('kit', conda = ['twins'])],
            script = 'echo > m.c; gcc -include /engine/kit/include/a.h -include /engine/kit/include/b.h -c m.c -o $out/m.o')",
    );
    let report = channel.project.realize(&[]);
    assert_eq!(report.steps("use"), (1, 0));
    assert!(!report.stderr.contains("warning"), "{}", report.stderr);
}
