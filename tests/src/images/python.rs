//! An image's Python, with pinned packages.

use super::{ARCH, debian, with_tools};
use crate::support::{NOTHING, Project};

#[test]
fn pinned_packages_work_beside_the_images_own() {
    let project = with_tools(&Project::defined(
        r#"
        vendor = image("vendor", "oci:../image:1")
        tools = pinned_tools("more", pypi = ["markupsafe", "python-dateutil"], python = vendor)
        default = derivation("use", tools = tools, script = """
            python -c 'import dateutil, markupsafe._speedups, six; print(six.__file__)' > $out/said
            python3 -v -c 'import json' 2>&1 | grep -c 'json/.*pyc matches' >> $out/said
        """)
        built = python_project("built", source("app"), tools = [vendor])
        checked = check_wheel("checked", built, "python -c 'import app, dateutil.parser, six'")
        "#,
    ));
    let root = debian(&project, "python", &format!("{ARCH} python3-pip python3-six"));
    project.sh(&format!("pack.py ../image $ARCH '{root}'"));
    project.write(
        "app/pyproject.toml",
        "[project]\nname = 'app'\nversion = '1'\ndependencies = ['python-dateutil']\n",
    );
    project.write("app/app.py", "");
    assert_eq!(project.realize(&[]).text("said"), "/usr/lib/python3/dist-packages/six.py\n4");
    assert_eq!(project.realize(&["checked"]).names(), ["app-1-py3-none-any.whl"]);
    assert_eq!(project.realize(&["checked", "--locked", "--offline"]).built(), NOTHING);
}
