//! `image`, on images that the tests make. skopeo converts them, and Docker's registry serves them.

use crate::support::{Project, repository};

mod layers;
mod musl;
mod python;
pub mod sources;

pub const ARCH: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

/// Its scripts have `pack.py` and `debian` on `PATH`.
pub fn with_tools(project: &Project) -> Project {
    project.with_path(repository().join("scripts/images").to_str().unwrap()).with_variable("ARCH", ARCH)
}

/// Makes `../base`, a root with a few of this machine's programs.
pub fn project() -> Project {
    let project = with_tools(&Project::new());
    project.sh(r#"mkdir -p ../base/usr/bin; ln -s usr/bin ../base/bin
        for name in bash cat ls readlink; do
            cp "$(type -P $name)" ../base/usr/bin
            cp -L --parents $(ldd "$(type -P $name)" | grep -o '/[^ ]*') ../base
        done"#);
    project
}

/// A Debian root that all tests share.
pub fn debian(project: &Project, name: &str, arguments: &str) -> String {
    let root = repository().join("target/images").join(name).display().to_string();
    with_tools(project)
        .sh(&format!("mkdir -p \"$(dirname '{root}')\"; flock '{root}.lock' debian {name} {arguments}"));
    root
}

pub fn runs(project: &Project, reference: &str, script: &str) {
    let script = format!("exec > $out/said; {script}");
    project.define(&format!("default = derivation('k', tools = image('vendor', {reference:?}), script = {script:?}, steps = ['cat'])"));
}
