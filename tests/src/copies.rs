//! `/build` is made from the copy that the stage's last run left, and must equal a new one all the same.

use crate::support::{Project, Report};

/// It describes `/build` before it reads any file there, and then does what `$DEED` says.
const STAGE: &str = r#"
    default = derivation("app", src = source("s"), tools = host_tools("python3"), env = {"DEED": option("deed", "")}, script = """
        stat -c '%n %X' . deep > $out/state
        find . -type d -printf '%p %m %T@\\n' -o -printf '%p %y %m %n %s %T@ %A@ %l\\n' >> $out/state
        python3 -c 'import os; print(os.listxattr("deep"), os.listxattr("deep/a"))' >> $out/state
        grep -r . --exclude quiet >> $out/state
        eval "$DEED"
    """)
"#;

fn project() -> Project {
    let project = Project::defined(STAGE).with_path("/usr/bin");
    project.sh(
        "mkdir -p s/deep/er; cd s; echo q > quiet; echo aaa > deep/a; echo b > deep/er/b; ln -s deep/a link",
    );
    project
}

fn build(project: &Project, serial: usize, deed: &str, flags: &[&str]) -> Report {
    project.write("s/serial", &format!("{serial:04}"));
    project.realize(&[&["--set", &format!("deed={deed}")], flags].concat())
}

#[test]
fn nothing_that_a_script_does_to_its_source_reaches_the_next_run() {
    let deeds = [
        "echo bbb > deep/a; touch -r quiet deep/a",
        "python3 -c 'import mmap; f = open(\"deep/a\", \"r+b\"); m = mmap.mmap(f.fileno(), 0); m[0] = m[0] + 1'",
        "chmod +x deep/a; chmod 500 deep/er; mkdir -p new/locked; chmod 0 new/locked new",
        "ln deep/a twin; mkfifo pipe; echo object > deep/er/b.o",
        "mv deep/a swap; mv deep/er/b deep/a; mv swap deep/er/b",
        "rm -r deep link; echo file > deep; mkdir link",
        "mv deep elsewhere; ln -s elsewhere deep; ln -sfn quiet link",
        "python3 -c 'import os; [os.setxattr(it, \"user.left\", b\"1\") for it in (\"deep\", \"deep/a\")]' || true",
        "touch . deep deep/er/b; chmod 0 .",
        "",
    ];
    for project in [project(), project().with_store_in_memory()] {
        let fresh = build(&project, 9999, "", &[]).text("state");
        for (serial, deed) in deeds.into_iter().enumerate() {
            let state = build(&project, serial, deed, &[]).text("state");
            assert_eq!(state, fresh.replace("9999", &format!("{serial:04}")), "before {deed}");
        }
    }
}

#[test]
fn an_edit_changes_the_copy_and_leaves_the_other_files_where_they_are() {
    let project = project();
    build(&project, 0, "", &[]);
    let edits = [
        "echo bbb > deep/a",
        "chmod +x deep/a",
        "rm -r deep/er; echo file > deep/er",
        "rm link deep/er; mkdir link deep/er; touch link/a deep/er/b",
    ];
    let mut stamps = Vec::new();
    for (serial, edit) in edits.into_iter().enumerate() {
        project.within("s").sh(edit);
        let state = build(&project, serial, "", &[]).text("state");
        stamps.push(project.sh(r#"stat -c '%i %z' "$ENGINE_STORE"/spares/*/quiet"#));
        assert_eq!(state, build(&project, serial, "", &["--rebuild", "app"]).text("state"), "{edit}");
    }
    assert!(stamps.iter().all(|it| *it == stamps[0]), "{stamps:?}");
}

#[test]
fn a_copy_is_kept_from_the_second_run_on_and_may_be_damaged_or_collected() {
    let (project, spares) = (project(), r#"find "$ENGINE_STORE" -path '*/spares/*' -name quiet | wc -l"#);
    let fresh = build(&project, 0, "", &[]).text("state");
    assert_eq!(project.sh(spares), "0");
    let harms = ["true", "echo xyz > deep/a; touch -r quiet deep/a", "rm -r deep", "rm -r $PWD; touch $PWD"];
    for (round, harm) in harms.into_iter().enumerate() {
        assert_eq!(build(&project, 0, &format!("# {round}"), &[]).text("state"), fresh);
        assert_eq!(project.sh(spares), "1");
        project.sh(&format!(r#"cd "$ENGINE_STORE"/spares/*; {harm}"#));
    }
    assert_eq!(build(&project, 0, "# last", &[]).text("state"), fresh);
    project.engine(&["store", "check"]).expect(0);
    project.engine(&["gc"]).expect(0);
    assert_eq!(project.sh(spares), "0");
}
