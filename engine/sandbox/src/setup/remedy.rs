//! Why a machine refuses the sandbox, and what its owner can do.

use std::path::Path;

use engine_base::{Problem, problem};
use engine_store::Costless;
use nix::errno::Errno;

use super::plan::Call;
use super::way::obstacle_to_chroot;

pub(super) const START: &str = "cannot set up the sandbox: ";

/// Explains why a call of the set-up failed, or with none, why there are no namespaces to make it in.
/// No stage runs without a sandbox unless the user says so.
pub(super) fn denied(call: Option<&Call>, error: Errno) -> Problem {
    let action = call.map_or("create namespaces".to_owned(), Call::describe);
    let mut problem = problem!("{START}cannot {action}: {}", error.desc());
    if !matches!(
        error,
        Errno::EPERM | Errno::EACCES | Errno::ENOSPC | Errno::EUSERS | Errno::EINVAL | Errno::ENOSYS
    ) {
        return problem;
    }
    let is_filtered =
        std::fs::read_to_string("/proc/self/status").or_miss().is_some_and(|it| it.contains("Seccomp:\t2"));
    problem.hints.push(match (call, error) {
(None, Errno::EPERM) if is_filtered => "a seccomp profile denies user namespaces here, as a container's does by default",
(Some(Call::HostName), Errno::EPERM) if is_filtered => "a seccomp profile denies that call here, even in a namespace",
(Some(Call::Proc { .. }), Errno::EPERM) => "the container hides parts of its /proc, so Linux refuses a new one",
(Some(Call::Chroot(_)), _) => return problem.hint("the container's security profile denies chroot").misuse(),
_ => "the sandbox is made of unprivileged user namespaces (Linux 5.4 or later), which this machine forbids",
}.to_owned());
    problem.hints.extend(obstacle_to_chroot().map(|it| format!("a chroot would do instead, but {it}")));
    let program = std::env::current_exe().or_miss().unwrap_or_default();
    problem.hints.extend(remedies("/".as_ref(), &program, error));
    problem.hint("where that cannot be changed, use a cache, `--executor`, or `--sandbox weak`, which promises less").misuse()
}

pub(super) fn no_emulation_in_chroot() -> Problem {
    let mut problem =
        problem!("cannot run another processor's programs here: that takes namespaces, which are denied");
    problem.hints.extend(remedies("/".as_ref(), "engine".as_ref(), Errno::EPERM));
    problem.hint("or build on a machine with that processor, or through `--executor`").misuse()
}

pub(super) fn no_emulation(error: Errno) -> Problem {
    let problem = problem!("cannot run another processor's programs here: binfmt_misc: {}", error.desc());
    let problem = match error {
        Errno::ENODEV | Errno::ENOENT => problem.hint("the kernel lacks it; run `sudo modprobe binfmt_misc`"),
        _ => problem
            .hint("a sandbox can have one of its own from Linux 6.7 on, as in Ubuntu 24.04 and Debian 13"),
    };
    problem.hint("or build on a machine with that processor, or on a newer one through `--executor`").misuse()
}

/// `root` is the machine's `/`.
fn remedies(root: &Path, program: &Path, error: Errno) -> Vec<String> {
    let has = |path: &str| root.join(path).exists();
    let is = |setting: &str, value: &str| {
        std::fs::read_to_string(root.join("proc/sys").join(setting))
            .or_miss()
            .is_some_and(|it| it.trim() == value)
    };
    let docker = "in Docker, add `--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined`";
    let is_pod = has("var/run/secrets/kubernetes.io") || has("run/secrets/kubernetes.io") || {
        let hosts = std::fs::read_to_string(root.join("etc/hosts"));
        hosts.or_miss().is_some_and(|it| it.contains("Kubernetes-managed"))
    };
    let mut remedies = Vec::new();
    if is_pod {
        remedies.push(
            "in Kubernetes, give the pod `hostUsers: false`, and the container `securityContext: {procMount: Unmasked, \
             seccompProfile: {type: Unconfined}, appArmorProfile: {type: Unconfined}}`"
                .to_owned(),
        );
    } else if has("run/.containerenv") {
        remedies.push(
            "in Podman, add `--security-opt unmask=ALL --security-opt label=disable --hostname localhost`"
                .to_owned(),
        );
    } else if has(".dockerenv") {
        remedies.push(docker.to_owned());
    }
    if is("kernel/apparmor_restrict_unprivileged_userns", "1") {
        if remedies.is_empty() {
            remedies.push(format!(
                "AppArmor restricts them, as on Ubuntu 24.04; to allow engine alone, write `abi <abi/4.0>, profile engine \
                 {program:?} flags=(unconfined) {{ userns, }}` into /etc/apparmor.d/engine, and run `sudo apparmor_parser -r /etc/apparmor.d/engine`"
            ));
        }
        remedies.push(
            "to lift AppArmor's rule for all programs, run `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0` on the host"
                .to_owned(),
        );
    } else if is("kernel/unprivileged_userns_clone", "0") {
        remedies.push("run `sudo sysctl kernel.unprivileged_userns_clone=1`".to_owned());
    } else if error == Errno::ENOSPC {
        remedies.push("their limit is reached; run `sudo sysctl user.max_user_namespaces=16384`".to_owned());
    }
    remedies.extend(remedies.is_empty().then(|| docker.to_owned()));
    remedies
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_machine_gets_its_own_remedy() {
        let apparmor = "proc/sys/kernel/apparmor_restrict_unprivileged_userns";
        for (files, words) in [
            (&[".dockerenv"][..], &["in Docker"][..]),
            (&[".dockerenv", "run/secrets/kubernetes.io/a"], &["in Kubernetes"]),
            (&["run/.containerenv"], &["in Podman"]),
            (&[apparmor], &[r#"profile engine "/my bin/engine""#, "sysctl"]),
            (&[apparmor, ".dockerenv"], &["in Docker", "on the host"]),
        ] {
            let root = tempfile::tempdir().unwrap();
            for path in files.iter().map(|file| root.path().join(file)) {
                std::fs::create_dir_all(path.parent().unwrap()).unwrap();
                std::fs::write(path, "1\n").unwrap();
            }
            let found = remedies(root.path(), "/my bin/engine".as_ref(), Errno::EPERM);
            assert!(
                found.len() == words.len() && found.iter().zip(words).all(|(it, word)| it.contains(word)),
                "{found:?}"
            );
        }
    }
}
