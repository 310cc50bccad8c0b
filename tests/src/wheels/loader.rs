//! Repair keeps what the loader did with the files: their other names, their run paths and their stack.

use std::env::consts::ARCH;

use super::repair::{bundled, call, define, dynamic};
use super::{Wheel, agrees_with_auditwheel, package};
use crate::support::NOTHING;

#[test]
fn a_library_with_several_names_is_stored_and_loaded_once() {
    let project = package("");
    define(
        &project,
        r#"
        made = stage("made", """
        echo 'int count; char bulk[1 << 20] = {1};' > state.c
        library next '({ extern int count; ++count; })' state.c
        ln -s lib $out/lib64; mkdir $out/other; ln -s ../lib/libnext.so $out/other/libagain.so
        """)
        default = wheel("wheel", {"ops": [source("ops"), made]})
        copies = stage("copies", """
        mkdir -p w/ops w/ops-1.0.dist-info; cd w; cp -RL $M/lib ops; cp ops/lib/libnext.so ops/lib/libapart.so
        printf 'Metadata-Version: 2.1\\nName: ops\\nVersion: 1.0\\n' > ops-1.0.dist-info/METADATA
        echo 'Wheel-Version: 1.0' > ops-1.0.dist-info/WHEEL
        python3 -m zipfile -c $out/ops-1.0-py3-none-any.whl *
        """, inputs = {"M": made}, tools = [host_tools("python3")])
        repaired = repair_wheel("repaired", copies)
        "#,
    );
    let large = |wheel: &Wheel| {
        let mut archive = wheel.archive();
        Vec::from_iter(
            wheel.names().into_iter().filter(|name| archive.by_name(name).unwrap().size() > 1 << 20),
        )
    };
    let wheel = Wheel::of(&project);
    assert_eq!(large(&wheel), ["ops/lib/libnext.so.1"]);
    let user = wheel.install(&project);
    let names = "'lib64/libnext.so.1', 'lib/libnext.so', 'lib/libnext.so.1.2', 'other/libagain.so', 'lib/libnext.so.1'";
    let code = format!(
        "import ctypes, ops; print(*[ctypes.CDLL(ops.__path__[0] + '/' + it).next() for it in [{names}]])"
    );
    assert_eq!(user.sh(&format!(r#"python -c "{code}""#)), "1 2 3 4 5");

    let report = project.realize(&["repaired"]);
    let repaired = Wheel { path: report.path().join(&wheel.name), name: wheel.name };
    assert_eq!(large(&repaired), ["ops/lib/libapart.so", "ops/lib/libnext.so.1"]);
    agrees_with_auditwheel(&project, &repaired.path);
}

#[test]
fn a_run_path_beats_a_namesake_in_the_wheel_and_a_bundled_library_keeps_its_own() {
    let project = package("");
    define(
        &project,
        r#"
        one, two = [stage("v%d" % n, "library impl %d; library far 0" % n) for n in [1, 2]]
        middle = stage("middle", "library middle 'impl()' -L$V/lib -limpl -Wl,--no-as-needed -lfar -Wl,-rpath,$V/lib:'$ORIGIN/../far'", inputs = {"V": two})
        native = stage("native", """
        library first 'impl()' -L$A/lib -limpl -Wl,-rpath,$A/lib
        library second 'middle()' -L$M/lib -lmiddle -Wl,-rpath,$M/lib
        """, inputs = {"A": one, "B": two, "M": middle})
        default = wheel("wheel", external = ["libfar.so*"], contents = {
        "ops": [source("ops"), pick(native, "lib"), pick(one, "lib", include = ["libimpl*"])],
        })
        "#,
    );
    let wheel = Wheel::of(&project);
    assert_eq!(bundled(&wheel), ["libimpl", "libmiddle"]);
    let user = wheel.install(&project);
    project.sh(r#"cp -R "$("$ENGINE" realize two --no-link)/lib" "$(echo ../venv/lib/*/site-packages)/far""#);
    assert_eq!([call(&user, "libfirst.so", "first"), call(&user, "libsecond.so", "second")], ["1", "2"]);
}

#[test]
fn a_program_keeps_the_libpython_that_its_library_loses() {
    let project = package("");
    define(
        &project,
        r#"
        native = stage("native", """
        library python3 7; library embed 'python3()' -L$out/lib -lpython3 -Wl,-rpath,$out/lib
        mkdir $out/bin; echo 'int main() { return embed() != 7; }' > main.c
        cc -w main.c -L$out/lib -lembed -Wl,-rpath,$out/lib -o $out/bin/tool
        """)
        default = wheel("wheel", {"ops": pick(native, "lib", include = ["libembed*"]), "ops-1.0.data/scripts": pick(native, "bin")})
        "#,
    );
    assert!(project.realize(&[]).stderr.contains("PYTHONHOME"));
    let wheel = Wheel::of(&project);
    assert!(!dynamic(&project, &wheel, "ops/libembed.so.1").contains("libpython"));
    wheel.install(&project).sh("tool");
}

#[test]
fn an_executable_stack_is_cleared_unless_code_runs_there_and_is_always_reported() {
    let project = package("");
    project.sh(r#"echo 'int f(void) { return 1; }' | cc -xc - -shared -Wl,-z,execstack -o ops/libneedless.so
        echo 'int apply(int (*f)(void)) { return f(); }
              int f(void) { int x = 4; int inner(void) { return x; } return apply(inner); }' |
            cc -xc - -shared -fPIC -Wl,-z,execstack -o ops/libnested.so"#);
    let wheel = Wheel::of(&project);
    let again = project.realize(&[]);
    assert_eq!(again.built(), NOTHING);
    assert!(again.stderr.contains("ops/libnested.so asks for an executable stack"), "{}", again.stderr);
    assert!(again.stderr.contains("ops/libneedless.so ask"), "{}", again.stderr);
    dynamic(&project, &wheel, "ops/libnested.so");
    let is_executable =
        |name| project.sh(&format!("readelf -lW ../unpacked/ops/{name} | grep GNU_STACK")).contains("RWE");
    assert_eq!([is_executable("libneedless.so"), is_executable("libnested.so")], [ARCH != "x86_64", true]);
}
