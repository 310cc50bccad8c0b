//! Libraries of pinned packages: which are left to their package, and what the SBOM says of the others.
//!
//! The packages are small stand-ins with the layout of the real ones. `examples::pytorch_ops` has the real PyTorch.

use serde_json::{Value, json};

use super::repair::{bundled, call, define, dynamic};
use super::{HEAD, Wheel, package};
use crate::pinned::channel::{Channel, PLATFORM};
use crate::support::NOTHING;

/// Wheels in `../links`. `torch` has OpenMP's runtime from `threads`, and `front` depends on `back`.
const PACKAGES: &str = r#"
    mkdir ../links; cd "$(mktemp -dp ..)"
    pack() {
        name=$1 library=$2 requires=$3; shift 3
        mkdir -p $name/lib $name-1.dist-info; touch $name/__init__.py
        echo "int $library(void) { static int calls; return ++calls; }" | cc -xc - -xnone -shared -fPIC -o $name/lib/lib$library.so "$@"
        printf "Metadata-Version: 2.4\nName: $name\nVersion: 1\nLicense-Expression: MIT\n$requires" > $name-1.dist-info/METADATA
        printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > $name-1.dist-info/WHEEL
        find $name $name-1.dist-info -type f -printf '%p,,\n' > record; mv record $name-1.dist-info/RECORD
        zip -qrD ../links/$name-1-py3-none-any.whl $name $name-1.dist-info
    }
    pack threads gomp ''
    pack torch engine_of_torch '' -Wl,--no-as-needed -Lthreads/lib -lgomp -Wl,-rpath,'$ORIGIN/../../threads/lib'
    pack back back ''
    pack front front 'Requires-Dist: back\n'
    pack stranger stranger ''
"#;

