//! What engine adds under GitHub Actions.

use crate::support::Project;

#[test]
fn an_error_is_one_annotation_whatever_its_text() {
    let project = Project::new();
    project.write(
        "a,b:c/engine.star",
        "default = derivation('s', script = \"printf '50%%\\\\n::add-mask::x\\\\n'; false\")",
    );
    assert!(!project.engine(&["realize", "./a,b:c:default"]).expect(1).stderr.contains("::error"));
    let there =
        project.with_variable("GITHUB_ACTIONS", "true").with_variable("GITHUB_WORKSPACE", &project.folder);
    let commands = |arguments: &[&str], status| {
        let said = there.engine(arguments).expect(status).stderr;
        Vec::from_iter(said.lines().filter(|it| it.trim_start().starts_with("::")).map(str::to_owned))
    };
    let [line] = &commands(&["realize", "./a,b:c:default"], 1)[..] else { panic!("not one") };
    assert!(
        line.starts_with("::error file=a%2Cb%3Ac/engine.star,line=1,title=engine::stage `s` failed"),
        "{line}"
    );
    assert!(line.contains("%0A50%25%0A::add-mask::x%0Ahint: "), "{line}");
    assert!(commands(&["realize"], 2)[0].starts_with("::error title=engine::"));
}
