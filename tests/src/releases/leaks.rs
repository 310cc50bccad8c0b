//! What a machine might leak into an output.

use crate::support::Project;

#[test]
fn folders_are_listed_in_one_order_on_every_file_system() {
    let project = Project::defined(
        r#"
        SCRIPT = """
            python3 setup.py $out/module.so
            mkdir many; (cd many; seq -f 'a rather long name, to need several calls %g' 3000 -1 1 | xargs -d '\\n' touch)
            ./list > $out/listed; ls -U many | LC_ALL=C sort -c; find $IN -type f | LC_ALL=C sort -c
            rm -r many
        """
        default = derivation("a", src = source("s"), inputs = {"IN": source("s")}, tools = host_tools("cc", "python3"),
                             steps = ["list"] if option("steps", True) else False, script = SCRIPT)
        "#,
    );
    project.write("s/setup.py", "import glob, subprocess, sys\nsubprocess.check_call(['cc', '-shared', *glob.glob('*.c'), '-o', sys.argv[1]])\n");
    project.write_program("s/list", "#!/bin/sh\nls -U | xargs\n");
    ["d", "a", "e", "B", "c"]
        .iter()
        .for_each(|name| project.write(&format!("s/{name}.c"), &format!("int {name}(void) {{ return 1; }}")));
    let script = r#"
        mkdir disk tmpfs overlay low up work
        mount -t tmpfs none tmpfs
        mount -t overlay none -o userxattr,lowerdir=low,upperdir=up,workdir=work overlay ||
            { mkdir tmpfs/{up,work}; mount -t overlay none -o lowerdir=low,upperdir=tmpfs/up,workdir=tmpfs/work overlay; }
        for system in disk tmpfs overlay; do for steps in on off; do
            export ENGINE_STORE=$PWD/$system/store
            "$ENGINE" realize --set steps=$steps --out got; cat got/* | sha256sum >> sums; rm result; "$ENGINE" gc
        done; done"#;
    project.with_variable("SCRIPT", script).sh(r#"unshare -Urm bash -ec "$SCRIPT""#);
    assert_eq!(project.sh("uniq -c sums | awk '{ print $1 }'"), "6");
    assert_eq!(project.read("got/listed"), "B.c a.c c.c d.c e.c list many setup.py\n");
}

/// The `ar` here is the real one, with the default that Fedora's has.
#[test]
fn sets_bytecode_archives_and_build_ids_are_the_same_each_time() {
    let project = Project::defined(
        r#"
        default = derivation("a", tools = host_tools("dating-ar", "cc", "python3"), script = """
            echo 'print({"a", "b", "c", "d", "e", "f"})' > sets.py
            python3 sets.py > $out/order; python3 -m compileall -q -b sets.py
            echo 'char *when = __DATE__ __TIME__;' > a.c; cc -g -c a.c; cc -shared -Wl,--build-id a.c -o a.so
            dating-ar rc a.a a.o; cp sets.pyc a.so a.a $out
        """)
        "#,
    );
    project.write_program(
        "bin/dating-ar",
        "#!/bin/sh\n[ $1 != --help ] || exec echo '[U] - use actual timestamps and uids/gids (default)'\nexec /usr/bin/ar U\"$@\"\n",
    );
    project.with_path("bin").engine(&["verify"]).expect(0);
}
