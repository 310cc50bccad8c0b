//! A stage that no cache has: the steps that come all the same, and the reason.

use super::{Team, warnings};
use crate::support::Project;

#[test]
fn after_an_edit_another_machine_compiles_one_file() {
    let team =
        Team::new(Project::defined("default = shared_library('ops', source('s'), tools = host_tools('cc'))"));
    for name in ["a", "b", "c"] {
        team.write(&format!("s/{name}.c"), &format!("int {name} = 1;\n"));
    }
    team.push();
    // Another project, with a stage of the same name, pushes later.
    let other = team.elsewhere("other");
    other.sh("cd s; rm a.c b.c; echo 'int d;' > d.c");
    other.engine(&["push", "--cache", &team.cache, "--key", "../secret"]).expect(0);

    team.write("s/b.c", "int b = 2;\n");
    let report = team.reader().realize(&[]);
    assert_eq!(report.steps("ops"), (2, 2));
    assert!(report.stderr.contains("since the cache's build, b.c changed"), "{}", report.stderr);
    assert_eq!(report.field("digest"), team.realize(&[]).field("digest"));

    let stranger = team.engine(&["key", "generate", "../stranger"]).stdout;
    assert_eq!(team.reader().with_variable("ENGINE_TRUST", stranger).realize(&[]).steps("ops"), (4, 0));
}

#[test]
fn another_host_tool_is_named_with_a_hint_to_pin_it() {
    let project = Project::defined(
        "default = derivation('a', tools = host_tools('vendorcc'), script = 'vendorcc > $out/f')",
    );
    let team = Team::new(project.with_path("bin"));
    team.write_program("bin/vendorcc", "#!/bin/sh\necho 1\n");
    team.push();
    team.write_program("bin/vendorcc", "#!/bin/sh\necho 2\n");
    let report = team.reader().realize(&[]);
    assert_eq!((report.text("f"), warnings(&report)), ("2".into(), 1));
    for words in ["other tools than this machine's", "bin/vendorcc changed", "pinned_tools"] {
        assert!(report.stderr.contains(words), "{}", report.stderr);
    }
}
