//! Every file that users type, as people save it, in folders with any name.

use crate::support::{NOTHING, Project};

const FILES: [(&str, &str); 6] = [
    (
        "engine.star",
        r#"load("more.star", "tools")
note = derivation("note", src = source("s"), tools = tools, script = """
    cp f $out
""")
default = wheel("wheel", contents = {"ops": note}, version = read(source("version.txt")), requires = requirements("needs.txt"))
"#,
    ),
    ("more.star", "tools = [host_tools(\"greet\")]\n"),
    (
        "pyproject.toml",
        "[project]\nname = \"ops\"\ndescription = \"café\"\ndynamic = [\"version\", \"dependencies\"]\n",
    ),
    ("version.txt", "1.4\n"),
    ("needs.txt", "# Pinned.\nnumpy>=2 \\\n  ,<3\nsix\n"),
    (
        "../config/engine/config.toml",
        "jobs = 1\nkey = \"../../secret\"\npush = true\n\n[[cache]]\nurl = \"../../cache\"\n",
    ),
];

fn project(folder: &str) -> Project {
    let project = Project::new().with_path("../bin").within(&format!("../{folder}"));
    FILES.iter().for_each(|(path, text)| project.write_bytes(path, text));
    project.write("s/f", "given");
    project.write_program("../bin/greet", "#!/bin/sh\n");
    project.engine(&["key", "generate", "../secret"]).expect(0);
    project
}

#[test]
fn each_way_of_saving_gives_the_same_wheel() {
    let project = project("project");
    let (first, secret) = (project.realize(&[]), project.read("../secret"));
    let ways: [fn(&str) -> String; 4] = [
        |text| text.replace('\n', "\r\n"),
        |text| format!("\u{feff}{text}"),
        |text| format!("\n\n{text}\n \n\n"),
        |text| text.trim_end().to_owned(),
    ];
    for way in ways {
        FILES
            .iter()
            .chain([&("../secret", &*secret)])
            .for_each(|(path, text)| project.write_bytes(path, way(text)));
        let again = project.realize(&[]);
        assert_eq!(
            (again.field("digest"), again.built()),
            (first.field("digest"), NOTHING.map(String::from).into()),
            "{:?}",
            way("a\n")
        );
        assert!(!again.stderr.contains("warning"), "{}", again.stderr);
    }
}

#[test]
fn a_project_and_its_store_may_lie_anywhere() {
    let expected = project("plain").realize(&[]).field("digest")["wheel"].clone();
    for name in ["a b", "a:b,c=d", "é 'q' \"$x\" \\ %41 #"] {
        let project = project(name).with_store(&format!("store {name}"));
        assert_eq!(
            project.realize(&["--provenance", "../said"]).field("digest")["wheel"],
            expected,
            "{name}"
        );
        for command in
            [&["verify"][..], &["shell", "note", "--", "greet"], &["gc"], &["store", "check"], &["doctor"]]
        {
            project.engine(command).expect(0);
        }
        let from_outside =
            project.within("..").realize(&[&format!("./{name}:wheel"), "--no-link", "--no-cache"]);
        assert_eq!(from_outside.built(), NOTHING);
    }
}
