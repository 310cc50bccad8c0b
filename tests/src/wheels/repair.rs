//! Repair: which libraries are bundled, and that the installed wheel finds them.

use std::env::consts::ARCH;

use super::{Wheel, agrees_with_auditwheel, package};
use crate::support::{NOTHING, Project};

/// `library NAME VALUE [FLAGS]` makes libNAME.so.1 behind its usual links, with a function NAME.
const HEAD: &str = r#"
cc = host_tools("cc")
def stage(name, script, tools = [], **more):
    return derivation(name, tools = [cc] + tools, script = """
        library() {
            mkdir -p $out/lib
            echo "int $1(void) { return $2; }" | cc -w -g -shared -fPIC -xc - -xnone -Wl,-soname,lib$1.so.1 -o $out/lib/lib$1.so.1.2 "${@:3}"
            ln -s lib$1.so.1.2 $out/lib/lib$1.so.1; ln -s lib$1.so.1 $out/lib/lib$1.so
        }
    """ + script, **more)
"#;

pub(super) fn define(project: &Project, text: &str) {
    let lines: String = text.lines().map(|line| format!("{}\n", line.trim_start())).collect();
    project.write_bytes("engine.star", format!("{HEAD}{lines}"));
}

/// The names of the bundled libraries, less their folder and their hash.
pub(super) fn bundled(wheel: &Wheel) -> Vec<String> {
    let names = wheel.names();
    let leaves = names.iter().filter_map(|name| name.strip_prefix("ops.libs/"));
    leaves.map(|leaf| leaf.split('-').next().unwrap().to_owned()).collect()
}

