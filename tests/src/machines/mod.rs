//! Machines that lack something: what `engine doctor` says, and the weak sandbox.

mod doctor;
mod github;
mod weak;

use crate::support::{Done, Project, binary};

/// Like a CI container: it has a `/` of its own to write to, and may make no user namespace.
const CONTAINER: &str = r#"
    for top in /*; do
        if [[ -L $top ]]; then binds+=(--symlink "$(readlink "$top")" "$top")
        elif [[ -d $top && ! $top =~ ^/(build|engine|inputs)$ ]]; then binds+=(--dev-bind "$top" "$top"); fi
    done
    exec bwrap --unshare-user --cap-add CAP_SYS_RESOURCE --uid 0 "${binds[@]}" --chdir "$PWD" \
        bash -ec 'echo 0 > /proc/sys/user/max_user_namespaces; eval "$0"' "$1""#;

/// Runs a script in which `engine` is the binary.
pub fn without_namespaces(project: &Project, script: &str) -> Done {
    let script = format!("engine() {{ \"$ENGINE\" \"$@\"; }}; {script}");
    Done::of(
        project
            .command("bash")
            .env("ENGINE", binary())
            .args(["-ec", CONTAINER, "", &script])
            .spawn()
            .unwrap(),
    )
}
