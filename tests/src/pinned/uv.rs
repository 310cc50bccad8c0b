//! uv's settings for indexes. The real uv says which package each of them must give.

use super::python::index::Index;
use crate::support::repository;

#[test]
fn a_package_comes_from_the_index_that_uv_would_take_it_from() {
    let (public, private) = (Index::new(), Index::new());
    public.add("top", "1.0", &["inner"]);
    public.add("inner", "9.0", &[]);
    public.add("other", "9.0", &[]);
    private.add("inner", "1.0", &[]);
    private.add("other", "1.0", &[]);
    let address = |index: &Index| format!("http://ann:sesame@{}/simple", index.server.host);
    let project =
        public.project().without_variables("UV_").with_variable("UV_DEFAULT_INDEX", address(&public));
    let project = project
        .with_variable("UV_INDEX_MY_OWN_USERNAME", "ann")
        .with_variable("UV_INDEX_MY_OWN_PASSWORD", "sesame");
    project.define("default = derivation('use', tools = pinned_tools('py', pypi = ['top', 'other']), script = 'python3 -c \"import inner\"')");

    let head = "[project]\nname = 'a'\nversion = '1'\nrequires-python = '>=3.8'\ndependencies = ['top', 'other', 'inner']\n";
    let own = format!("name = 'my-own'\nurl = 'http://{}/simple'\n", private.server.host);
    let sources = "[tool.uv.sources]\ninner = [{index = 'my-own', marker = \"sys_platform == 'linux'\"}]";
    for (file, text, variable, expected) in [
        ("pyproject.toml", String::new(), "", "inner==9.0 other==9.0"),
        ("pyproject.toml", String::new(), "UV_INDEX", "inner==1.0 other==1.0"),
        ("pyproject.toml", String::new(), "UV_EXTRA_INDEX_URL", "inner==1.0 other==1.0"),
        ("pyproject.toml", format!("{head}[[tool.uv.index]]\n{own}"), "", "inner==1.0 other==1.0"),
        (
            "pyproject.toml",
            format!("{head}[[tool.uv.index]]\n{own}explicit = true\n{sources}"),
            "",
            "inner==1.0 other==9.0",
        ),
        (
            "uv.toml",
            format!("index-strategy = 'unsafe-best-match'\n[[index]]\n{own}"),
            "",
            "inner==9.0 other==9.0",
        ),
        ("../config/uv/uv.toml", format!("[[index]]\n{own}"), "", "inner==1.0 other==1.0"),
    ] {
        project.write("pyproject.toml", head);
        if !text.is_empty() {
            project.write(file, &text);
        }
        let project = if variable.is_empty() {
            project.clone()
        } else {
            project.with_variable(variable, address(&private))
        };
        let uv = project.with_variable("UV", repository().join("target/venv/bin/uv"));
        let chosen = uv.sh(r#""$UV" pip compile -q --no-cache --no-header --no-annotate pyproject.toml | grep -v top | xargs"#);
        assert_eq!(chosen, expected, "uv itself, for {variable}{text}");
        project.engine(&["lock"]).expect(0);
        let pinned = project.sh(
            r#"sed -nE 's/.*name = "(inner|other)", version = "([^"]*)".*/\1==\2/p' engine.lock | xargs"#,
        );
        assert_eq!(pinned, expected, "{variable}{text}");
        project.with_store("empty").realize(&["--locked"]);
        project.sh(&format!("chmod -R u+w ../empty; rm -r ../empty {file}"));
    }

    // An index that cannot be asked is not passed over.
    project.write("uv.toml", &format!("[[index]]\n{own}"));
    project
        .with_variable("UV_INDEX_MY_OWN_PASSWORD", "wrong")
        .engine(&["lock"])
        .expect(1)
        .saying(&["uv's index", "401"]);
    project.write("uv.toml", "\nindex = 3");
    project.engine(&["lock"]).expect(2).saying(&["uv.toml:1", "UV_NO_CONFIG"]);
    project.with_variable("UV_NO_CONFIG", "1").engine(&["lock"]).expect(0);
}
