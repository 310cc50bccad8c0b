//! From `pyproject.toml` to `.dist-info`.

use super::{Wheel, define, package};

const FULL: &str = r#"
    [project]
    name = "My.Ops--Kit"
    version = "v1.0-RC1"
    description = "Opérations"
    readme = "README.MD"
    requires-python = ">=3.9"
    license = "mit or (apache-2.0 with llvm-exception and licenseref-Own)"
    authors = [{name = "Ann"}, {name = "B. Ob", email = "b@example.org"}, {email = "c@example.org"}]
    maintainers = [{name = "Dee", email = "d@example.org"}]
    keywords = ["fast ops", "gpu"]
    classifiers = ["Typing :: Typed"]
    dependencies = ["numpy>=1.20; python_version >= '3.9'", "k[x] @ https://example.org/k;1.zip"]
    [project.optional-dependencies]
    Fast_GPU = ["a", "b; os_name == 'nt' or os_name == 'posix'"]
    none = []
    [project.urls]
    "Bug Tracker" = "https://example.org/bugs"
    [project.scripts]
    ops = "ops.cli:App.main"
    [project.gui-scripts]
    ops-gui = "ops:gui"
    [project.entry-points."ops.plugins"]
    first = "ops.first"
"#;

#[test]
fn every_field_has_its_header() {
    let project = package("");
    project.write("pyproject.toml", FULL);
    project.write("README.MD", "# Ops\n\nName: not a header\n");
    let wheel = Wheel::of(&project);
    assert_eq!(wheel.name, "my_ops_kit-1.0rc1-py3-none-any.whl");
    insta::assert_snapshot!(wheel.text("my_ops_kit-1.0rc1.dist-info/METADATA"), @r#"
    Metadata-Version: 2.4
    Name: My.Ops--Kit
    Version: 1.0rc1
    Summary: Opérations
    Keywords: fast ops,gpu
    Author: Ann
    Author-email: "B. Ob" <b@example.org>, c@example.org
    Maintainer-email: Dee <d@example.org>
    License-Expression: MIT OR (Apache-2.0 WITH LLVM-exception AND LicenseRef-Own)
    Classifier: Typing :: Typed
    Project-URL: Bug Tracker, https://example.org/bugs
    Requires-Python: >=3.9
    Requires-Dist: numpy>=1.20 ; python_version >= '3.9'
    Requires-Dist: k[x] @ https://example.org/k;1.zip
    Provides-Extra: fast-gpu
    Requires-Dist: a ; extra == "fast-gpu"
    Requires-Dist: b ; (os_name == 'nt' or os_name == 'posix') and extra == "fast-gpu"
    Provides-Extra: none
    Description-Content-Type: text/markdown

    # Ops

    Name: not a header
    "#);
    insta::assert_snapshot!(wheel.text("/entry_points.txt"), @r"
    [console_scripts]
    ops = ops.cli:App.main

    [gui_scripts]
    ops-gui = ops:gui

    [ops.plugins]
    first = ops.first
    ");
}

#[test]
fn import_names_raise_the_metadata_version() {
    let project = package("import-names = ['ops', '_ops ; private']\nimport-namespaces = ['ns']");
    let wheel = Wheel::of(&project);
    assert_eq!(wheel.headers("Metadata-Version"), ["2.5"]);
    assert_eq!(wheel.headers("Import-Name"), ["ops", "_ops ; private"]);
    assert_eq!(wheel.headers("Import-Namespace"), ["ns"]);
}

#[test]
fn licence_files_keep_their_paths_and_bytes() {
    let cases: [(&str, &[&str]); 4] = [
        ("", &["COPYING", "LICENSE.txt"]),
        ("license-files = []", &[]),
        (
            "license-files = ['third party/**/LICEN?E', 'COPYING', 'COPY*']",
            &["COPYING", "third party/z/LICENSE"],
        ),
        ("license = {file = './terms'}", &["COPYING", "LICENSE.txt", "terms"]),
    ];
    for (lines, expected) in cases {
        let project = package(lines);
        for name in ["COPYING", "LICENSE.txt", "LICENSE.txt~", "terms", "third party/z/LICENSE"] {
            project.write(name, &format!("{name}\r\n"));
        }
        let wheel = Wheel::of(&project);
        assert_eq!(wheel.headers("License-File"), expected, "{lines}");
        assert_eq!(wheel.names().iter().filter(|name| name.contains("/licenses/")).count(), expected.len());
        for name in expected {
            assert_eq!(wheel.text(&format!(".dist-info/licenses/{name}")), format!("{name}\r\n"));
        }
    }
}

#[test]
fn deprecated_licence_names_are_still_valid() {
    for name in ["GPL-3.0", "GPL-2.0+", "LGPL-2.1-or-later", "GFDL-1.3-only"] {
        assert_eq!(Wheel::of(&package(&format!("license = '{name}'"))).headers("License-Expression"), [name]);
    }
}

#[test]
fn a_licence_text_stays_in_its_header() {
    let project = package(
        r#"license = {text = "Mine\n\nRequires-Dist: a\rRequires-Dist: b"}
                             dependencies = ["real"]"#,
    );
    project.write_bytes("METADATA", Wheel::of(&project).text("/METADATA"));
    let code = "import email; m = email.message_from_file(open('METADATA')); print(m.get_all('Requires-Dist'), len(m['License'].split()))";
    assert_eq!(project.sh(&format!("python3 -c \"{code}\"")), "['real'] 5");
}

#[test]
fn the_definition_fills_the_dynamic_fields() {
    let project = package("");
    project.write("meta/pyproject.toml", "[project]\nname = 'ops'\ndynamic = ['version', 'dependencies']\n");
    define(
        &project,
        "project = 'meta', version = option('v', '1!2.0+CU-12'), requires = option('needs', ['torch==2.4.*'])",
    );
    let wheel = Wheel::of(&project);
    assert_eq!(wheel.name, "ops-1!2.0+cu.12-py3-none-any.whl");
    assert_eq!(wheel.headers("Version"), ["1!2.0+cu.12"]);
    assert_eq!(wheel.headers("Requires-Dist"), ["torch==2.4.*"]);
    assert_eq!(project.realize(&["--set", "v=3"]).names(), ["ops-3-py3-none-any.whl"]);
    assert_eq!(project.realize(&["--set", "needs=numpy"]).built(), ["wheel"]);
}

#[test]
fn dependencies_may_be_both_written_and_dynamic() {
    let project = package("dependencies = ['torch', 'packaging']\ndynamic = ['dependencies']");
    define(&project, "requires = ['torch==2.4.*']");
    assert_eq!(Wheel::of(&project).headers("Requires-Dist"), ["torch", "packaging", "torch==2.4.*"]);
}

#[test]
fn what_pypi_would_refuse_or_is_only_a_pointer_is_reported() {
    let project = package(&format!(
        "urls = {{{} = 'https://example.org'}}\nscripts = {{'c++filter' = 'ops:main'}}",
        "x".repeat(33)
    ));
    let pointer =
        format!("version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize 12345\n", "0".repeat(64));
    project.write("ops/weights.bin", &pointer);
    project.engine(&["realize"]).expect(0).saying(&[
        "over 32 characters",
        "\"c++filter\"",
        "LFS pointers in the place of ops/weights.bin",
    ]);
    let plain = package(&format!(
        "urls = {{{} = 'https://example.org'}}\nscripts = {{'é.x-y_1' = 'ops:main'}}",
        "x".repeat(32)
    ));
    assert!(!plain.realize(&[]).stderr.contains("warning"));
}

#[test]
fn a_back_ends_file_name_is_normalised() {
    let project = package("");
    project.sh(
        r#"mkdir -p made w/My.Ops-1.0RC1.{dist-info,data/scripts}; cd w; echo '#!/bin/sh' > My.Ops-1.0RC1.data/scripts/run
        chmod +x My.Ops-1.0RC1.data/scripts/run
        printf 'Metadata-Version: 2.1\nName: My.Ops\nVersion: 1.0rc1\n' > My.Ops-1.0RC1.dist-info/METADATA
        echo 'Wheel-Version: 1.0' > My.Ops-1.0RC1.dist-info/WHEEL; zip -qr ../made/My.Ops-1.0RC1-py3-none-any.whl *"#,
    );
    project.define("default = repair_wheel('wheel', source('made'))");
    let wheel = Wheel::of(&project);
    assert_eq!(wheel.name, "my_ops-1.0rc1-py3-none-any.whl");
    assert!(wheel.names().iter().all(|name| name.starts_with("my_ops-1.0rc1.d")), "{:?}", wheel.names());
    wheel.install(&project).sh("run");
}
