//! Static and dynamic build requirements, from an index on loopback, with a back end in the project.

use super::member;
use crate::pinned::python::index::Index;
use crate::support::{NOTHING, Project};

/// It packs the version of each module that `dynamic.txt` names, and of `fixed`. With the second
/// version of that, `NEW` stands for one more.
const BACKEND: &str = r#"
    import zipfile

    def get_requires_for_build_wheel(settings):
        return open("dynamic.txt").read().replace("NEW", "later" * (__import__("fixed").VERSION == "2")).split()

    def build_wheel(folder, settings, metadata=None):
        names = ["fixed"] + [it.split("<")[0] for it in get_requires_for_build_wheel(settings)]
        with zipfile.ZipFile(folder + "/demo-1-py3-none-any.whl", "w") as wheel:
            wheel.writestr("seen", " ".join(it + __import__(it).VERSION for it in names) + " " + settings["say"])
            wheel.writestr("demo-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 1\n")
            wheel.writestr("demo-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr("demo-1.dist-info/RECORD", "")
        return "demo-1-py3-none-any.whl"
"#;

fn define(project: &Project, more: &str) {
    let common = r#"tools = [], config_settings = {"say": "it's $HOME {é}"}"#;
    project
        .define(&format!(r#"default = python_project(name = "wheel", src = source("."), {common}, {more})"#));
}

#[test]
fn requirements_are_pinned_overridden_and_updated() {
    let index = Index::new();
    ["fixed", "late", "later"].iter().for_each(|name| index.add(name, "1", &[]));
    let project = index.project();
    define(&project, "");
    project.refused(2, &["no pyproject.toml or setup.py", "engine.star:1"]);
    for (text, words) in [
        ("[build-system]\nrequires = 'fixed'", ["pyproject.toml:2", "a list of strings"]),
        ("[build-system]\nrequires = ['a @ file:a']", ["names an address", "`requires` takes its place"]),
        ("[build-system]\nrequires = []\nbackend-path = ['..']", ["backend-path", "leaves the project"]),
    ] {
        project.write("pyproject.toml", text);
        project.refused(2, &words);
    }
    let system = "\u{feff}[build-system]\r\nrequires = ['fixed', \"absent; os_name == 'nt'\"]\r\nbuild-backend = 'own'\r\n";
    project.write("pyproject.toml", system);
    project.refused(1, &["back end `own` is not installed"]);

    project.write("pyproject.toml", &format!("{system}backend-path = ['tools']"));
    project.write("tools/own.py", BACKEND);
    project.write("dynamic.txt", "late");
    let seen =
        |flags: &[&str]| member(&project.realize(flags), "seen").unwrap().replace(" it's $HOME {é}", "");
    assert_eq!(seen(&[]), "fixed1 late1");
    ["fixed", "late"].iter().for_each(|name| index.add(name, "2", &[]));
    assert_eq!(project.realize(&["--offline", "--locked"]).built(), NOTHING);

    project.write("dynamic.txt", "late<2 NEW");
    project.engine(&["realize", "--locked"]).expect(2).saying(&["engine.lock"]);
    assert_eq!(seen(&[]), "fixed1 late1");
    project.engine(&["lock"]).expect(0);
    assert_eq!(seen(&["--locked"]), "fixed2 late1 later1");
    define(&project, r#"requires = ["Fixed==1", "late>1"]"#);
    assert_eq!(seen(&[]), "fixed1 late2");
}

#[test]
fn packages_of_the_tools_meet_requirements_unless_they_do_not_fit() {
    let index = Index::new();
    for (name, version) in [("a", "1"), ("a", "2"), ("b", "1"), ("b", "2")] {
        index.add(name, version, &[]);
    }
    let project = index.project();
    let define = |first: &str| {
        project.define(&format!(
            r#"first = pinned_tools("first", pypi = [{first}])
second = pinned_tools("second", pypi = ["a", "b>1"], python = [first])
default = derivation(name = "use", tools = second, script = """
python3 -c 'import a, b; print(*[it.__file__.split("/")[2] + it.VERSION for it in (a, b)])' > $out/seen""")"#
        ))
    };
    define(r#""a==1", "b==1""#);
    assert_eq!(project.realize(&[]).text("seen"), "first1 second2");
    define(r#""b==1""#);
    assert_eq!(project.realize(&[]).text("seen"), "second2 second2");
}
