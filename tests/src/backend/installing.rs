//! The distribution engine-build. `scripts/check-install` tries the ways that compile it.

use super::{bare, front_end};

#[test]
fn the_wheel_carries_the_binary_under_a_true_tag() {
    let project = bare();
    front_end(&project, 0, "pip install --no-index engine-build");
    project.define("default = derivation('hello', script = 'echo hello > $out/text')");
    assert_eq!(project.sh(r#"cat "$("${VENV%/python}/engine" realize)/text""#), "hello");

    let newest =
        project.sh(r#"objdump -T "$ENGINE" | grep -o 'GLIBC_2\.[0-9]*' | cut -d. -f2 | sort -n | tail -1"#);
    let tag = project.sh(r#"sed -n 's/^Tag: //p' "${VENV%/bin/python}"/lib/*/*/engine_build-*/WHEEL"#);
    assert_eq!(tag, format!("py3-none-manylinux_2_{newest}_{}", std::env::consts::ARCH));
}