/// A file's needed libraries and run path.
pub(super) fn dynamic(project: &Project, wheel: &Wheel, name: &str) -> String {
    let script = format!(r#"python3 -m zipfile -e "$WHEEL" ../unpacked; readelf -dW ../unpacked/{name}"#);
    project.with_variable("WHEEL", &wheel.path).sh(&script)
}

pub(super) fn call(user: &Project, library: &str, function: &str) -> String {
    user.sh(&format!(
        r#"python -c "import ctypes, ops; print(ctypes.CDLL(ops.__path__[0] + '/{library}').{function}())""#
    ))
}

#[test]
fn libraries_are_followed_bundled_once_and_keyed() {
    let project = package("");
    project.write("notes/a.txt", "one");
    project.write_bytes("value", "40");
    project.sh(r#"mkdir -p ../sdk/lib64 ../sdk/lib64/stubs; cd ../sdk/lib64
        echo 'int kit(void) { return 100; }' | cc -shared -fPIC -xc - -o libkit.so
        echo 'int kit(void) { return 0; }' | cc -shared -fPIC -xc - -o stubs/libkit.so"#);
    define(
        &project,
        &r#"
        kit = sdk("kit", search = ["KIT"])
        deep = stage("deep", "library deep $(cat value)", src = source("value"))
        vendor = stage("vendor", "library answer 'deep() + 2' -L$D/lib -ldeep; library unused 0", inputs = {"D": deep})
        native = stage("native", """
        library own 'answer() + kit()' -L$V/lib -lanswer KIT/lib64/libkit.so -Wl,-rpath,$V/lib:/build
        mkdir $out/bin; echo 'int main() { return own() != answer() + 100; }' > main.c
        cc -w main.c -L$out/lib -L$V/lib -lown -lanswer -Wl,--allow-shlib-undefined -o $out/bin/tool
        """, inputs = {"V": vendor, "NOTES": source("notes")}, tools = [kit])
        default = wheel("wheel", strip = option("strip", False), contents = {
        "ops": [source("ops"), pick(native, "lib/libown.so.1.2")],
        "ops-1.0.data/scripts": pick(native, "bin"),
        "ops-1.0.data/data/libexec": pick(native, "bin"),
        })
        "#
        .replace("KIT", project.root().join("sdk").to_str().unwrap()),
    );
    project.engine(&["realize", "--offline"]).expect(1).saying(&["patchelf", "PIP_FIND_LINKS"]);
    let wheel = Wheel::of(&project);
    assert_eq!(bundled(&wheel), ["libanswer", "libdeep", "libkit"]);
    agrees_with_auditwheel(&project, &wheel.path);
    let own = dynamic(&project, &wheel, "ops/libown.so.1.2");
    assert!(own.contains("[$ORIGIN/../ops.libs]") && !own.contains("/engine"), "{own}");

    project.write("notes/a.txt", "two");
    assert_eq!(project.realize(&[]).built(), ["native"]);
    let other = project.elsewhere("other");
    assert_eq!(other.realize(&["-j1"]).field("digest"), project.realize(&[]).field("digest"));

    // Only the deepest library changes, which the stage that made the contents never saw.
    project.write_bytes("value", "50");
    assert_eq!(project.realize(&["--offline"]).built(), ["deep", "vendor", "wheel"]);
    assert_eq!(project.realize(&[]).built(), NOTHING);
    let changed = Wheel::of(&project);
    let answer = |wheel: &Wheel| wheel.names().into_iter().find(|name| name.contains("libanswer")).unwrap();
    assert_ne!(answer(&changed), answer(&wheel));

    let report = project.realize(&["--set", "strip=true"]);
    let stripped = Wheel { path: report.path().join(&wheel.name), name: wheel.name.clone() };
    let user = stripped.install(&project);
    project.sh("rm -r ../sdk");
    assert_eq!(call(&user, "libown.so.1.2", "own"), "152");
    user.sh("tool; ../venv/libexec/tool");
    let sections = user.sh("readelf -SW ../venv/lib/*/site-packages/ops{,.libs}/*.so* 2>&1");
    assert!(sections.contains(".dynsym") && !sections.contains("Warning"), "{sections}");
    assert!(!sections.contains(".debug_") && !sections.contains(".symtab"), "{sections}");
}

#[test]
fn what_is_held_external_or_the_drivers_is_not_bundled() {
    let project = package("");
    define(
        &project,
        r#"
        vendor = stage("vendor", "library held 7; library cublas 0; library cuda 0")
        native = stage("native", """
        library own 'held()' -L$V/lib -lheld -Wl,-rpath,$V/lib
        library gpu 'cublas() + cuda()' -L$V/lib -lcublas -lcuda -Wl,-rpath,$V/lib:'$ORIGIN/../nvidia/cublas/lib'
        """, inputs = {"V": vendor})
        default = wheel("wheel", external = ["libcublas.so*"], contents = {
        "ops": [source("ops"), pick(native, "lib", include = ["*.1.2"])],
        "ops/lib": pick(vendor, "lib", include = ["libheld*"]),
        })
        "#,
    );
    // No name changes and no run path grows, so nothing is fetched.
    project.realize(&["--offline"]);
    let wheel = Wheel::of(&project);
    assert_eq!(bundled(&wheel), NOTHING);
    assert!(wheel.name.contains("manylinux"), "{}", wheel.name);
    let gpu = dynamic(&project, &wheel, "ops/libgpu.so.1.2");
    for kept in ["[libcublas.so.1]", "[libcuda.so.1]", "[$ORIGIN/../nvidia/cublas/lib]"] {
        assert!(gpu.contains(kept), "{gpu}");
    }
    assert_eq!(call(&wheel.install(&project), "libown.so.1.2", "own"), "7");
}

#[test]
fn a_library_that_is_nowhere_or_in_two_places_is_an_error() {
    let project = package("");
    let with = |script: &str, inputs: &str, arguments: &str| {
        define(
            &project,
            &format!(
                r#"
                one, two = [stage("v%d" % n, "library twin %d" % n) for n in [1, 2]]
                native = stage("native", "{script}", inputs = {{{inputs}}})
                default = wheel("wheel", {{"ops": pick(native, "lib/libown.so.1.2")}}, {arguments})
                "#
            ),
        );
    };
    let lost = "library lost 1; library mid 'lost()' -L$out/lib -llost; library own 'mid()' -L$out/lib -lmid; rm $out/lib/liblost*";
    with(lost, "", "");
    project
        .refused(1, &["ops/libown.so.1.2 needs", "libmid.so.1, which needs liblost.so.1", "\"liblost.so*\""]);
    with(lost, "", "external = ['lib[']");
    project.refused(2, &["\"lib[\"", "`external`"]);

    let both = "'A': one, 'B': two";
    with("library own 'twin()' -L$B/lib -ltwin", both, "");
    project.refused(1, &["/engine/v1/lib/libtwin.so.1", "/engine/v2/lib/libtwin.so.1", "-rpath"]);
    with("library own 'twin()' -L$B/lib -ltwin -Wl,-rpath,$B/lib", both, "");
    project.realize(&[]);
    assert!(project.engine(&["log", "wheel"]).stdout.contains("bundled /engine/v2/lib/libtwin.so.1 as"));
}

#[test]
fn the_tag_is_the_one_that_auditwheel_gives() {
    let project = package("");
    let mut names = Vec::new();
    for (compiler, code) in [
        ("cc -xc", "int f(void) { return 1; }"),
        ("cc -xc", "#include <sys/random.h>\nint f(void *p) { return getrandom(p, 1, 0); }"),
        ("cc -xc", "int __issignaling(double); int f(double x) { return __issignaling(x); }"),
        (
            "c++ -xc++",
            "#include <sstream>\nstd::string f(int n) { std::ostringstream s; s << n; return s.str(); }",
        ),
    ] {
        project.write("code", code);
        project.sh(&format!("{compiler} code -shared -fPIC -Wl,--no-as-needed -lm -o ops/libk.so"));
        let wheel = Wheel::of(&project);
        agrees_with_auditwheel(&project, &wheel.path);
        names.push(wheel.name);
    }
    names.dedup();
    assert_eq!(names.len(), 4, "{names:?}");
    if ARCH == "x86_64" {
        project.sh("echo 'int f;' | cc -xc - -shared -Wl,-z,x86-64-v3 -o ops/libk.so");
        assert!(project.realize(&[]).stderr.contains("ops/libk.so needs an x86-64-v3 processor"));
        assert_eq!(Wheel::of(&project).name, "ops-1.0-py3-none-linux_x86_64.whl");
    }
}

#[test]
fn a_back_ends_wheel_is_repaired_and_packed_again() {
    let project = package("");
    define(
        &project,
        r#"
        built = stage("built", """
        library made 5; library python3 0; mv $out/lib $out/libraries
        library own 'made()' -L$out/libraries -lmade -Wl,--no-as-needed -lpython3 -Wl,-rpath,/build/temp
        mkdir -p w/ops w/ops-1.0.dist-info w/ops-1.0.data/scripts; cd w
        mv $out/lib/libown.so.1.2 ops/libown.so; touch ops/__init__.py
        printf '#!/engine/py/bin/python3.11\\nprint(6)\\n' | tee ops/run > ops-1.0.data/scripts/run
        chmod +x ops-1.0.data/scripts/run
        printf 'Metadata-Version: 2.1\\nName: ops\\nVersion: 1.0\\n' > ops-1.0.dist-info/METADATA
        printf 'Wheel-Version: 1.0\\r\\nRoot-Is-Purelib: true\\r\\nBuild: 3\\r\\nTag: py3-none-any\\r\\n\\r\\n' > ops-1.0.dist-info/WHEEL
        echo stale > ops-1.0.dist-info/RECORD
        python3 -m zipfile -c $out/ops-1.0-3-py2.py3-none-any.whl %s
        """ % option("order", "ops ops-1.0.data ops-1.0.dist-info"), tools = [host_tools("python3")])
        default = repair_wheel("wheel", built)
        empty = repair_wheel("empty", pick(built, "libraries"))
        "#,
    );
    let wheel = Wheel::of(&project);
    let platform = wheel.name.strip_prefix("ops-1.0-3-py2.py3-none-").unwrap().trim_end_matches(".whl");
    let tags = format!("Tag: py2-none-{platform}\nTag: py3-none-{platform}\n");
    assert_eq!(wheel.text("/WHEEL"), format!("Wheel-Version: 1.0\nBuild: 3\nRoot-Is-Purelib: false\n{tags}"));
    assert_eq!(bundled(&wheel), ["libmade"]);
    assert_eq!(wheel.text("ops/run"), "#!/usr/bin/env python3\nprint(6)\n");
    assert_eq!(wheel.text("/RECORD").lines().count(), wheel.names().len());
    agrees_with_auditwheel(&project, &wheel.path);
    let user = wheel.install(&project);
    assert_eq!((call(&user, "libown.so", "own"), user.sh("run")), ("5".into(), "6".into()));

    let shuffled = project.realize(&["--set", "order=ops-1.0.dist-info ops-1.0.data ops"]);
    assert_eq!(shuffled.built(), ["built", "wheel"]);
    assert_eq!(shuffled.path().join(&wheel.name), wheel.path);
    project.engine(&["realize", "empty"]).expect(1).saying(&["one .whl file", "none"]);
    project.sh("sed -i 's/Wheel-Version: 1.0/Wheel-Version: 2.0/' engine.star");
    project.refused(1, &["Wheel-Version is `2.0`", "newer engine"]);
}
