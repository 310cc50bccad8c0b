//! `examples/five-stages`, from its real downloads to a wheel that pip installs.

use super::{assert_reproducible, wheel};
use crate::machines::without_namespaces;
use crate::support::{NOTHING, Project};
use crate::wheels::agrees_with_auditwheel;

/// One test, since each part needs the first build.
#[test]
fn the_example_builds_runs_and_is_rebuilt_only_where_it_changed() {
    let project = Project::example("five-stages");
    let first = project.realize(&[]);
    assert_eq!(first.built(), ["bindings", "blosc", "blosc-sdist", "kernels", "openblas", "pyyaml", "wheel"]);
    let original = wheel(&first);
    assert!(original.0.starts_with("five_stages-1.0.0-py3-none-manylinux_"), "{}", original.0);
    agrees_with_auditwheel(&project, &first.path().join(&original.0));

    project.sh("python3 -m venv ../venv; ../venv/bin/pip install --quiet result/*.whl");
    let printed = project.sh("../venv/bin/python check.py");
    assert_eq!(printed.matches("matches NumPy").count(), 2, "{printed}");

    assert_eq!(project.realize(&["--offline"]).built(), NOTHING);

    assert_reproducible(&project, &first, &[]);

    let container = project.elsewhere("container");
    without_namespaces(&container, "engine realize")
        .expect(2)
        .saying(&["cannot set up the sandbox", "--sandbox weak"]);
    let weak = without_namespaces(&container, "engine realize --sandbox weak --json").expect(0).report();
    assert_eq!((wheel(&weak).0, &weak.field("hermetic")["wheel"]), (original.0, &false.into()));
    container.sh("../venv/bin/pip install --quiet --force-reinstall --no-deps result/*.whl; ../venv/bin/python check.py");

    project.write("ops/matmul.yaml", &project.read("ops/matmul.yaml").replace("The matrix", "An edited"));
    assert_eq!(project.realize(&[]).built(), ["bindings", "wheel"]);
    project.sh("../venv/bin/pip install --quiet --force-reinstall --no-deps result/*.whl");
    let doc = project.sh("../venv/bin/python -c 'from five_stages import ops; print(ops.matmul.__doc__)'");
    assert_eq!(doc, "An edited product of a and b.");

    // One compile and the link run; CMake's configure run and the other two compiles are reused.
    let kernel = project.read("ops/row_norms.cc") + "\nKERNEL kernel_added() { return 1; }\n";
    project.write("ops/row_norms.cc", &kernel);
    let edited = project.realize(&[]);
    assert_eq!(edited.built(), ["kernels", "wheel"]);
    assert_eq!(edited.steps("kernels"), (2, 3));
}
