//! What needs Docker. A plain `cargo test` ignores all of it, and `scripts/containers` runs it.

mod cluster;
mod images;
mod memory;

use crate::support::{Project, repository};

/// Docker's flags for a container in which engine can make its own sandbox.
const OPEN: &str = "--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined";

/// Debian with a compiler, ninja and bubblewrap.
fn image(project: &Project) -> &'static str {
    const NAME: &str = "engine-test-tools";
    project.with_variable("ROOT", repository().join("target/images/tools")).sh(&format!(
        r#"docker image inspect {NAME} > /dev/null 2>&1 || tar -cC "$ROOT" . | docker import - {NAME}"#
    ));
    NAME
}
