//! The `pypi` packages of `pinned_tools`.

pub mod index;

use self::index::Index;
use crate::support::{NOTHING, Project};

/// A stage that writes what the script prints to `seen`.
fn define(project: &Project, packages: &str, script: &str) {
    project.define(&format!(
        "py = pinned_tools(\"py\", {packages})\n\
         default = derivation(name = \"use\", tools = [py], script = '''exec > $out/seen\n{script}\n''')"
    ));
}

/// Prints the name and version of each package that Python sees.
const LIST: &str = r#"python3 -c 'import importlib.metadata as m; print(*sorted(d.name + "-" + d.version for d in m.distributions()))'"#;

#[test]
fn dependencies_are_pinned_once_and_then_need_no_index() {
    let index = Index::new();
    let markers = ["old; python_version < '3'", "windows; os_name == 'nt'", "unasked; extra == 'other'"];
    index.add("top", "1.0", &[&["low<2", "plus; extra == 'more'"], &markers[..]].concat());
    index.add("low", "1.0", &[]);
    index.add("low", "2.0", &[]);
    index.add("plus", "1.0", &[]);
    index.add_wheel("plus-2.0-cp27-cp27mu-linux_x86_64", &[], &[]);
    // These would change what pip chooses, or stop it.
    let project =
        index.project().with_variable("PIP_NO_DEPS", "1").with_variable("PIP_REQUIRE_VIRTUALENV", "1");
    define(&project, r#"pypi = ["Top[more]", "absent; sys_platform == 'darwin'"]"#, LIST);
    project.engine(&["realize", "--locked"]).expect(2).saying(&["engine.lock"]);
    project.engine(&["realize", "--offline"]).saying(&["without --offline"]);
    assert_eq!(index.server.paths(), NOTHING);

    let first = project.realize(&["-v"]);
    assert_eq!(first.text("seen"), "low-1.0 plus-1.0 top-1.0");
    let (lock, asked) = (project.read("engine.lock"), index.server.paths());
    assert!(lock.contains(&index.hash("low-1.0-py3-none-any.whl")) && !lock.contains("127.0.0.1"), "{lock}");
    assert_eq!(asked.iter().filter(|path| path.ends_with("top-1.0-py3-none-any.whl")).count(), 1);
    assert!(!first.stderr.contains("sesame"), "{}", first.stderr);
    assert_eq!(project.sh(r#"grep -rlF ann:sesame . "$ENGINE_STORE" || true"#), "");

    assert_eq!(project.realize(&["--offline", "--locked"]).built(), NOTHING);
    assert_eq!(index.server.paths(), asked);

    index.add("low", "1.5", &[]);
    let other = project.elsewhere("other");
    other.engine(&["realize", "--offline"]).saying(&["low-1.0-py3-none-any.whl", "offline"]);
    assert_eq!(other.realize(&["--locked"]).field("key"), first.field("key"));
    assert_eq!(other.read("engine.lock"), lock);
}

#[test]
fn pins_stay_until_they_no_longer_fit_or_are_updated() {
    let index = Index::new();
    ["a", "b"].iter().for_each(|name| index.add(name, "1", &[]));
    let project = index.project();
    define(&project, r#"pypi = ["a", "b"]"#, LIST);
    assert_eq!(project.realize(&[]).text("seen"), "a-1 b-1");

    ["a", "b"].iter().for_each(|name| index.add(name, "2", &[]));
    index.add("c", "1", &["b>1"]);
    define(&project, r#"pypi = ["a", "c"]"#, LIST);
    project.engine(&["realize", "--locked"]).expect(2).saying(&["engine.lock"]);
    assert_eq!(project.realize(&[]).text("seen"), "a-1 b-2 c-1");

    project.engine(&["lock"]).expect(0);
    assert_eq!(project.realize(&["--locked"]).text("seen"), "a-2 b-2 c-1");
}

#[test]
fn every_part_of_a_wheel_finds_its_place() {
    let index = Index::new();
    let files = [
        ("kit/__init__.py", "class Main:\n    def run():\n        print('entry')\n"),
        ("kit/template.py", "{% not python %}"),
        ("kit.pth", "kit/inner\n"),
        ("kit/inner/deep.py", "print('pth')"),
        (
            "INFO/entry_points.txt",
            "[console_scripts]\r\nkit-run = kit:Main.run [more]\r\n[other]\r\nno = x\r\n",
        ),
        ("DATA/scripts/kit-script", "#!python\r\nimport kit; print('script')"),
        ("DATA/scripts/kit-shell", "#!/bin/sh\necho shell"),
        ("DATA/platlib/native.py", "print('platlib')"),
        ("DATA/data/share/café kit.txt", "data\n"),
        ("DATA/headers/kit.h", "header\n"),
    ];
    index.add_wheel("kit-1-py3-none-any", &[], &files);
    let project = index.project();
    let script = r#"kit-run; kit-script; kit-shell; python -c 'import deep, native'
        cat /engine/py/share/*.txt /engine/py/include/site/python3*/kit/kit.h
        python3 -c 'import importlib.metadata as m; print(all(f.locate().exists() for f in m.files("kit")))'
        python3 -v -c 'import kit' 2>&1 | grep -c 'code object from.*kit/__pycache__'
        python3 -c 'import kit; print(kit.Main.run.__code__.co_filename.startswith("/engine/py/"))'"#;
    define(&project, r#"pypi = ["kit"]"#, script);
    assert_eq!(
        project.realize(&[]).text("seen"),
        "entry\nscript\nshell\npth\nplatlib\ndata\nheader\nTrue\n1\nTrue"
    );
}

#[test]
fn a_file_is_hashed_if_the_index_does_not_and_refused_if_it_changes() {
    let (index, file) = (Index::without_hashes(), "a-1-py3-none-any.whl");
    index.add("a", "1", &[]);
    let project = index.project();
    define(&project, r#"pypi = ["a"]"#, LIST);
    project.realize(&[]);
    let pinned = index.hash(file);
    assert!(project.read("engine.lock").contains(&pinned));

    index.add_wheel("a-1-py3-none-any", &[], &[("a.py", "changed = True")]);
    let other = project.with_store("other");
    let done =
        other.engine(&["realize"]).saying(&[file, &index.hash(file), &format!("engine.lock says {pinned}")]);
    assert!(done.status != Some(0) && !done.stderr.contains("sesame"));
    other.engine(&["lock"]).expect(0);
    assert_eq!(other.realize(&["--locked"]).text("seen"), "a-1");
}

#[test]
fn failures_name_their_cause() {
    let index = Index::new();
    index.add_wheel("foreign-1-py3-none-win_amd64", &[], &[]);
    index.add("a", "1", &["b==1"]);
    ["1", "2"].iter().for_each(|version| index.add("b", version, &[]));
    let project = index.project();
    let cases: [(_, &[_]); 6] = [
        (r#""a=1""#, &["is not a requirement", "engine.star:1"]),
        (r#""a @ https://ann:sesame@example.org/a.whl""#, &["names an address", "PIP_FIND_LINKS"]),
        (r#""foreign""#, &["`foreign` has no wheel for python3."]),
        (r#""b>2""#, &["no version of `b` meets `b>2`"]),
        (r#""absent""#, &["no index lists the Python package `absent`"]),
        (r#""a", "b==2""#, &["cannot meet the requirements", "a 1 depends on b==1"]),
    ];
    for (requirements, words) in cases {
        define(&project, &format!("pypi = [{requirements}]"), "true");
        let said = project.refused(2, words).stderr;
        // The definition's own line may be quoted.
        assert!(
            said.lines().all(|line| !line.contains("sesame") || line.contains("pinned_tools(")),
            "{said}"
        );
    }
    let wrong =
        project.with_variable("PIP_INDEX_URL", format!("http://ann:mistyped@{}/simple", index.server.host));
    assert!(!wrong.refused(2, &["401"]).stderr.contains("mistyped"));
    assert!(!project.path("engine.lock").exists());
}

#[test]
fn two_toolchains_share_their_packages_and_the_earlier_wins() {
    let index = Index::new();
    for (name, version) in [("a", "1"), ("a", "2"), ("b", "1")] {
        index.add(name, version, &[]);
    }
    let project = index.project();
    let define = |tools: &str| {
        project.define(&format!(
            r#"one = pinned_tools("one", pypi = ["a==1"])
two = pinned_tools("two", pypi = ["a==2", "b"])
default = derivation(name = "use", tools = [{tools}], script = """
for python in python3 /engine/two/bin/python3; do $python -c 'import a, b; print(a.VERSION)'; done > $out/seen""")"#
        ))
    };
    define(r#"one, two, host_tools("python3")"#);
    assert_eq!(project.realize(&[]).text("seen"), "1\n2");
    define(r#"host_tools("python3"), two"#);
    project.engine(&["realize"]).saying(&["cannot import the Python packages of `two`", "put `two` before"]);
}

#[test]
fn real_packages_work_with_the_hosts_python() {
    let project = Project::new();
    let script =
        "python3 -c 'import yaml; print(yaml.load(\"a: 1\", yaml.CLoader))'; ninja --version | cut -c-4";
    define(&project, r#"pypi = ["pyyaml==6.0.3", "ninja==1.13.*"]"#, script);
    let first = project.realize(&[]);
    assert_eq!(first.text("seen"), "{'a': 1}\n1.13");
    assert_eq!(project.elsewhere("other").realize(&["--locked"]).field("key"), first.field("key"));
}

#[test]
fn markers_and_tags_are_those_of_condas_python_and_its_c_library() {
    let index = Index::new();
    index.add("top", "1", &["chosen; python_version == '3.9'", "other; python_version != '3.9'", "six"]);
    let machine = std::env::consts::ARCH;
    index.add_wheel(&format!("chosen-1-cp39-cp39-manylinux_2_28_{machine}"), &[], &[]);
    index.add_wheel(&format!("chosen-2-cp39-cp39-manylinux_2_31_{machine}"), &[], &[]);
    index.add_wheel(&format!("chosen-3-cp311-cp311-manylinux_2_28_{machine}"), &[], &[]);
    // The machine's proxies stay, for conda's packages.
    let project = Project::new()
        .with_variable("PIP_INDEX_URL", format!("http://ann:sesame@{}/simple", index.server.host))
        .with_variable("PIP_EXTRA_INDEX_URL", "");
    let sysroot = if machine == "x86_64" { "64" } else { machine };
    let conda = format!(r#"conda = ["python=3.9", "six", "sysroot_linux-{sysroot}=2.28"]"#);
    let script = "python3 -c 'import six, top, importlib.metadata as m; print(m.version(\"chosen\"))'";
    define(&project, &format!(r#"{conda}, pypi = ["top"]"#), script);
    assert_eq!(project.realize(&[]).text("seen"), "1");
    assert_eq!(
        project.with_variable("PATH", "/nowhere").realize(&["--offline", "--locked"]).built(),
        NOTHING
    );

    define(&project, &format!(r#"{conda}, pypi = ["six<1"]"#), script);
    project.refused(2, &["comes from conda"]);
}
