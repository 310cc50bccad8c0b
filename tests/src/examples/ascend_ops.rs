//! `examples/ascend-ops`, on its stand-in toolkit and real MindSpore.

use super::{assert_reproducible, wheel};
use crate::support::{NOTHING, Project, Report};

const GIT: &str = "git -c user.name=test -c user.email=test@example.org -c protocol.file.allow=always";
const RECIPES: &str = "third_party/recipes";
const NATIVE: [&str; 3] = ["kernels", "vendor", "wheel"];

/// The example as a repository of its own, with the vendor's folder as a submodule.
fn repository() -> Project {
    let project = Project::example("ascend-ops").without_variables("ASCEND");
    project.sh(&format!("mv {RECIPES} ../recipes"));
    project.within("../recipes").commit_all();
    project.sh(&format!(r#"git init -q; {GIT} submodule -q add "$PWD/../recipes" {RECIPES}"#));
    project.commit_all();
    assert!(project.sh(&format!("git ls-files --stage {RECIPES}")).starts_with("160000"));
    project
}

fn replace(project: &Project, path: &str, old: &str, new: &str) {
    let text = project.read(path);
    assert!(text.contains(old), "{old:?} is not in {path}");
    project.write_bytes(path, text.replace(old, new));
}

/// Stops before the check, which would import MindSpore again after each change.
#[track_caller]
fn rebuilds(project: &Project, stages: &[&str]) -> Report {
    let report = project.realize(&["wheel", "--locked"]);
    assert_eq!(report.built(), stages, "{}", report.stderr);
    report
}

/// A file in the wheel, as text.
#[track_caller]
fn packed(project: &Project, report: &Report, path: &str) -> String {
    let read = "import sys, zipfile; sys.stdout.buffer.write(zipfile.ZipFile(sys.argv[1]).read(sys.argv[2]))";
    let project = project.with_variable("WHEEL", report.path().join(&report.names()[0]));
    project.sh(&format!(r#"python3 -c '{read}' "$WHEEL" {path}"#))
}

#[test]
fn without_the_toolkit_there_is_a_warning_and_a_pure_wheel() {
    let project = repository();
    let report = project.realize(&["--locked"]);
    assert!(report.stderr.contains("No Ascend toolkit was found"), "{}", report.stderr);
    assert_eq!(report.built(), ["check-pure", "commit-id", "wheel"]);
    assert_eq!(wheel(&report).0, "ascend_ops-0.3.0-py3-none-any.whl");

    project.sh("python3 -m venv --without-pip ../venv");
    project.sh("python3 -m pip --python ../venv/bin/python install --quiet --no-deps result/*.whl");
    let printed = project.sh("../venv/bin/python -c 'import ascend_ops as a; print(a.HAS_OPS, a.COMMIT)'");
    assert_eq!(printed, format!("False {}", project.sh("git rev-parse HEAD")));
}

/// One test, since each part needs the first build.
#[test]
#[ignore = "takes minutes; scripts/examples runs it"]
fn the_example_builds_runs_and_is_rebuilt_only_where_it_changed() {
    let project = repository();
    project.sh("mkdir ../home; cp -R stand-in ../home/Ascend");
    let toolkit = project.root().join("home/Ascend/ascend-toolkit/latest");
    let project = project.with_variable("ASCEND_HOME_PATH", &toolkit);

    let first = project.realize(&["--locked"]);
    assert_eq!(
        first.built().join(" "),
        "bindings check commit-id docs generated kernels mindspore prebuilt vendor wheel"
    );
    assert!(wheel(&first).0.starts_with("ascend_ops-0.3.0-py3-none-manylinux_"), "{}", wheel(&first).0);
    assert_eq!(project.sh("git status --porcelain; ls third_party/recipes"), "build.sh\ninstaller.sh\nsrc");
    runs_after_pip_install(&project);
    assert_eq!(project.realize(&["--offline"]).built(), NOTHING);
    assert_reproducible(&project, &rebuilds(&project, &NOTHING), &["wheel"]);

    // With no variable, a default path leads to the same toolkit.
    let searching = project.without_variables("ASCEND").with_variable("HOME", project.root().join("home"));
    assert_eq!(searching.realize(&["vendor"]).having("reused"), ["vendor"]);

    options_reach_only_their_stages(&project);
    edits_reach_only_their_stages(&project);
    the_vendor_recipe_is_never_stale(&project);
    assert_eq!(project.realize(&[]).built(), ["check"]);

    // The check is of the native code.
    replace(&project, "ops/add/add_kernel.cce", "+=", "-=");
    project.refused(1, &["stage `check` failed"]);
}

fn runs_after_pip_install(project: &Project) {
    let mindspore = project.realize(&["mindspore", "--no-link"]).path();
    project.sh("python3 -m venv ../venv");
    project.sh("../venv/bin/pip install --quiet --no-compile result/*.whl -r requirements/check.txt");
    let user = project.within("..").with_variable("PYTHONPATH", mindspore);
    let printed = user.sh("venv/bin/python -B project/check_ascend_ops.py");
    for op in ["add", "normalize", "negate for ascend910b", "negate for ascend910_93"] {
        assert!(printed.contains(&format!("{op}: matches NumPy")), "{printed}");
    }
}

fn options_reach_only_their_stages(project: &Project) {
    let kernels = |report: &Report| packed(project, report, "ascend_ops/lib/libkernels.so");
    let plain = kernels(&rebuilds(project, &NOTHING));
    assert!(plain.contains("for ascend910b") && !plain.contains(".debug_info"));

    let debug = rebuilds(&project.with_variable("DEBUG_MODE", "on"), &["kernels", "wheel"]);
    assert!(kernels(&debug).contains(".debug_info"));

    let other_chip = rebuilds(&project.with_variable("SOC_VERSION", "ascend310p"), &["kernels", "wheel"]);
    assert!(kernels(&other_chip).contains("for ascend310p"));

    let one_op = project.with_variable("OP_DIRS", "add");
    let one_op = rebuilds(&one_op, &["bindings", "docs", "generated", "kernels", "wheel"]);
    let functions = packed(project, &one_op, "ascend_ops/gen_ops_def.py");
    assert!(functions.contains("def add(x, y)") && !functions.contains("normalize"), "{functions}");
    assert!(!kernels(&one_op).contains("divide_kernel"));
    project.with_variable("OP_DIRS", "subtract").refused(2, &["subtract", "normalize"]);

    project.write_program("../gcc/bin/g++", "#!/bin/sh\nexec /usr/bin/g++ -frecord-gcc-switches \"$@\"\n");
    let other_gcc = rebuilds(&project.with_variable("GCC_TOOLCHAIN", project.root().join("gcc")), &NATIVE);
    assert!(kernels(&other_gcc).contains(".GCC.command.line") && !plain.contains(".GCC.command.line"));

    let download = project.realize(&["prebuilt", "--no-link"]).path();
    project.with_variable("FROM", download).sh(r#"cp -R "$FROM" ../local; chmod -R u+w ../local"#);
    project.write("../local/licenses/NOTICE", "a local build");
    let local = project.with_variable("MS_CUSTOM_INTERNAL_KERNEL_HOME", project.root().join("local"));
    let report = rebuilds(&local, &["kernels", "wheel"]);
    assert!(!report.field("status").contains_key("prebuilt"));
    assert_eq!(packed(project, &report, "ascend_ops/prebuilt/licenses/NOTICE"), "a local build");
    local.sh("echo '// edited' >> ../local/include/cblas.h");
    rebuilds(&local, &["kernels"]);
}

fn edits_reach_only_their_stages(project: &Project) {
    // One run of ccec and the link; CMake's configure run and the other three compiles are reused.
    replace(project, "ops/normalize/divide_kernel.cce", "x[i] / divisor", "x[i] * (1 / divisor)");
    assert_eq!(rebuilds(project, &["kernels", "wheel"]).steps("kernels"), (2, 4));

    replace(project, "ops/add/add.cc", "return 1", "return 2");
    assert_eq!(rebuilds(project, &["kernels", "wheel"]).steps("kernels"), (2, 4));

    replace(project, "ops/add/add.md", "Adds two", "Sums two");
    let report = rebuilds(project, &["bindings", "docs", "generated", "wheel"]);
    assert!(packed(project, &report, "ascend_ops/gen_ops_def.py").contains("Sums two float16 tensors"));

    replace(project, "ops/add/add_op.yaml", "y:", "other:");
    let report = rebuilds(project, &["bindings", "generated", "wheel"]);
    assert!(packed(project, &report, "ascend_ops/gen_ops_def.py").contains("def add(x, other)"));
    assert!(packed(project, &report, "ascend_ops/gen_ops_prim.py").contains("\nfrom . import _kernels"));

    replace(project, "scripts/docs_to_yaml.py", "Turns", "Makes");
    rebuilds(project, &["docs"]);

    replace(project, "python/ascend_ops/__init__.py", "Custom", "Our");
    rebuilds(project, &["wheel"]);

    replace(project, "requirements/common.txt", "1.25", "1.26");
    let metadata = packed(project, &rebuilds(project, &["wheel"]), "ascend_ops-0.3.0.dist-info/METADATA");
    assert!(metadata.contains("numpy>=1.26") && metadata.contains("packaging>=20"), "{metadata}");
    replace(project, "requirements/common.txt", "1.26", "1.25");

    project.write("version.txt", "0.4.0\n");
    assert!(wheel(&rebuilds(project, &["wheel"])).0.starts_with("ascend_ops-0.4.0-"));

    project.commit_all();
    let report = rebuilds(project, &["commit-id", "wheel"]);
    assert_eq!(packed(project, &report, "ascend_ops/.commit_id"), project.sh("git rev-parse HEAD"));
}

/// The submodule's commit stays the same throughout.
fn the_vendor_recipe_is_never_stale(project: &Project) {
    let op = |report: &Report, chip: &str| {
        packed(project, report, &format!("ascend_ops/vendors/customize/{chip}/libcust_opapi.so"))
    };
    let report = project.realize(&["wheel", "--set", "chips=ascend910b;ascend310p"]);
    assert_eq!(report.built(), ["vendor", "wheel"]);
    assert_eq!(report.steps("vendor"), (1, 1));
    assert!(op(&report, "ascend310p").contains("for ascend310p"));

    project.write(&format!("{RECIPES}/src/new.cce"), "extern \"C\" void untracked_op() {}\n");
    assert!(op(&rebuilds(project, &["vendor", "wheel"]), "ascend910b").contains("untracked_op"));
    replace(project, &format!("{RECIPES}/src/negate.cce"), "return 1", "return 2");
    rebuilds(project, &["vendor", "wheel"]);

    // A patch in place, and then a new version beside the old one.
    let toolkit = project.within("../home/Ascend/ascend-toolkit");
    replace(&toolkit, "8.0/include/kernel_operator.h", "ccec 8.0", "ccec 8.0.1");
    assert!(op(&rebuilds(project, &NATIVE), "ascend910b").contains("ccec 8.0.1"));
    toolkit.sh("cp -R 8.0 9.0; ln -sfn 9.0 latest; cp set_env.sh 9.0");
    replace(&toolkit, "9.0/include/kernel_operator.h", "ccec 8.0.1", "ccec 9.0");
    // This one has its set-up script inside.
    replace(&toolkit, "9.0/set_env.sh", "/latest", "");
    toolkit.sh("rm set_env.sh");
    assert!(op(&rebuilds(project, &NATIVE), "ascend910b").contains("ccec 9.0"));
}

#[test]
#[ignore = "takes minutes; scripts/examples runs it"]
fn the_toolkit_can_come_from_an_image_for_aarch64() {
    let project = crate::images::with_tools(&repository());
    let (root, home) =
        (crate::images::debian(&project, "arm64", "arm64"), "/usr/local/Ascend/ascend-toolkit/latest");
    project.sh(&format!(
        "mkdir -p ../sdk/usr/local; cp -a stand-in ../sdk/usr/local/Ascend
         pack.py ../image arm64 PATH={home}/compiler/ccec_compiler/bin:/usr/bin ASCEND_TOOLKIT_HOME={home} ASCEND_HOME_PATH={home} '{root}' ../sdk"
    ));
    let (name, _) = wheel(&project.realize(&["--set", "image=oci:../image:1", "--set", "arch=aarch64"]));
    assert!(name.contains("-manylinux_2_") && name.ends_with("_aarch64.whl"), "{name}");
}
