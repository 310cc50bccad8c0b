//! What needs Docker. A plain `cargo test` ignores all of it, and `scripts/containers` runs it.

mod chroot;
mod ci;
mod cluster;
mod images;
mod memory;
mod remedies;

use crate::support::{Done, Project, binary};

/// Docker's flags for a container in which engine can make its own sandbox.
const OPEN: &str = "--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined";

/// Debian with compilers, Python and bubblewrap. `scripts/containers` makes it.
const IMAGE: &str = "engine-test-tools";

/// Runs a script in a new container with these flags, in the project's folder. It sees the folder around that too.
fn inside(project: &Project, flags: &str, script: &str) -> Done {
    let mut command = project.command("bash");
    let network = if flags.contains("--network") { "" } else { "--network none" };
    let line = format!(
        r#"exec docker run --rm {network} {flags} -v "$0:/usr/bin/engine:ro" -v "$1:$1" -w "$PWD" {IMAGE} bash -ec "$2""#
    );
    Done::of(command.args(["-c", &line]).arg(binary()).arg(project.root()).arg(script).spawn().unwrap())
}