#[test]
fn a_dependencys_library_and_a_frameworks_are_theirs_to_load() {
    let project = package("dependencies = ['front', 'stranger; os_name == \"nt\"']");
    let project = project
        .with_variable("PIP_NO_INDEX", "1")
        .with_variable("PIP_FIND_LINKS", project.root().join("links"));
    project.sh(PACKAGES);
    project.sh("cd ../links; PIP_NO_INDEX= python3 -m pip download -q --no-deps patchelf==0.19.3.0");
    define(
        &project,
        r#"
        python = pinned_tools("python", pypi = ["threads", "torch", "front", "stranger"])
        native = stage("native", """
        library own 'back() + stranger() + engine_of_torch() + gomp()' -lback -lstranger -lengine_of_torch -lgomp \\
        $(printf -- '-L%s ' /engine/python/lib/*/site-packages/{back,stranger,torch,threads}/lib)
        """, tools = [python])
        default = wheel("wheel", {"ops": [source("ops"), pick(native, "lib")]}, sbom = True, external = option("external", []))
        "#,
    );
    let wheel = Wheel::of(&project);
    assert_eq!(bundled(&wheel), ["libstranger"]);
    let again = project.realize(&[]);
    assert_eq!(again.built(), NOTHING);
    assert!(
        again.stderr.contains("needs PyTorch for libengine_of_torch.so")
            && again.stderr.contains("add `torch`"),
        "{}",
        again.stderr
    );
    assert!(dynamic(&project, &wheel, "ops/libown.so.1").contains("$ORIGIN/../torch/lib"));
    let bom: Value = serde_json::from_str(&wheel.text("engine.cdx.json")).unwrap();
    assert_eq!(bom["components"][0]["purl"], "pkg:pypi/stranger@1");
    assert_eq!(bom["components"][0]["licenses"], json!([{"expression": "MIT"}]));

    project
        .with_variable("WHEEL", &wheel.path)
        .sh(r#"python3 -m pip install -q --target ../site "$WHEEL" torch threads"#);
    let user = project.within("../site").with_variable("PYTHONPATH", project.root().join("site"));
    let code =
        "from ctypes import CDLL; CDLL('back/lib/libback.so').back(); print(CDLL('ops/libown.so').own())";
    assert_eq!(user.sh(&format!(r#"python3 -c "{code}""#)), "5");

    assert!(!project.realize(&["--set", "external=libengine_of_torch.so"]).stderr.contains("warning"));
    project.write_bytes("pyproject.toml", format!("{HEAD}dependencies = ['torch']"));
    assert!(!project.realize(&[]).stderr.contains("warning"));
    assert_eq!(bundled(&Wheel::of(&project)), ["libback", "libstranger"]);
}

#[test]
fn condas_libraries_are_seen_by_the_hosts_compiler_and_known_by_their_package() {
    let channel = Channel::new();
    let library = |name: &str| {
        format!(
            "mkdir -p lib include; echo 'int {name}(void);' > include/{name}.h
                 echo 'int {name}(void) {{ return 1; }}' | cc -xc - -shared -o lib/lib{name}.so"
        )
    };
    let described = |name: &str| {
        format!(
            "{}; site=lib/python3.9/site-packages; mkdir -p $site/{name}-1.dist-info
                 echo 'Name: {name}' > $site/{name}-1.dist-info/METADATA",
            library(name)
        )
    };
    channel.publish(
        "plain",
        "2.5",
        json!({"license": "MIT OR Zlib"}),
        &(library("plain") + "; echo '#error' > include/stdio.h"),
    );
    channel.publish("bound", "1", json!({}), &described("bound"));
    // As in conda's PyTorch, the library is another package's, and only a link lies in site-packages.
    channel.publish("libcore", "1", json!({}), &library("core"));
    let linked =
        described("torch") + "; mkdir -p $site/torch/lib; ln -s ../../../../libcore.so $site/torch/lib";
    channel.publish("pytorch", "1", json!({"depends": ["libcore"]}), &linked);
    channel.publish("program", "1", json!({"depends": ["plain"]}), "mkdir bin; touch bin/program");
    let project = &channel.project;
    project.write_bytes("pyproject.toml", format!("{HEAD}dependencies = ['bound']"));
    project.write("ops/__init__.py", "");
    define(
        project,
        r#"
        kit = pinned_tools("kit", conda = option("conda", ["plain", "bound", "pytorch"]))
        native = stage("native", """
        printf '#include <%s.h>\\n' stdio plain > main.c; echo 'int main() { return !plain(); }' >> main.c; cc main.c -lplain; ./a.out
        library own 'plain()' -lplain; library more 'bound() + core()' -lbound -lcore
        """, tools = [kit])
        default = wheel("wheel", {"ops": [source("ops"), pick(native, "lib")]}, sbom = True)
        "#,
    );
    let wheel = Wheel::of(project);
    assert_eq!(bundled(&wheel), ["libplain"]);
    let bom: Value = serde_json::from_str(&wheel.text("engine.cdx.json")).unwrap();
    let url = format!("pkg:conda/plain@2.5?build=0&channel=conda-forge&subdir={PLATFORM}&type=conda");
    assert_eq!(
        (&bom["components"][0]["purl"], &bom["components"][0]["version"]),
        (&json!(url), &json!("2.5"))
    );
    assert_eq!(bom["components"][0]["licenses"], json!([{"expression": "MIT OR Zlib"}]));
    assert_eq!(call(&wheel.install(project), "libown.so", "own"), "1");

    // An earlier release's store knows no licence.
    project.sh(r#"rm -r "$ENGINE_STORE"/records/conda-licence-1"#);
    assert_eq!(project.realize(&["--rebuild", "wheel"]).path().join(&wheel.name), wheel.path);
    // What a program brings along is not for linking.
    project.engine(&["realize", "--set", "conda=program"]).expect(1).saying(&["plain.h"]);
}

#[test]
fn a_runtime_that_a_framework_takes_from_the_system_is_bundled() {
    let project = package("");
    define(
        &project,
        r#"
        openmp = host_tools("cc", libraries = [":libgomp.so.1"])
        script = """
        echo 'int omp_get_max_threads(void); int %s(void) { return omp_get_max_threads(); }' |
            cc -xc - -xnone -shared -fPIC -Wl,--no-as-needed -l:libgomp.so.1 -o $out/%s
        """
        paddle = derivation("paddle", tools = [openmp], script = script % ("theirs", "libpaddle.so"))
        own = derivation("own", tools = [openmp], inputs = {"P": paddle}, script = script % ("own", "libown.so -L$P -lpaddle"))
        default = wheel("wheel", {"ops": [source("ops"), own]})
        "#,
    );
    assert_eq!(bundled(&Wheel::of(&project)), ["libgomp"]);
}
