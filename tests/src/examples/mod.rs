//! The examples, from their real downloads to wheels that pip installs.
//!
//! Those on a large framework are ignored by a plain `cargo test`. `scripts/examples` runs them too.

mod ascend_ops;
mod bundled_runtime;
mod cython_modules;
mod fetched_libraries;
mod five_stages;
mod framework_plugin;
mod paddle_ops;
mod pytorch_ops;

use crate::support::{Project, Report};

/// The one wheel's name and bytes.
fn wheel(report: &Report) -> (String, Vec<u8>) {
    let [name] = report.names().try_into().unwrap();
    let bytes = std::fs::read(report.path().join(&name)).unwrap();
    (name, bytes)
}

/// A copy in another folder, with an empty store, gives the wheel of `first`, and `engine verify` agrees.
#[track_caller]
fn assert_reproducible(project: &Project, first: &Report, arguments: &[&str]) {
    let again = project.elsewhere("another földer").realize(arguments);
    assert_eq!(again.field("digest"), first.field("digest"));
    assert!(wheel(&again) == wheel(first), "the two wheels differ");
    let published = again.path().join(wheel(&again).0);
    project.engine(&[&["verify", "--against", published.to_str().unwrap()], arguments].concat()).expect(0);
}

#[test]
#[ignore = "installs three frameworks for two Pythons each; scripts/examples runs it"]
fn each_example_is_released_for_two_pythons() {
    for (example, pythons) in [
        ("ascend-ops", ["cp311", "cp312"]),
        ("bundled-runtime", ["cp312", "cp313"]),
        ("cython-modules", ["cp312", "cp313"]),
        ("framework-plugin", ["cp310", "cp311"]),
        ("paddle-ops", ["cp312", "cp313"]),
    ] {
        let builds = format!("builds={{{}}}-*", pythons.join(","));
        let project = Project::example(example);
        let project =
            project.with_variable("ASCEND_HOME_PATH", project.path("stand-in/ascend-toolkit/latest"));
        let names = project.realize(&["--set", &builds]).names();
        assert_eq!(
            Vec::from_iter(names.iter().map(|name| name.split('-').nth(2).unwrap())),
            pythons,
            "{example}"
        );
    }
}
