//! A wheel's files: merging, `RECORD`, installing, and the same bytes everywhere.

use super::{HEAD, Wheel, package};
use crate::support::NOTHING;

/// Reads the wheel with Python's own zip and CSV readers, and prints how many files `RECORD` vouches for.
const CHECK_RECORD: &str = r#"
    import base64, csv, hashlib, sys, zipfile
    wheel = zipfile.ZipFile(sys.argv[1])
    record = "ops-1.0.dist-info/RECORD"
    rows = list(csv.reader(wheel.read(record).decode().splitlines()))
    assert [row[0] for row in rows] == wheel.namelist(), rows
    assert rows.pop() == [record, "", ""]
    for name, digest, size in rows:
        data = wheel.read(name)
        real = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
        assert (digest, int(size)) == ("sha256=" + real, len(data)), name
    print(len(rows))
"#;

#[test]
fn record_vouches_for_every_file() {
    let project = package("scripts.ops = 'ops:main'");
    project.write("LICENSE", "terms");
    project.write("ops/a, \"b\" é.txt", "odd name");
    project.write("ops/empty", "");
    project.write_bytes("ops/large", "0123456789abcdef".repeat(32 << 10));
    project.write("check.py", CHECK_RECORD);
    let wheel = Wheel::of(&project);
    assert_eq!(project.with_variable("WHEEL", &wheel.path).sh(r#"python3 check.py "$WHEEL" "#), "8");
}

#[test]
fn pip_installs_it_and_its_commands_run() {
    let project = package(
        "authors = [{name = 'Zoë, Jr.', email = 'z@example.org'}]
         optional-dependencies.Fast_GPU = ['absent; os_name == \"posix\" or os_name == \"nt\"']
         scripts.ops-run = 'ops:main'
         gui-scripts.ops-gui = 'ops:main'
         entry-points.'ops.plugins'.first = 'ops'",
    );
    project.write_program("ops/tool.sh", "#!/bin/sh\necho tool\n");
    project.write_program("bin/plain", "#!python\nimport ops; print('plain')\n");
    project.define("default = wheel('wheel', {'ops': source('ops'), 'ops-1.0.data/scripts': source('bin')})");
    project.write(
        "show.py",
        "
        import email.utils, importlib.metadata
        found = importlib.metadata.distribution('ops')
        print(email.utils.getaddresses([found.metadata['Author-email']]))
        print([point.load().__name__ for point in found.entry_points if point.group == 'ops.plugins'])
        ",
    );
    let user = Wheel::of(&project).install(&project);
    let said = user
        .sh("ops-run; ops-gui; plain; ../venv/lib/*/site-packages/ops/tool.sh; python ../project/show.py");
    assert_eq!(said, "hello\nhello\nplain\ntool\n[('Zoë, Jr.', 'z@example.org')]\n['ops']");
    assert_eq!(user.sh("pip --isolated uninstall -qy ops; find ../venv -name 'ops*' -o -name plain"), "");
}

#[test]
fn trees_merge_and_links_become_copies() {
    let project = package("");
    project.write("ops/__pycache__/old.pyc", "");
    project.write("single.py", "N = 1\n");
    project.define(
        r#"
        made = derivation("made", src = source("ops"), script = """
            cp __init__.py $out; cd $out; mkdir lib empty; echo data > lib/k.1; ln -s k.1 lib/k; ln -s lib lib64
        """)
        default = wheel("wheel", {"./ops/": [source("ops"), made], ".": source("single.py"), "one": pick(made, "lib/k.1")})
        "#,
    );
    let wheel = Wheel::of(&project);
    let files = "one/k.1 ops/__init__.py ops/lib/k ops/lib/k.1 ops/lib64/k ops/lib64/k.1 single.py";
    let about = "ops-1.0.dist-info/METADATA ops-1.0.dist-info/WHEEL ops-1.0.dist-info/RECORD";
    assert_eq!(wheel.names().join(" "), format!("{files} {about}"));
    assert_eq!(wheel.text("lib64/k"), "data\n");
}

#[test]
fn another_folder_and_store_give_the_same_bytes() {
    let project = package("readme = 'README.md'\nlicense-files = ['LICENSE*']");
    for name in ["README.md", "LICENSE-b", "LICENSE-a", "ops/z.py", "ops/sub/a.py"] {
        project.write(name, &format!("{name}\n"));
    }
    let other = project.elsewhere("another café");
    other.sh(r"sed -i 's/$/\r/' pyproject.toml README.md; chmod -R g+w,o-r .; find . -exec touch -d 2001-02-03 {} +");
    let other = other.with_variable("TZ", "Asia/Tokyo").with_variable("SOURCE_DATE_EPOCH", "1700000000");
    let [here, there] = [&project, &other].map(|project| Wheel::of(project).path);
    assert_ne!(here, there);
    assert_eq!(std::fs::read(here).unwrap(), std::fs::read(there).unwrap());
}

#[test]
fn it_is_rebuilt_exactly_when_what_it_holds_changes() {
    let project = package("readme = 'README.md'");
    project.write("README.md", "one");
    project.realize(&[]);
    project.write("pyproject.toml", &format!("{HEAD}readme = 'README.md' # note\n[tool.other]\nx = 1\n"));
    project.write("unrelated", "x");
    assert_eq!(project.realize(&[]).built(), NOTHING);
    for (file, member) in [("README.md", "/METADATA"), ("LICENSE", "/LICENSE"), ("ops/new.py", "/new.py")] {
        for text in ["two", "six"] {
            project.write(file, text);
            assert!(Wheel::of(&project).text(member).ends_with(text), "{file}");
        }
    }
}
