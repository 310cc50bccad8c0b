//! `write_files`, `rewrite`, `match`, `ask_python` and `find_program`.

use crate::support::{NOTHING, Project};

#[test]
fn text_is_written_and_rewritten_as_it_is() {
    let project = Project::defined(
        r#"
        ODD = "a.*[b]/$c\\ 'é' $(false) %s &\n"
        written = write_files("written", {"-a b/it's": ODD + "from x import y\n" + ODD, "empty": ""})
        default = rewrite("new", written, {option("old", ODD): "& \\1/\n", "from x ": "from . "})
        "#,
    );
    let report = project.realize(&[]);
    assert_eq!(report.text("-a b/it's"), "& \\1/\nfrom . import y\n& \\1/");
    assert_eq!(report.text("empty"), "");
    project.engine(&["realize", "--set", "old=a.b"]).expect(1).saying(&["No file holds \"a.b\""]);
    project.define("write_files('a', {'../b': ''})");
    project.refused(2, &["../b", "engine.star:1"]);
}

#[test]
fn each_replacement_sees_the_result_of_those_before() {
    let project = Project::defined(
        r#"default = rewrite("new", source("file"), {"one": "two", option("old", "two"): "three"})"#,
    );
    project.write("file", "one");
    assert_eq!(project.realize(&[]).text("file"), "three");
    project.engine(&["realize", "--set", "old=ne"]).expect(1).saying(&["No file holds \"ne\""]);
}

#[test]
fn a_match_gives_its_groups() {
    let project = Project::defined(
        r#"
        text = read(source("version.py"))
        print(match(r'^__version__ = "(\d+)\.(\d+)(rc)?"$', text), match(r"\d\.\d", text), match("none", text))
        match("(", "")
        "#,
    );
    project.write("version.py", "\u{feff}# 0\r\n__version__ = \"1.2\"\r\n");
    project.refused(2, &[r#"["1", "2", ""] ["1.2"] None"#, "no regular expression", "engine.star:3"]);
}

#[test]
fn python_is_asked_once() {
    let project = Project::defined(
        r#"
        said = ask_python("ask", "{'path': pathlib.Path(os.path.sep), 'list': (1, None)}", ["os.path", "pathlib", "this"],
                          tools = [host_tools("python3")])
        default = write_files("said", {"it": "%s %s %s" % (said, find_program("mine").split("/")[-1], find_program("no such"))})
        "#,
    )
    .with_path("bin");
    project.write_program("real", "");
    project.sh("mkdir bin; ln -s ../real bin/mine");
    assert_eq!(project.realize(&[]).text("it"), r#"{"list": [1, None], "path": "/"} real None"#);
    assert_eq!(project.realize(&[]).built(), NOTHING);
}
